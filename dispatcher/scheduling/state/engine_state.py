"""All that the engine knows, and the one place where an attempt's room and charges are booked."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, Protocol

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.fleet import Cluster
from dispatcher.model.jobs import Job
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING, PODS
from dispatcher.model.states import TAKES_NO_TURN, AttemptState, JobState, Outcome, Reason
from dispatcher.scheduling.cache.allocation_table import AllocationTable
from dispatcher.scheduling.cache.best_nodes import BestNodes
from dispatcher.scheduling.cache.cluster_info import Account, Allocation, ClusterInfo
from dispatcher.scheduling.cache.deadlines import allocation_deadline, job_deadline
from dispatcher.scheduling.cache.exclusive_names import ExclusiveNames
from dispatcher.scheduling.cache.node_records import NodeRecords
from dispatcher.scheduling.feasibility.avoidance import avoidance_deadline
from dispatcher.scheduling.feasibility.checker import FeasibilityChecker
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.pending.blocked_jobs import BlockedJobs
from dispatcher.scheduling.pending.job_groups import MOST_AT_ONCE, PendingJobs
from dispatcher.scheduling.quota.charges import charges_for, with_job
from dispatcher.scheduling.quota.queue_columns import QueueColumns
from dispatcher.scheduling.quota.queue_tree import QueueTree
from dispatcher.scheduling.state.clock_steps import set_back
from dispatcher.scheduling.structures.timer_heap import TimerHeap

_ENDINGS_KEPT = 32


class ChangeRecorder(Protocol):
    """A recorder is told of each change that a dry run makes, so that the change can be undone."""

    def added(self, job: Job) -> None: ...

    def save(self, job: Job) -> None: ...


class EngineState:
    """The jobs, queues, clusters and allocations, and the indexes that are derived from them."""

    def __init__(
        self, stored: Stored, now: float, new_attempt_id: Callable[[], str], *, audited: bool
    ) -> None:
        self.now = now
        self.audited = audited  # The simulator turns this off, since audit records are costly to build.
        self.new_attempt_id = new_attempt_id
        self.settings = stored.settings
        self.tree = QueueTree(stored.queues, stored.usage, stored.settings.usage_half_life, stored.user_usage)
        self.fit_counts = FitCounts()
        self._allocation_table = AllocationTable()
        self.pending = PendingJobs(self.tree, self.fit_counts)
        self.checker = FeasibilityChecker(
            self.fit_counts, self.tree.root, lambda: self.clusters.values(), lambda: self.settings.flavors
        )
        self._best_nodes = BestNodes(self.fit_counts.fleet)
        self._cluster_numbers = count()
        self.exclusive = ExclusiveNames()
        self.clusters: dict[str, ClusterInfo] = {}  # in the order of their names
        self.fleet_changed = True
        # Only some nodes' readiness, or other owners' use of them, has changed.
        self.capacity_changed = False
        self.awaited_until: float | None = None  # see `ClusterInfo.awaited`
        self.jobs: dict[str, Job] = {}
        self.allocations: dict[str, Allocation] = {}  # by attempt id
        self.allocation_of: dict[str, Allocation] = {}  # by job id
        self.claims: dict[Allocation, None] = {}  # without those in `provisioning`
        # The claims that wait for new nodes, in groups of like ones. No cycle goes through all of them,
        self.provisioning: dict[Hashable, dict[Allocation, None]] = {}
        self.provisioning_unchecked = False  # unless settings or cordons have changed.
        self._provisioning_group: dict[Allocation, Hashable] = {}
        self.growable: dict[Allocation, None] = {}  # elastic gangs that have started and lack some pods
        self.borrowers: dict[str, dict[Allocation, None]] = {}  # by the id of the job whose room they borrow
        # For each accelerator, the most of each other resource that a node has for one unit of it.
        self.per_accelerator: dict[str, dict[str, float]] = {}
        self.undo: ChangeRecorder | None = None  # set during a dry run
        self.endings: deque[float] = deque(maxlen=_ENDINGS_KEPT)  # when jobs last ended on their clusters
        self.job_timers = TimerHeap()
        self.avoidance_timers = TimerHeap()  # for the waiting jobs that avoid nodes
        self.allocation_timers = TimerHeap()
        self.changes = Changes()  # It refers to live objects until `Engine.take_changes` copies them.
        self.node_records = NodeRecords(lambda: self.changes)
        self.blocked = BlockedJobs(lambda: self.changes)
        self._restore(stored)

    @property
    def best_nodes(self) -> BestNodes:
        if self._best_nodes.fleet is not self.fit_counts.fleet:
            self._best_nodes = BestNodes(self.fit_counts.fleet)
        return self._best_nodes

    @property
    def allocation_table(self) -> AllocationTable:
        return self._allocation_table.current()

    @property
    def queue_columns(self) -> QueueColumns:
        self.tree.refresh_shares()
        return self.tree.columns

    @property
    def may_reclaim(self) -> bool:
        """False just after the dispatcher starts, since shares are wrong until no cluster is awaited."""
        return self.awaited_until is None

    def add_cluster(self, record: Cluster, nodes: Iterable[Node] = ()) -> ClusterInfo:
        cluster = ClusterInfo(
            record,
            nodes,
            next(self._cluster_numbers),
            self.settings.flavors,
            self.exclusive.requested,
        )
        self.clusters = dict(sorted({**self.clusters, cluster.name: cluster}.items()))
        return cluster

    def cluster_changed(self, cluster: ClusterInfo) -> None:
        """Updates its allocations' accounts after a cluster's connection, cordon or settings changed."""
        self.fleet_changed = True
        cluster.set_pools()
        self.apply_cordons(cluster)
        cluster.close_silent_machines()
        if cluster.set_flavors(self.settings.flavors):
            self.relabel(list(cluster.allocations.values()))
        for allocation in list(cluster.allocations.values()):
            self.update_accounts(allocation)

    def apply_cordons(self, cluster: ClusterInfo) -> None:
        self.provisioning_unchecked = True
        cluster.set_cordons(dict(self.node_records.cordons.get(cluster.name, {})))

    def relabel(self, allocations: list[Allocation]) -> None:
        """Charges each pod to the flavor that its node has, after the cluster's node table was replaced."""
        for allocation in allocations:
            if allocation.relabel():
                self.book(allocation)

    @contextmanager
    def changing_leaves(self, queues: Collection[str]) -> Iterator[None]:
        """Takes those queues' jobs out of all accounts meanwhile, so that they can move to other leaves."""
        jobs = [job for job in self.jobs.values() if job.queue in queues] if queues else []
        allocations = [self.allocation_of[job.id] for job in jobs if job.id in self.allocation_of]
        waiting = [j for j in jobs if j.id not in self.allocation_of and j.reason not in TAKES_NO_TURN]
        for allocation in allocations:
            if allocation.account:
                self._post(allocation, allocation.account, -1)
            allocation.account = None
        for job in waiting:
            self.pending.remove(job)
        for job in jobs:
            self.tree.count_job(job, -1)
        yield
        for job in jobs:
            self.tree.count_job(job, 1)
        self.pending.add(waiting)
        for allocation in allocations:
            self.update_accounts(allocation)

    @contextmanager
    def without(self, claim: Allocation) -> Iterator[None]:
        """Frees a claim's room and charges meanwhile, to see what else its job could do."""
        account, table = claim.account, claim.cluster.table
        booking = claim.booking if claim.booking and claim.booking.pods else None
        assert account
        self._post(claim, account, -1)
        table.rebook(booking, None)
        try:
            yield
        finally:
            table.rebook(None, booking)
            self._post(claim, account, 1)

    def borrowers_for(self, job: Job) -> dict[Allocation, None]:
        """Returns what was lent by the job or by a like one, since only the first of those gets a turn."""
        borrowers: dict[Allocation, None] = {}
        for lender, allocations in self.borrowers.items():
            if lender == job.id or (lender in self.jobs and self.pending.are_alike(self.jobs[lender], job)):
                borrowers |= allocations
        return borrowers

    def end_loans(self, lender: Job) -> None:
        """The jobs that borrowed its reserved room no longer have to make way for it."""
        for allocation in self.borrowers.pop(lender.id, ()):
            self.will_change(allocation.job)
            attempt = self.changes.attempts[allocation.attempt.id] = allocation.attempt
            attempt.lenders = tuple(other for other in attempt.lenders if other != lender.id)

    def refresh_usage(self) -> None:
        for queue in self.tree.refresh_usage(self.now):
            if queue.owner:
                self.changes.user_usage[queue.spec.parent, queue.owner] = queue.usage
            else:
                self.changes.usage[queue.name] = queue.usage
        for person in self.tree.forget_idle(self.now):
            self.changes.user_usage[person] = None

    def add_job(self, job: Job) -> None:
        self.jobs[job.id] = job
        self.fleet_changed |= self.exclusive.add(job.terms)
        self.tree.count_job(job, 1)
        if self.undo:
            self.undo.added(job)

    def will_change(self, job: Job) -> None:
        """A pass calls this before it changes a job or its attempt, so that a dry run can be undone."""
        if self.undo:
            self.undo.save(job)

    def forget_job(self, job: Job) -> None:
        del self.jobs[job.id]
        self.tree.count_job(job, -1)

    def enqueue(self, *jobs: Job) -> None:
        """Adds new or changed jobs to the waiting ones. They must be pending and have no claim."""
        self.changes.jobs.update({job.id: job for job in jobs})
        self._add_pending(jobs, later=len(jobs) > MOST_AT_ONCE)

    def dequeue(self, job: Job) -> None:
        self.changes.jobs[job.id] = job
        if job.reason not in TAKES_NO_TURN:
            self.pending.remove(job)
            self.job_timers.set(job.id, None)
            if job.avoided_nodes:
                self.avoidance_timers.set(job.id, None)

    def book(self, allocation: Allocation) -> None:
        """Makes the nodes and the accounts match the attempt as it now is. Call it after any change."""
        attempt = allocation.attempt
        if allocation.row < 0:
            allocation.row = self._allocation_table.add(allocation)
        allocation.cluster.rebook(allocation)
        if attempt.state.final:
            del self.allocations[attempt.id], allocation.cluster.allocations[attempt.id]
        else:
            self.allocations[attempt.id] = allocation.cluster.allocations[attempt.id] = allocation
        self.update_accounts(allocation)
        if attempt.state.final:
            self._allocation_table.remove(allocation.row)
        self.changes.attempts[attempt.id] = attempt

    def update_accounts(self, allocation: Allocation) -> None:
        """Does the part of `book` that updates queue accounts, indexes and timers, but not the nodes."""
        old, account = allocation.account, self._account(allocation)
        if old and account and not old.preemptable and old[:-1] == account[:-1]:  # A claim has started.
            allocation.cluster.add_preemptable(account.priority, account.preemptable, 1)
        elif account != old:
            for entry, sign in ((old, -1), (account, 1)):
                if entry:
                    self._post(allocation, entry, sign)
        allocation.account = account
        attempt = allocation.attempt
        may_grow = (
            attempt.state in (AttemptState.STARTING, AttemptState.RUNNING) and attempt.grow_after is None
        )
        pods = account.charged[PODS] if account else 0
        is_claim = attempt.state is AttemptState.CLAIMING
        if allocation.cluster.pools:
            is_claim &= not self._group_if_provisioning(allocation)
        _set_membership(self.claims, allocation, is_claim)
        _set_membership(self.growable, allocation, may_grow and pods < sum(attempt.terms.gang.whole))
        for lender in attempt.lenders:
            _set_membership(self.borrowers.setdefault(lender, {}), allocation, bool(pods))
            if not self.borrowers[lender]:
                del self.borrowers[lender]
        self.set_timer(allocation)

    def set_timer(self, allocation: Allocation) -> None:
        """Does the part of `book` that depends only on the attempt's times."""
        if allocation.attempt.terms.time_limit is not None:
            allocation.cluster.time_limits_version += 1
        self._allocation_table.update(allocation)
        deadline = allocation_deadline(allocation)
        self.allocation_timers.set(allocation.attempt.id, deadline[0] if deadline else None)

    def audit(self, kind: DecisionKind, job: Job | None = None, **facts: Any) -> None:
        if not self.audited:
            return
        if job:
            allocation = self.allocation_of.get(job.id)
            where = (
                {"attempt": allocation.attempt.id, "cluster": allocation.cluster.name} if allocation else {}
            )
            facts = {"job": job.id, "queue": job.queue, **where, **facts}
        self.changes.decisions.append(Decision(self.now, kind, **facts))

    def _group_if_provisioning(self, allocation: Allocation) -> bool:
        """Keeps `provisioning` current. Returns whether the allocation is in it."""
        before, awaits = self._provisioning_group.pop(allocation, None), allocation.awaits_nodes
        if before:
            del self.provisioning[before][allocation]
            if not self.provisioning[before]:
                del self.provisioning[before]
        if awaits:
            job, attempt = allocation.job, allocation.attempt
            key = self._provisioning_group[allocation] = (
                (self.tree.leaf_of(job), job.priority, job.terms, job.avoid, job.avoided_nodes),
                (attempt.cluster, attempt.flavor),
            )
            self.provisioning.setdefault(key, {})[allocation] = None
        if before or awaits:
            self.changes.node_requests[allocation.cluster.name] = ()
        return awaits

    def _add_pending(self, jobs: Collection[Job], *, later: bool = False) -> None:
        if self.blocked.throttles:
            for job in jobs:
                if job.reason is Reason.THROTTLED:
                    self.blocked.line_up(job)
        jobs = [job for job in jobs if job.reason not in TAKES_NO_TURN]
        (self.pending.add_later if later else self.pending.add)(jobs)
        for job in jobs:
            if job.not_before is not None or job.avoid:
                self.job_timers.set(job.id, job_deadline(job))
            if job.avoided_nodes:
                self.avoidance_timers.set(job.id, avoidance_deadline(job))

    def _account(self, allocation: Allocation) -> Account | None:
        job, attempt, in_shares = allocation.live_job, allocation.attempt, allocation.in_shares
        if job is None:
            return None
        booked = allocation.booked
        requests, charged = allocation.requests(booked), with_job(allocation.charges(booked))
        asked = charged
        if requests is not allocation.whole:
            # A victim stays in its queue's demand while it stops, so that shares don't shift back and forth.
            asked += charges_for(allocation.whole.less(requests), attempt.flavor)
        preemptable = job.terms.preemptible and job.state is not JobState.PENDING
        return Account(
            queue=self.tree.leaf_of(job),
            priority=job.priority,
            charged=charged if booked else NOTHING,
            asked=asked if in_shares and attempt.outcome in (None, Outcome.PREEMPTED) else NOTHING,
            counts_in_shares=in_shares,
            preemptable=requests if preemptable else NOTHING,
        )

    def _post(self, allocation: Allocation, account: Account, sign: int) -> None:
        """Adds the account to the running totals, or subtracts it if `sign` is -1."""
        self.tree.ask(account.queue, account.asked, sign)
        if not account.charged:
            return
        self.tree.charge(account.queue, account.charged, sign, counts_in_shares=account.counts_in_shares)
        if account.preemptable:
            allocation.cluster.add_preemptable(account.priority, account.preemptable, sign)
        if allocation.attempt.terms.preemptible:
            evictable = account.queue.evictable
            evictable[account.priority] += sign
            if not evictable[account.priority]:
                del evictable[account.priority]

    def _restore(self, stored: Stored) -> None:
        mended = set_back(stored, self.now)
        for job in stored.jobs:
            self.add_job(job)
        for attempt in stored.attempts:  # An abandoned one has no job.
            self.exclusive.add(attempt.terms)
        for record in stored.clusters:
            self.add_cluster(record, stored.nodes.get(record.spec.name, ()))
        for attempt in stored.attempts:
            live = None if attempt.state is AttemptState.ABANDONED else self.jobs[attempt.job]
            allocation = Allocation(attempt, self.clusters[attempt.cluster], live)
            if live:
                self.allocation_of[live.id] = allocation
            self.book(allocation)
        self.blocked.restore(stored.links, stored.jobs)
        self._add_pending([job for job in stored.jobs if job.id not in self.allocation_of])
        self.node_records.restore(stored, self.jobs)
        self.checker.quarantined = frozenset(self.node_records.quarantined)
        self.changes = mended


def _set_membership(members: dict[Allocation, None], allocation: Allocation, belongs: bool) -> None:
    if belongs:
        members[allocation] = None
    else:
        members.pop(allocation, None)
