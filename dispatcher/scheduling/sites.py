"""A cluster as the engine sees it, and the attempts that are booked there."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.model.decisions import Verdict
from dispatcher.model.fleet import Cluster
from dispatcher.model.jobs import Attempt, Job, Pod
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.model.specs import Gang
from dispatcher.model.states import PodState
from dispatcher.scheduling.nodes import Booking, NodeTable
from dispatcher.scheduling.packing import Packer
from dispatcher.scheduling.queues import Queue


class Account(NamedTuple):
    """What a run has put on the books, kept so that exactly that can be taken off again."""

    queue: Queue
    priority: int
    charged: Resources  # its pods that are booked and not told to stop
    asked: Resources  # its part of the queue's demand
    counts_in_shares: bool
    preemptable: Resources


@dataclass(eq=False, slots=True)
class Run:
    """An attempt that holds room."""

    attempt: Attempt
    site: Site
    owner: Job | None  # None once the attempt is abandoned
    stuck: bool = False  # abandoned, and still there although its agent has had time to stop it
    booking: Booking | None = None
    account: Account | None = None
    whole: Resources = field(init=False)  # the request of all its job's pods

    def __post_init__(self) -> None:
        gang = self.attempt.terms.gang
        self.whole = gang.requests(gang.whole)

    @property
    def job(self) -> Job:
        assert self.owner, "an abandoned attempt has no job"
        return self.owner

    @property
    def charged(self) -> Resources:
        return self.account.charged if self.account else NOTHING

    @property
    def booked(self) -> list[Pod]:
        return [pod for pod in self.attempt.pods if pod.state is PodState.BOOKED]

    def requests(self, pods: list[Pod]) -> Resources:
        sets = self.attempt.terms.gang.sets
        if not pods:
            return NOTHING
        if len(pods) == sum(pod_set.count for pod_set in sets):
            return self.whole
        counts = Counter(pod.set for pod in pods)
        return Resources.total((pod_set.shape.requests, counts[pod_set.name]) for pod_set in sets)

    @property
    def ends_by(self) -> float:
        """When its time limit will stop it. Infinite if it has none, or is stuck."""
        if self.attempt.terms.time_limit is None:
            return math.inf
        began = self.attempt.admitted_at if self.attempt.running_at is None else self.attempt.running_at
        return self.owner.ends_by(began) if self.owner else math.inf


class Site:
    def __init__(self, record: Cluster, nodes: Iterable[Node], now: float) -> None:
        self.record = record
        self.name = record.spec.name
        self.connected = False
        self.awaited = False  # the dispatcher has just started, and has not judged it silent yet
        self.since = now  # when it last connected or fell silent
        self.runs: dict[str, Run] = {}  # by attempt
        self.preemptable: dict[int, Resources] = {}  # by priority
        self.table = NodeTable(nodes)
        self.packer = Packer(self.table)
        self._available: tuple[int, dict[str, int]] = -1, {}

    @property
    def usable(self) -> bool:
        return self.connected and not self.record.cordoned

    @property
    def available(self) -> dict[str, int]:
        if self._available[0] != self.table.stamp:
            self._available = self.table.stamp, self.table.totals(self.table.room)
        return self._available[1]

    def preemptable_below(self, priority: int) -> Resources:
        below = [(held, 1) for level, held in self.preemptable.items() if level < priority]
        return Resources.total(below) if below else NOTHING

    def preference(self, job: Job) -> tuple[int, float]:
        """Lowest is best: the earliest of the job's preferred clusters, then the cheapest."""
        preferred = job.terms.gang.prefer_clusters
        return preferred.index(self.name) if self.name in preferred else len(preferred), self.record.spec.cost

    def objection(self, gang: Gang) -> Verdict | None:
        """Why the gang may not go here, whatever the nodes."""
        if gang.clusters and self.name not in gang.clusters:
            return Verdict.NOT_ALLOWED
        backend, offers = self.record.backend, self.record.offers
        if (backend and gang.backend and backend != gang.backend) or (
            offers is not None and gang.needs - offers
        ):
            return Verdict.UNSUITABLE
        return None

    def change_nodes(self, changed: list[Node], removed: set[str]) -> None:
        table = self.table
        if not removed and all(map(table.update, changed)):
            return
        nodes = {node.name: node for node in (*table.nodes, *changed) if node.name not in removed}
        self.table = NodeTable(nodes.values())
        self.packer = Packer(self.table)
        for run in self.runs.values():
            run.booking = None
            self.rebook(run)

    def rebook(self, run: Run) -> None:
        attempt = run.attempt
        booking = None if attempt.state.final else self.table.booking(attempt, attempt.pods, stuck=run.stuck)
        self.table.rebook(run.booking, booking)
        run.booking = booking
