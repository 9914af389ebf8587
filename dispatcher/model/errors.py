"""Errors that are the caller's fault. Any other exception is a fault of the dispatcher."""


class Refusal(Exception):
    """A request was refused and changed nothing. The text says why, and what to do about it."""


class Invalid(Refusal):
    """The input is wrong. `field` is a path as users write it, such as `podSets[0].count`."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.problem = problem

    def within(self, parent: str) -> "Invalid":
        return Invalid(f"{parent}.{self.field}" if self.field else parent, self.problem)


class NotFound(Refusal):
    """The job, queue or cluster does not exist."""


class Conflict(Refusal):
    """The request is well formed, but not allowed in the present state."""
