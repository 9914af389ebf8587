"""Bounds the work that one decision about one job spends on gangs of several shapes.

Work is counted and never timed, so that every machine decides the same. A unit takes a microsecond or less.
A decision reaches the placer by many routes, so its budget is kept in a context variable.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

PASSES, SEARCH = 15_000, 36_000  # the two parts of the usual budget


@dataclass(slots=True)
class WorkBudget:
    """The work that is left. It has two parts, so that one hard search cannot rule out the easy choices."""

    passes: int  # for greedy passes over the nodes, and other work that is sure to end
    search: int  # for backtracking
    has_learned: bool = False  # Some placement was tried for the first time, and its result is remembered.

    @property
    def is_paused(self) -> bool:
        """Whether the work ran out, and a new budget would get further."""
        return self.is_spent and self.has_learned

    @property
    def is_spent(self) -> bool:
        """Whether no further pass may begin. One that has begun is always finished."""
        return self.passes <= 0

    def charge_scans(self, scans: int, nodes: int) -> None:
        """Charges for that many simple array operations on every node."""
        self.passes -= scans * (10 + nodes // 100)


_current: ContextVar[WorkBudget | None] = ContextVar("work_budget", default=None)


def current_budget() -> WorkBudget:
    """Returns the budget of the decision under way. Outside of any, each call gets a new one."""
    return _current.get() or WorkBudget(PASSES, SEARCH)


def budgeted(
    times: int = 1, *, separate: bool = False
) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Makes each call of the function one decision, with that many `times` the usual budget.

    A call within another decision shares that one's budget, unless it is `separate`.
    """

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @wraps(function)
        def decide(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            if not separate and _current.get():
                return function(*arguments, **options)
            token = _current.set(WorkBudget(times * PASSES, times * SEARCH))
            try:
                return function(*arguments, **options)
            finally:
                _current.reset(token)

        return decide

    return decorate
