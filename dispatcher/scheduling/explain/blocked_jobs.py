"""Says what a job waits for, if that is other jobs or a place under its sweep's `maxRunning`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dispatcher.model.explanations import JobPreview
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import Condition, LinkRecords, conditions_text
from dispatcher.model.states import Reason
from dispatcher.scheduling.explain.job_names import Naming, name_of
from dispatcher.scheduling.pending.blocked_jobs import Throttle, failure_text, gates_of
from dispatcher.scheduling.state.engine_state import EngineState

_MOST_NAMED = 5
_MOST_PLACES_NAMED = 1_000


def blocked_text(state: EngineState, job: Job, naming: Naming) -> str:
    """Empty if the job is not blocked. For a held job, it is what the job would wait for if released."""
    if (gate := state.blocked.gate_of(job)) and not gate.is_decided:
        unmet = [(_target_text(state, each, naming), each.when) for each in gate.first_unmet(_MOST_NAMED)]
        return f"it waits until {conditions_text(unmet, gate.unmet)}"
    if job.reason is not Reason.THROTTLED:
        return ""
    placed = state.blocked.throttles[job.links.sweep].placed
    if not 0 < len(placed) <= _MOST_PLACES_NAMED:
        return job.message
    holders = sorted(map(state.jobs.__getitem__, placed), key=lambda each: each.seq)
    return f"{job.message}, and it is now the turn of {naming.text(holders)}"


def _target_text(state: EngineState, condition: Condition, naming: Naming) -> str:
    if (sweep := state.blocked.sweeps.get(condition.target)) and naming.sees(sweep.queue):
        return f"the sweep {sweep.name} ({sweep.copies - sweep.live:,} of {sweep.copies:,} copies have ended)"
    if job := state.jobs.get(condition.target):
        return name_of(naming.other(job))
    return condition.name


def blocked_previews(jobs: Sequence[Job], records: LinkRecords) -> dict[str, JobPreview]:
    """By id, what becomes of those of a submission's jobs that would take no turn yet."""
    gates = gates_of(records.conditions)
    throttles = {each.id: Throttle(each.max_running) for each in records.sweeps if each.max_running}
    placed: Counter[str] = Counter()
    previews = {}
    for job in jobs if gates or throttles else ():
        gate, throttle = gates.get(job.links.gate), throttles.get(job.links.sweep)
        if gate and gate.broken:
            reason, message = Reason.DEPENDENCY_FAILED, failure_text(gate.broken)
        elif gate and not gate.is_open:
            reason, message = Reason.WAITING_FOR_JOBS, gate.message
        elif throttle and placed[job.links.sweep] == throttle.most:
            reason, message = Reason.THROTTLED, throttle.message
        else:
            placed[job.links.sweep] += 1
            continue
        previews[job.id] = JobPreview(name=job.name, queue=job.queue, reason=reason, message=message)
    return previews
