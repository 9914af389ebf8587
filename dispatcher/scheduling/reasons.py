"""Keeps why each group waits, says it in words, and audits changes of it at a bounded rate."""

from __future__ import annotations

from dispatcher.model.decisions import Kind
from dispatcher.model.resources import PODS, format_amount, format_amounts
from dispatcher.model.states import Reason
from dispatcher.scheduling.state import State
from dispatcher.scheduling.waiting import Group

_MINUTE = 60.0
MOST_ROWS_A_MINUTE = 200  # and one a minute for any one group


class ReasonLog:
    def __init__(self, state: State) -> None:
        self._state = state
        self._minute_began = state.now
        self._rows = 0

    def note(self, group: Group, reason: Reason) -> None:
        state = self._state
        if reason is not group.reason:
            group.reason = reason
            state.changes.reasons_changed = True
        audited, when = group.audited
        if reason is audited or not group.is_ready or (audited and state.now < when + _MINUTE):
            return
        if state.now >= self._minute_began + _MINUTE:
            self._minute_began, self._rows = state.now, 0
        if self._rows < MOST_ROWS_A_MINUTE:
            self._rows += 1
            group.audited = reason, state.now
            others = f" ({group.size - 1} like it wait too)" if group.size > 1 else ""
            state.audit(Kind.WAIT, group.first, reason=reason, message=explain(group) + others)


def explain(group: Group) -> str:
    prospects = group.prospects
    if not prospects.ways:
        return prospects.explanation or "no choice of its pods that was tried fits any cluster"
    requests = prospects.ways[0].minimum.requests
    if group.reason is Reason.ROOM_RESERVED:
        return (
            "it would fit, but the room is kept for a job ahead of it; with a short timeLimit it may go first"
        )
    if group.reason is Reason.QUEUE_AT_CAPABILITY:
        for queue, lacks in group.queue.lacks(requests).items():
            name = next(iter(lacks))
            held, most, asked = (
                format_amount(name, n)
                for n in (queue.booked[name], queue.spec.capability[name], requests[name])
            )
            return f"it needs {name} {asked}, and queue {queue.name} holds {held} of its capability of {most}"
    asked = format_amounts({PODS: requests[PODS], **requests})
    return f"no cluster has room now for all of its minimum ({asked})"
