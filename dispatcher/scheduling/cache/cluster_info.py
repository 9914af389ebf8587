"""A cluster as the engine sees it, and the attempts that are booked there."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dispatcher.model.contact import Contact
from dispatcher.model.decisions import Candidate, Verdict
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import Cluster
from dispatcher.model.jobs import Attempt, Job, Pod
from dispatcher.model.limits import MAX_PODS_IN_JOB
from dispatcher.model.node_records import Cordon
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING, PODS, Resources
from dispatcher.model.specs import Backend, Gang
from dispatcher.model.states import AttemptState, PodState
from dispatcher.model.volumes import volume_places
from dispatcher.scheduling.cache.booking_index import BookingIndex
from dispatcher.scheduling.cache.cluster_pools import ClusterPools, PoolNodes
from dispatcher.scheduling.cache.pod_table import PodTable
from dispatcher.scheduling.placement.booking import Booking
from dispatcher.scheduling.placement.flavor_filter import lead_set_names
from dispatcher.scheduling.placement.grown_table import GrownTable
from dispatcher.scheduling.placement.node_scoring import NodeScorer
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.quota.charges import on_flavor
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.structures.arrays import Ints

_NODES_PER_SPLICE = 32  # Changing one node in place costs about as much as building this many anew.


class Account(NamedTuple):
    """What an allocation has added to the running totals, so that exactly that can be subtracted later."""

    queue: Queue
    priority: int
    charged: Resources  # the charges for the job, and for its pods that are not told to stop
    asked: Resources  # its part of the queue's demand
    counts_in_shares: bool
    preemptable: Resources


@dataclass(eq=False, slots=True)
class Allocation:
    """The room and the queue charges that one live attempt holds."""

    attempt: Attempt
    cluster: ClusterInfo
    live_job: Job | None  # None once the attempt is abandoned
    # It is abandoned, and its pods are still there although the agent has had time to stop them.
    stuck: bool = False
    # It was admitted in this cycle and is held as a claim, so that a later job can still take its room.
    tentative: bool = False
    booking: Booking | None = None
    account: Account | None = None
    row: int = -1  # in `AllocationTable`
    whole: Resources = field(init=False)  # the total request of all of its job's pods

    def __post_init__(self) -> None:
        gang = self.attempt.terms.gang
        self.whole = gang.requests(gang.whole)

    @property
    def job(self) -> Job:
        assert self.live_job, "an abandoned attempt has no job"
        return self.live_job

    @property
    def charged(self) -> Resources:
        return self.account.charged if self.account else NOTHING

    @property
    def awaits_nodes(self) -> bool:
        """Whether it is a claim with pods on nodes that have yet to come."""
        return self.cluster.pools is not None and self in self.cluster.pools.awaited

    @property
    def booked(self) -> list[Pod]:
        return [pod for pod in self.attempt.pods if pod.state is PodState.BOOKED]

    @property
    def silent_machines(self) -> dict[str, Contact]:
        """The silent machines that may still have some of its pods, in the order of their names."""
        if not (silent := self.cluster.table.silent):
            return {}
        return {
            node: self.cluster.record.contact_with(node) for node in sorted(silent & self.attempt.open_nodes)
        }

    @property
    def is_heard(self) -> bool:
        """Whether every agent that may have some of its pods is connected."""
        return self.cluster.connected and not self.silent_machines

    @property
    def may_get_pods(self) -> bool:
        """A machine whose pods have finished starts no more, so a gang with such a part does not grow."""
        ended = any(part.succeeded or part.gone for part in self.attempt.parts.by_node.values())
        return self.cluster.usable and self.is_heard and not ended

    @property
    def in_shares(self) -> bool:
        """Like its cluster, it leaves the shares once all its machines have been silent for long."""
        left = self.cluster.long_silent
        return self.cluster.in_shares and not (left and all(pod.node in left for pod in self.booked))

    def requests(self, pods: list[Pod]) -> Resources:
        sets = self.attempt.terms.gang.sets
        if not pods:
            return NOTHING
        if len(pods) == self.whole[PODS]:
            return self.whole
        counts = Counter(pod.set for pod in pods)
        return Resources.total((pod_set.shape.requests, counts[pod_set.name]) for pod_set in sets)

    def charges(self, pods: list[Pod]) -> Resources:
        """Returns what those pods are charged, in total and under their nodes' flavors."""
        charges = self.requests(pods)
        for flavor in {pod.flavor for pod in pods if pod.flavor}:
            charges += on_flavor(self.requests([pod for pod in pods if pod.flavor == flavor]), flavor)
        return charges

    def relabel(self) -> bool:
        """Gives the attempt and its pods their nodes' present flavors. Returns whether any changed."""
        attempt, table = self.attempt, self.cluster.table
        pods = [
            pod._replace(flavor=table.flavors[table.position[pod.node]])
            if pod.node in table.position and pod.state is not PodState.GONE
            else pod
            for pod in attempt.pods
        ]
        if pods == attempt.pods:
            return False
        lead_sets = lead_set_names(attempt.terms.gang)
        attempt.pods = pods
        attempt.flavor = next((pod.flavor for pod in self.booked if pod.set in lead_sets), attempt.flavor)
        return True

    @property
    def ends_by(self) -> float:
        """When the time limit will stop the attempt. Infinite if it has none, or is abandoned."""
        if self.attempt.terms.time_limit is None:
            return math.inf
        began = self.attempt.admitted_at if self.attempt.running_at is None else self.attempt.running_at
        return self.live_job.ends_by(began) if self.live_job else math.inf


