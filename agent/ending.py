"""How an attempt ends, as either backend records it."""

from __future__ import annotations

from dataclasses import dataclass

from dispatcher.model.states import Outcome, Reason


@dataclass(frozen=True, slots=True)
class Ending:
    """Why an attempt ended. No pod starts after it. An attempt stopped on request has no outcome."""

    outcome: Outcome | None = None
    reason: Reason | None = None
    message: str = ""
    blamed_nodes: tuple[str, ...] = ()  # See `AttemptReport`.


def disrupted(message: str) -> Ending:
    """The ending of an attempt whose pod was taken away through no fault of the job."""
    return Ending(Outcome.FAILED, Reason.DISRUPTED, message)
