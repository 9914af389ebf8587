"""Records why each group waits, puts that into words, and audits changes of it at a bounded rate."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.resources import PODS, Resources, format_amounts
from dispatcher.model.states import Reason
from dispatcher.model.wording import counted
from dispatcher.scheduling.pending.job_groups import REASONS, JobGroup
from dispatcher.scheduling.quota.charges import JOBS, describe_charge, format_charge
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints

_MINUTE = 60.0
_MOST_CAUSES = 3
MOST_ROWS_A_MINUTE = 200  # Besides, each group gets at most one audit row a minute.


class ReasonLog:
    """Writes the groups' wait reasons, and their rows in the audit."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._minute_began = state.now
        self._rows = 0

    def note(self, group: JobGroup, reason: Reason) -> None:
        if reason is not group.reason:
            self._state.pending.columns.reason[group.row] = REASONS.index(reason)
            self._state.changes.reasons_changed = True

    def note_filtered_out(self, reasons: Ints, had_turns: Iterable[JobGroup], *, settled: bool) -> None:
        """Records the `reasons` of the groups that the prefilter skipped.

        If the pass is not `settled`, room may have appeared since a group was skipped. That a group would fit
        then does not show that a reservation blocks it, so that reason is not recorded.
        """
        groups = self._state.pending.columns
        changed = groups.listed & (groups.reason != reasons)
        changed[[group.row for group in had_turns if group.position_in_line]] = False
        if not settled:
            changed &= reasons != REASONS.index(Reason.ROOM_RESERVED)
        groups.reason[changed] = reasons[changed]
        self._state.changes.reasons_changed |= bool(changed.any())

    def audit(self) -> None:
        state, groups = self._state, self._state.pending.columns
        if state.now >= self._minute_began + _MINUTE:
            self._minute_began, self._rows = state.now, 0
        if not state.audited or not groups.items or self._rows == MOST_ROWS_A_MINUTE:
            return
        due = (groups.audited == 0) | (groups.audited_at <= state.now - _MINUTE)
        for row in (due & (groups.reason != groups.audited)).nonzero()[0]:
            if (group := groups.item(row)).is_ready and group.reason:
                groups.audited[row], groups.audited_at[row] = groups.reason[row], state.now
                others = f" ({group.size - 1} like it wait too)" if group.size > 1 else ""
                state.audit(
                    DecisionKind.WAIT, group.first, reason=group.reason, message=explain(group) + others
                )
                self._rows += 1
                if self._rows == MOST_ROWS_A_MINUTE:
                    break


def explain(group: JobGroup) -> str:
    """Returns why the group waits, in words for the user."""
    feasibility = group.feasibility
    if not feasibility.options:
        return feasibility.explanation or "no choice of its pods that was tried fits any cluster"
    requests = feasibility.options[0].minimum.requests
    if group.reason is Reason.ROOM_RESERVED:
        return (
            "it would fit, but the room is kept for a job ahead of it; with a short timeLimit it may go first"
        )
    if group.reason is Reason.QUEUE_AT_CAPABILITY:
        blocked = (_at_capability(group.queue, option.minimum.charges) for option in feasibility.options)
        if causes := list(dict.fromkeys(filter(None, blocked))):
            return "; ".join(causes[:_MOST_CAUSES])
    flavors = group.terms.gang.flavors
    asked = format_amounts({PODS: requests[PODS], **requests})
    return f"no cluster has room now for all of its minimum ({asked})" + (
        f" on flavor {' or '.join(flavors)}" if flavors else ""
    )


def _at_capability(leaf: Queue, charges: Resources) -> str:
    for queue, gaps in leaf.capability_gaps(charges).items():
        key = next(iter(gaps))
        if key == JOBS:
            running = counted(queue.booked[key], "job")
            return f"{queue.title} runs {running}, and its maxRunning is {queue.capability[key]}"
        held, most = format_charge(key, queue.booked[key]), format_charge(key, queue.capability[key])
        needs = describe_charge(key, charges[key])
        return f"it needs {needs}, and {queue.title} holds {held} of its capability of {most}"
    return ""