class ClusterInfo:
    """One cluster's record, connection, nodes and allocations."""

    def __init__(
        self,
        record: Cluster,
        nodes: Iterable[Node],
        number: int = 0,
        flavors: Sequence[Flavor] = (),
        exclusive: frozenset[str] = frozenset(),
    ) -> None:
        self.number = number  # unique in this engine
        self.record = record
        self.name = record.spec.name
        self.connected = False
        # After the dispatcher starts, a cluster is awaited for a while before it counts as silent.
        self.awaited = False
        self.was_connected = False  # It was connected when the last dispatcher stopped.
        self.briefly_silent = False  # It is silent, but not yet for long enough to leave the shares.
        # The same for machines. Those that are awaited map to whether they were connected.
        self.awaited_machines: dict[str, bool] = {}
        self.long_silent: frozenset[str] = frozenset()
        self.allocations: dict[str, Allocation] = {}  # by attempt id
        self.ending: set[str] = set()  # the attempts that have a time limit, or pods that are releasing
        self.releasing: set[str] = set()  # the attempts that have such pods
        self._preemptable: dict[int, dict[str, int]] = {}
        self.time_limits_version = 0  # It goes up when the end of some allocation's time limit moves.
        self._candidates: dict[tuple[Verdict, int], Candidate] = {}
        self._ranked: tuple[int, Ints] = -1, np.zeros(0, np.int64)  # with the table's version at the time
        self._flavors = self._applicable(flavors)
        self._exclusive = exclusive
        # The offers that were last read, and the place of each volume in them.
        self._places: tuple[frozenset[str] | None, dict[str, str]] = None, {}
        self.pools: ClusterPools[Allocation] | None = None
        self.table: NodeTable
        self.pod_table: PodTable
        self._index: BookingIndex[Allocation] | None
        self._build_tables(nodes)
        self.set_pools()

    @property
    def usable(self) -> bool:
        return self.connected and not self.record.cordoned

    @property
    def growing_pools(self) -> ClusterPools[Allocation] | None:
        """Its pools, unless its agent could not ask them for nodes."""
        return self.pools if self.pools and self.record.requests_nodes else None

    @property
    def at_most(self) -> tuple[NodeTable, Ints]:
        """Its nodes with all that its pools could add, and their room with none of our jobs there."""
        table = self.table
        if pools := self.growing_pools:
            return pools.grown.table, pools.when_idle(table.capacity, table.capacity_version)
        return table, table.capacity

    def open_pools(self, now: float) -> list[PoolNodes]:
        """Returns the pools that may be asked for nodes, which leaves out those that have just timed out."""
        pools, timeouts = self.growing_pools, self.record.pool_timeouts
        return [
            pool
            for name, pool in (pools.by_name.items() if pools else ())
            if name not in timeouts or pool.spec.paused_until(timeouts[name]) <= now
        ]

    def is_redialling(self, node: str = "") -> bool:
        """Whether the dispatcher's own restart is, so far, the only reason why an agent is not connected."""
        return self.awaited_machines.get(node, False) if node else self.awaited and self.was_connected

    @property
    def briefly_silent_machines(self) -> list[str]:
        return sorted((self.table.silent - self.long_silent) & self.table.position.keys())

    @property
    def in_shares(self) -> bool:
        """Whether its capacity and its jobs count in the queues' shares.

        They go on counting through a short silence, so that an agent's restart lets nobody reclaim anything.
        """
        return (self.connected or self.briefly_silent) and not self.record.cordoned

    @property
    def flavor_capacity(self) -> dict[str, int]:
        """Its capacity under the keys of its nodes' flavors."""
        table, capacity = self.table, {}
        for flavor in self._flavors:
            capacity.update(
                on_flavor(table.totals(table.capacity[:, table.of_flavor(flavor.name)]), flavor.name)
            )
        return capacity

    @property
    def capacity(self) -> dict[str, int]:
        return self._totals("capacity", self.table.capacity_version, lambda: self.table.capacity)

    @property
    def available(self) -> dict[str, int]:
        return self._totals("now", self.table.version, lambda: self.table.room)

    @property
    def available_later(self) -> dict[str, int]:
        """The room that will be available once the pods that are stopping have gone."""
        return self._totals("later", self.table.version, lambda: np.maximum(self.table.later, 0))

    @property
    def ranks_by_room(self) -> Ints:
        """`NodeScorer.ranks_by_room` for the room that is free now."""
        if self._ranked[0] != self.table.version:
            self._ranked = self.table.version, self.scorer.ranks_by_room(self.table.room)
        return self._ranked[1]

    @property
    def preemptable(self) -> dict[int, Resources]:
        """What preemptible jobs hold, by priority."""
        return {priority: Resources(held) for priority, held in self._preemptable.items()}

    def preemptable_below(self, priority: int) -> Resources:
        below = [(held, 1) for level, held in self._preemptable.items() if level < priority]
        return Resources.total(below) if below else NOTHING

    def add_preemptable(self, priority: int, amounts: Resources, sign: int) -> None:
        """Adds `amounts` to what is preemptable at that priority, or subtracts them if `sign` is -1."""
        self._candidates.clear()
        held = self._preemptable.setdefault(priority, {})
        for name, amount in amounts.items():
            held[name] = held.get(name, 0) + sign * amount
        if not any(held.values()):
            del self._preemptable[priority]

    def as_candidate(self, verdict: Verdict, priority: int) -> Candidate:
        """Returns the cluster's entry for the audit.

        It is cached, since every admission lists every cluster.
        """
        candidate = self._candidates.get((verdict, priority))
        if candidate is None:
            candidate = Candidate(self.name, verdict, self.available, self.preemptable_below(priority))
            self._candidates[verdict, priority] = candidate
        return candidate

    def preference(self, job: Job) -> tuple[int, float]:
        """Returns a sort key, lowest first: the job's own order of preferred clusters, then the cost."""
        preferred = job.terms.gang.prefer_clusters
        return preferred.index(self.name) if self.name in preferred else len(preferred), self.record.spec.cost

    def objection(self, gang: Gang) -> Verdict | None:
        """Returns why the gang may not use this cluster whatever its nodes are, or None if it may."""
        if gang.clusters and self.name not in gang.clusters:
            return Verdict.NOT_ALLOWED
        backend = self.record.backend
        if (backend and gang.backend and backend != gang.backend) or self.record.unmet(gang.needs):
            return Verdict.UNSUITABLE
        return None

    def change_nodes(self, changed: list[Node], removed: set[str]) -> list[Allocation] | None:
        """Applies changes to the nodes. If that replaced the node table, it returns what was booked anew."""
        self._candidates.clear()
        left: dict[str, Node | None] = dict.fromkeys(sorted(removed))
        for node in {node.name: node for node in changed if node.name not in removed}.values():
            if not self.table.update(node):
                left[node.name] = node
        if not left:
            return None
        if len(left) <= 1 + len(self.table) // _NODES_PER_SPLICE:
            rebooked = [self._splice(name, node) for name, node in left.items()]
            if None not in rebooked:
                return list(dict.fromkeys(each for some in rebooked for each in some or ()))
        self._rebuild(filter(None, ({node.name: node for node in self.table.nodes} | left).values()))
        return list(self.allocations.values())

    def set_pools(self) -> None:
        """Follows its record. No claim may wait for a node that the pools no longer describe."""
        specs = self.record.spec.pools
        if specs == (self.pools.specs if self.pools else ()):
            return
        self.pools = None
        if specs:
            self.pools = ClusterPools(
                specs, self.table.nodes, lambda: GrownTable(self.name, self.table, specs, self._new_table)
            )
            for allocation in self.allocations.values():
                self.pools.put_claim(allocation, allocation.attempt, allocation.live_job)

    def set_flavors(self, flavors: Sequence[Flavor]) -> bool:
        """Returns whether the node table had to be rebuilt."""
        applicable = self._applicable(flavors)
        if applicable == self._flavors:
            return False
        self._flavors = applicable
        self._rebuild(self.table.nodes)
        return True

    def set_cordons(self, cordons: dict[str, tuple[Cordon, ...]]) -> None:
        """An older agent could hand out a cordoned GPU, so under one the GPU's whole node takes no jobs."""
        if not self.record.cordons_gpus:
            cordons = {node: tuple(replace(each, gpu="") for each in some) for node, some in cordons.items()}
        self.table.set_cordons(cordons)
        self._candidates.clear()

    def close_silent_machines(self) -> None:
        self.table.set_silent(
            frozenset(name for name, each in self.record.machines.items() if each.is_silent)
        )
        self._candidates.clear()

    def rebuild_if_outdated(self, exclusive: frozenset[str]) -> None:
        """Rebuilds the node table if it lacks an exclusive resource, or a job's volume has moved."""
        self._exclusive = exclusive
        offers = self.record.offers or frozenset()
        moved = any(
            claim in offers and self._volume_places().get(claim, "") != place
            for claim, place in self._places_in_table.items()
        )
        if moved or self._exclusive_amounts() != self.table.exclusive:
            self._candidates.clear()
            self._rebuild(self.table.nodes)

    def rebook(self, allocation: Allocation) -> None:
        """Replaces the allocation's booking on the nodes with one that matches its attempt's pods."""
        attempt, old = allocation.attempt, allocation.booking
        if attempt.state.final:
            booking = None
        elif old and not old.present and attempt.state is AttemptState.STARTING and old.pods == attempt.pods:
            booking = old.started()
            self.time_limits_version += 1  # Forecasts also go by when each pod began.
        else:
            booking = self.table.booking(attempt, attempt.pods, stuck=allocation.stuck)
        if old and booking and booking.taken is old.taken and not self.releasing:
            self.table.start(booking)
        else:
            self.table.rebook(old, booking)
            self._candidates.clear()
        allocation.booking = booking
        if self.pools:
            self.pools.put_claim(allocation, attempt, allocation.live_job)
        if self._index:
            self._index.put(allocation, {pod.node for pod in attempt.pods} if booking else set())
        self.pod_table.update(
            allocation.row, booking, grace=None if allocation.stuck else attempt.terms.grace
        )
        ends = booking and (attempt.terms.time_limit is not None or not booking.all_stay)
        (self.ending.add if ends else self.ending.discard)(attempt.id)
        (self.releasing.add if booking and not booking.all_stay else self.releasing.discard)(attempt.id)

    def _applicable(self, flavors: Sequence[Flavor]) -> list[Flavor]:
        here = [flavor for flavor in flavors if not flavor.clusters or self.name in flavor.clusters]
        return here if self.record.adds_tolerations else [replace(flavor, tolerations=()) for flavor in here]

    def _exclusive_amounts(self) -> dict[str, int]:
        # All pods of a local cluster share its machine, and only they know which of them listens on a port.
        return dict.fromkeys(self._exclusive, MAX_PODS_IN_JOB if self.record.backend is Backend.LOCAL else 1)

    def _volume_places(self) -> dict[str, str]:
        if self._places[0] is not self.record.offers:
            self._places = self.record.offers, volume_places(self.record.offers or ())
        return self._places[1]

    def _volume_place(self, claim: str) -> str:
        return self._places_in_table.setdefault(claim, self._volume_places().get(claim, ""))

    def _splice(self, name: str, node: Node | None) -> list[Allocation] | None:
        """Puts or removes one node, and returns the allocations there. None means that it could not."""
        if (splice := self.table.splice_for(name, node)) is None:
            return None
        if self._index is None:
            self._index = BookingIndex(lambda: self.table.position, attrgetter("booking"))
            for allocation in self.allocations.values():
                self._index.put(allocation, {pod.node for pod in allocation.attempt.pods})
        there = self._index.on(name)
        for allocation in there:
            self.table.rebook(allocation.booking, None)
            self.pod_table.update(allocation.row, None, grace=None)
            allocation.booking = None
        self.pod_table.follow(splice)
        self._index.forget_positions()
        table = self.table = self.table.spliced(splice, node)
        self.scorer = NodeScorer(table.resources, table.allocatable, table.label_groups())
        if self.pools:
            self.pools.follow_table(name, node)
        for allocation in there:
            self.rebook(allocation)
        return there

    def _rebuild(self, nodes: Iterable[Node]) -> None:
        cordons, silent = self.table.cordons, self.table.silent
        self._build_tables(nodes)
        self.table.set_silent(silent)
        self.table.set_cordons(cordons)
        for allocation in self.allocations.values():
            allocation.booking = None
            self.rebook(allocation)

    def _build_tables(self, nodes: Iterable[Node]) -> None:
        self._places_in_table: dict[str, str] = {}  # of the claims that the table has been asked about
        table = self.table = self._new_table(nodes)
        if self.pools:
            self.pools.forget_table()
        self.scorer = NodeScorer(table.resources, table.allocatable, table.label_groups())
        self.pod_table = PodTable(len(table.resources))
        self._index = None
        self._summed: dict[str, tuple[int, dict[str, int]]] = {}

    def _new_table(self, nodes: Iterable[Node]) -> NodeTable:
        return NodeTable(nodes, self.name, self._flavors, self._exclusive_amounts(), self._volume_place)

    def _totals(self, name: str, version: int, matrix: Callable[[], Ints]) -> dict[str, int]:
        known = self._summed.get(name)
        if known is None or known[0] != version:
            known = self._summed[name] = version, self.table.totals(matrix())
        return known[1]
