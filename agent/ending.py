"""How an attempt ends, as either backend records it."""

from __future__ import annotations

from dataclasses import dataclass

from dispatcher.model.states import Outcome, Reason


@dataclass(frozen=True, slots=True)
class Ending:
    """Once there is one, nothing more starts. With no outcome, the attempt was stopped on request."""

    outcome: Outcome | None = None
    reason: Reason | None = None
    message: str = ""
