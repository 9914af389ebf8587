"""Room that is reserved for one waiting job, on nodes, under capabilities, or both."""

from __future__ import annotations

import math
from functools import cached_property

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.cluster_forecast import ReservedRoom
from dispatcher.scheduling.backfill.pool_forecast import soonest_with_new_nodes
from dispatcher.scheduling.backfill.start_forecast import (
    MOST_GUESSED,
    StartForecasts,
    needs_no_guess,
    soonest_under_capability,
)
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.plan.plans import Plan
from dispatcher.scheduling.quota.queue import CapabilityGaps, Queue
from dispatcher.scheduling.state.engine_state import EngineState

# A reservation with no known start lends its room from this long after it was first made. Lending sooner
# loses more work on an overloaded fleet, and lending later leaves room idle.
LEND_AFTER = 3.5 * 3600


class Reservation:
    """Which room it has is worked out only when some later job wants room."""

    def __init__(
        self,
        state: EngineState,
        forecasts: StartForecasts,
        job: Job,
        options: list[StartOption],
        capabilities: CapabilityGaps,
    ) -> None:
        self.job = job
        self.leaf = state.tree.leaf_of(job)
        self.options = options  # one for each flavor that it could start on; empty if it reserves no nodes
        self.clusters = {cluster for option in options for cluster in option.reservable}
        self.needs_new_nodes = bool(options) and not options[0].clusters
        self.capabilities = capabilities
        self._room_is_known = False
        self._state = state
        self._forecasts = forecasts

    def renewed(self) -> Reservation:
        """Returns a copy whose room will be worked out from the state as it is then."""
        return Reservation(self._state, self._forecasts, self.job, self.options, self.capabilities)

    @cached_property
    def room(self) -> ReservedRoom | None:
        self._room_is_known = True
        if self.needs_new_nodes:
            clusters = sorted(self.options[0].pools, key=lambda cluster: cluster.preference(self.job))
            rooms = (soonest_with_new_nodes(self._state, self.options[0].minimum, each) for each in clusters)
            return next(filter(None, rooms), None)
        return (
            self._forecasts.soonest_room(
                self.job, self.options, borrowers_of(self._state, self.job), self._state.now
            )
            if self.options
            else None
        )

    @cached_property
    def under_capabilities(self) -> dict[Queue, tuple[float | None, dict[str, int]]]:
        """For each queue, when its capability will have room and how much is reserved until then."""
        return {
            queue: soonest_under_capability(queue, wanted, self._state.allocation_of.values())
            for queue, wanted in self.capabilities.items()
        }

    @property
    def lends_from(self) -> float:
        # No plan both evicts and waits for nodes, so it could not take the room back.
        if self.needs_new_nodes:
            return math.inf
        return (self._state.now if self.job.reserved_at is None else self.job.reserved_at) + LEND_AFTER

    @property
    def lends(self) -> bool:
        """Whether preemptible jobs may use its room, since nothing says when its job will need that."""
        if self._state.now < self.lends_from:
            return False
        on_nodes = [self.room.start] if self.room else []
        return None in (*on_nodes, *(start for start, _ in self.under_capabilities.values()))

    def is_outdated_by(self, plan: Plan, ends: float) -> bool:
        """Whether it must be worked out again after a job that `ends` then is admitted with that plan."""
        if plan.evictions or self.capabilities or self.needs_new_nodes:
            return True
        room = self.room if self._room_is_known else None
        if len(self.clusters) > MOST_GUESSED and not needs_no_guess(room, self.job, self._state.now):
            return True  # The admission may have changed which clusters are closest to having room.
        return self._is_in_its_room(plan, ends)

    def follow(self, plan: Plan, ends: float) -> None:
        """Keeps the reserved room after an admission without victims, unless that has used some of it."""
        vars(self).pop("under_capabilities", None)
        if self._is_in_its_room(plan, ends):
            self._room_is_known = False
            del self.room

    def _is_in_its_room(self, plan: Plan, ends: float) -> bool:
        room = self.room if self._room_is_known else None
        if room is None or room.cluster is not plan.cluster:
            return False
        return ends_in_time(ends, room.start) or bool(room.whole[:, plan.placement.nodes].any())


def may_borrow(job: Job, leaf: Queue) -> bool:
    """Whether the job could be evicted at any time, and so may use room that is lent."""
    return job.terms.preemptible and not leaf.min_runtime


def borrowers_of(state: EngineState, lender: Job) -> list[Allocation]:
    """Returns the allocations that will make way for the job. One that a guarantee now covers will not."""
    shared = state.tree.leaf_of(lender).lineage
    return [
        allocation
        for allocation in state.borrowers_for(lender)
        if not any(
            queue.covers(allocation.whole, allocation.attempt.flavor)
            for queue in state.tree.leaf_of(allocation.job).lineage
            if queue not in shared
        )
    ]


def merge_max(reserved: dict[str, int], held: dict[str, int]) -> None:
    reserved.update({name: max(amount, reserved.get(name, 0)) for name, amount in held.items()})


def ends_in_time(ends: float, start: float | None) -> bool:
    """Whether a job that `ends` then is gone by the reserver's `start`, and so may backfill."""
    return start is not None and ends <= start
