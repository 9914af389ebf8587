"""Records why each group waits, puts that into words, and audits changes of it at a bounded rate."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.flavors import NO_FLAVOR
from dispatcher.model.jobs import Job
from dispatcher.model.resources import PODS, format_amounts
from dispatcher.model.states import Reason
from dispatcher.model.wording import counted, on_flavor_text
from dispatcher.scheduling.feasibility.messages import gave_up_text
from dispatcher.scheduling.feasibility.pool_messages import pools_text
from dispatcher.scheduling.pending.job_groups import REASONS, JobGroup
from dispatcher.scheduling.quota.messages import at_capability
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
                    DecisionKind.WAIT,
                    group.first,
                    reason=group.reason,
                    message=explain(group, state.now) + others,
                )
                self._rows += 1
                if self._rows == MOST_ROWS_A_MINUTE:
                    break


def audit_blocked(state: EngineState, jobs: Iterable[Job]) -> None:
    """Audits what new jobs wait for, with one row for those that share a gate."""
    firsts: dict[str, Job] = {}
    for job in jobs if state.audited and state.blocked.gates else ():
        if job.reason is Reason.WAITING_FOR_JOBS and len(firsts) < MOST_ROWS_A_MINUTE:
            firsts.setdefault(job.links.gate, job)
    for job in firsts.values():
        state.audit(DecisionKind.WAIT, job, reason=job.reason, message=job.message)


def explain(group: JobGroup, now: float) -> str:
    """Returns why the group waits, in words for the user."""
    feasibility = group.feasibility
    if not feasibility.options:
        return feasibility.explanation or "no choice of its pods that was tried fits any cluster"
    requests = feasibility.options[0].minimum.requests
    if group.reason is Reason.ROOM_RESERVED:
        return (
            "it would fit, but the room is kept for a job ahead of it; with a short timeLimit it may go first"
        )
    causes = {o: at_capability(group.queue, o.minimum.charges) for o in feasibility.options}
    uncapped = dict.fromkeys(option.minimum.flavor for option, cause in causes.items() if not cause)
    is_capped = group.reason is Reason.QUEUE_AT_CAPABILITY
    capped = [c for o, c in causes.items() if c and (is_capped or o.minimum.flavor not in uncapped)]
    blocked = "; ".join(list(dict.fromkeys(capped))[:_MOST_CAUSES])
    if is_capped and blocked:
        return blocked
    if undecided := {
        cluster.name
        for option, cause in causes.items()
        for cluster in (option.clusters + option.undecided if not cause and option.minimum.is_mixed else ())
        if option.minimum.gave_up_on(cluster)
    }:
        return gave_up_text(sorted(undecided))
    asked = format_amounts({PODS: requests[PODS], **requests})
    where = on_flavor_text(" or ".join(filter(None, uncapped)))
    text = f"no cluster has room now for all of its minimum ({asked})"
    text += " within its domains" if any(pods.domains_text for pods in group.terms.gang.sets) else ""
    if feasibility.left_out:
        text += f", without {counted(len(feasibility.left_out), 'node')} that it avoids for now"
    text += "" if feasibility.complete else ", in any of the choices of its pods that were tried"
    text += where if group.terms.gang.flavors or (blocked and NO_FLAVOR not in uncapped) else ""
    if option := next((o for o, cause in causes.items() if o.pools and not cause), None):
        text += f"; on {option.pools[0].name}, {pools_text(option.pools[0], option.minimum, now)}"
    return f"{text}; {'otherwise ' if uncapped else ''}{blocked}" if blocked else text
