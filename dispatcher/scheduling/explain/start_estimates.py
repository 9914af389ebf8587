"""Estimates when waiting jobs will start, by running a copy of the engine forward with no new jobs."""

from __future__ import annotations

from dispatcher.model.explanations import Estimate
from dispatcher.model.states import JobState, Reason
from dispatcher.model.wording import duration_text
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.explain import snapshot
from dispatcher.scheduling.explain.blocking_jobs import has_no_end, in_the_way, time_limits_free_no_room
from dispatcher.scheduling.explain.forward_simulation import ForwardSimulation
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.structures.stepping import ShouldYield, Steps, Work


def none_to_be_had(situation: Situation, blockers: list[Allocation]) -> Estimate | None:
    """Returns why there can be no estimate, if that is clear without looking ahead, and otherwise None."""
    state = situation.state
    if situation.reason is Reason.HELD:
        return no_estimate("it is held")
    if situation.reason is Reason.WAITING_FOR_JOBS:
        return no_estimate("that depends on how the jobs before it end")
    if not (situation.options or situation.claim or situation.job.avoid or situation.avoidance.barred):
        return no_estimate("no cluster can take it until the job, its queue or the fleet changes")
    # The job might still reclaim room, but in a large fleet that is too costly to find out for every job.
    if not snapshot.is_small(state) and time_limits_free_no_room(situation):
        return no_estimate(_endless(situation, blockers) or "time limits free no room for it")
    if not snapshot.can_be_copied(state):
        return no_estimate(
            f"none is worked out while more than {snapshot.MOST_JOBS:,} jobs are live "
            f"or more than {snapshot.MOST_ALLOCATIONS:,} run"
        )
    return None


def no_estimate(cause: str) -> Estimate:
    return Estimate(None, f"there is no estimate, since {cause}")


class StartEstimator:
    """One forward simulation serves every job's estimate, and advances only as far as is needed."""

    def __init__(self, snapshot: snapshot.Snapshot, should_yield: ShouldYield) -> None:
        self.taken_at = snapshot.now
        self._simulation: ForwardSimulation | None = None
        self._steps = self._play(snapshot, should_yield)
        self._waited: set[str] = set()

    def has_reached(self, job_id: str) -> bool:
        """Whether the simulation has gone far enough to answer for that job."""
        return bool(self._simulation and (job_id not in self._waited or job_id in self._simulation.starts))

    def estimate(self, job_id: str, naming: Naming, now: float, is_spent: ShouldYield) -> Work[Estimate]:
        while not (self._simulation and self.has_reached(job_id)):
            if self._simulation and is_spent():
                horizon = duration_text(self._simulation.now - now)
                return no_estimate(
                    f"it does not start in the next {horizon}, and looking further takes too long"
                )
            if next(self._steps, _ENDED) is _ENDED:
                return self._never(job_id, naming)
            yield
        start = self._simulation.starts.get(job_id)
        if start is None:
            return no_estimate("it was not waiting when the last one was worked out; ask again in a minute")
        when = f"in {duration_text(start.time - now)}" if start.time > now else "at any moment"
        message = f"it starts {when} on {start.cluster}, if jobs run to their time limits and no more arrive"
        return Estimate(max(start.time, now), message, start.cluster)

    def onward(self, is_spent: ShouldYield) -> Work[None]:
        """Advances the simulation ahead of need, so that later estimates are quick."""
        while not is_spent() and next(self._steps, _ENDED) is not _ENDED:
            yield

    def _play(self, snapshot: snapshot.Snapshot, should_yield: ShouldYield) -> Steps:
        simulation = ForwardSimulation(snapshot, should_yield)
        jobs = simulation.engine.state.jobs.values()
        self._waited = {j.id for j in jobs if j.state is JobState.PENDING and j.reason is not Reason.HELD}
        self._simulation = simulation
        yield from simulation.play()

    def _never(self, job_id: str, naming: Naming) -> Estimate:
        """Explains why a job is still waiting when the simulation has ended."""
        assert self._simulation
        engine = self._simulation.engine
        situation = Situation(engine, engine.state.jobs[job_id], self._simulation.now, naming)
        if situation.reason is Reason.THROTTLED:
            return no_estimate("no time limit says when the copies before it will end")
        if situation.reason is Reason.ROOM_RESERVED and situation.reservers:
            reserver = Situation(engine, situation.reservers[0].job, situation.now, naming)
            cause = _endless(reserver, in_the_way(reserver)) or "no time limit says when it can start"
            return no_estimate(f"the room is kept for {naming.text([reserver.job])}, and {cause}")
        cause = _endless(situation, in_the_way(situation))
        return no_estimate(cause or f"even when all time limits have passed, {situation.message}")


_ENDED = object()


def _endless(situation: Situation, allocations: list[Allocation]) -> str:
    """Returns a phrase that names those of the allocations that have no time limit, or an empty string."""
    jobs = [allocation.job for allocation in allocations if has_no_end(allocation)]
    if not jobs:
        return ""
    return f"{situation.naming.text(jobs)}, in its way, {'has' if len(jobs) == 1 else 'have'} no timeLimit"
