"""Checks the engine's running totals against its jobs and attempts, and the rules that always hold."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

import numpy as np

from dispatcher.model.pools import awaited_pool, pool_of
from dispatcher.model.resources import Resources
from dispatcher.model.states import TAKES_NO_TURN, AttemptState, JobState, PodState, Reason
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.cache.node_records import sweep_of
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.quota.charges import ONE_JOB
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.engine_state import EngineState

_JOB_STATE = {
    AttemptState.CLAIMING: JobState.PENDING,
    AttemptState.STARTING: JobState.STARTING,
    AttemptState.RUNNING: JobState.RUNNING,
    AttemptState.STOPPING: JobState.STOPPING,
}


class Inconsistent(Exception):
    """An invariant does not hold, which means a bug in the engine."""


def validate(state: EngineState) -> None:
    _check_jobs(state)
    _check_gates(state)
    _check_sweeps(state)
    for allocation in state.allocation_of.values():
        _check_gang(allocation)
    for cluster in state.clusters.values():
        _check_nodes(cluster)
        _check_pod_table(state, cluster)
        _check_pools(cluster)
    _check_fit_counts(state)
    _check_lines(state)
    _check_flavors_and_loans(state)
    state.tree.refresh_shares()
    for queue in (state.tree.root, *state.tree):
        _check_shares(queue)
    for queue in state.tree:
        _check_accounts(state, queue)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise Inconsistent(what)


def _check_jobs(state: EngineState) -> None:
    owned = {
        allocation.job.id: allocation for allocation in state.allocations.values() if allocation.live_job
    }
    _require(owned == state.allocation_of, "attempts and jobs do not point at each other")
    _require(
        len(owned) == sum(bool(allocation.live_job) for allocation in state.allocations.values()),
        "a job has two attempts",
    )
    for job in state.jobs.values():
        expected = _JOB_STATE[owned[job.id].attempt.state] if job.id in owned else JobState.PENDING
        _require(job.state is expected, f"job {job.id} is {job.state}, not {expected}")
    queued = [job for job in state.jobs.values() if job.id not in owned and job.reason not in TAKES_NO_TURN]
    sizes = Counter(map(state.pending.group_of, queued))
    _require(
        sizes == {group: group.size for group in state.pending}, "the groups do not hold the waiting jobs"
    )
    claiming = {
        allocation for allocation in owned.values() if allocation.attempt.state is AttemptState.CLAIMING
    }
    provisioning = {claim for claim in claiming if any(awaited_pool(pod.node) for pod in claim.attempt.pods)}
    _require(claiming - provisioning == state.claims.keys(), "the list of claims is wrong")
    grouped = [claim for alike in state.provisioning.values() for claim in alike]
    _require(Counter(grouped) == Counter(provisioning), "the list of claims that wait for nodes is wrong")
    says_so = {job.id for job in state.jobs.values() if job.reason is Reason.PROVISIONING}
    _require(says_so == {claim.job.id for claim in provisioning}, "the wrong jobs are provisioning")
    started = {(sweep_of(each.job), each.attempt.id) for each in owned.values() if each not in claiming}
    indexed = {(sweep, attempt) for sweep, live in state.node_records.live.items() for attempt in live}
    _require(state.undo or started == indexed, "the list of each sweep's attempts is wrong")


def _check_gates(state: EngineState) -> None:
    blocked = state.blocked
    for job in state.jobs.values():
        reasons = (Reason.WAITING_FOR_JOBS, Reason.HELD) if blocked.gate_of(job) else None
        is_right = job.reason in reasons if reasons else job.reason is not Reason.WAITING_FOR_JOBS
        _require(is_right, f"job {job.id} has the wrong reason for its gate")
    live = {job.links.origin or job.id for job in state.jobs.values()} | blocked.sweeps.keys()
    awaited = set()
    for gate in blocked.gates.values():
        _require(gate.jobs and gate.jobs.keys() <= state.jobs.keys(), f"gate {gate.id} has the wrong jobs")
        _require(gate.unmet == sum(c.outcome is None for c in gate.conditions), f"gate {gate.id} miscounts")
        _require(gate.is_decided == (gate.id in blocked.decided), f"gate {gate.id} is listed wrongly")
        for each in () if gate.is_decided else gate.conditions:
            _require(each.outcome is None or each.target not in live, f"{each.target} is live again")
            awaited.add((each.target, gate, each.place))
    indexed = {
        (t, g, p) for t, gates in blocked.awaited.items() for g, places in gates.items() for p in places
    }
    _require(awaited == indexed, "the list of awaited jobs is wrong")


def _check_sweeps(state: EngineState) -> None:
    blocked = state.blocked
    for sweep, copies in Counter(job.links.sweep for job in state.jobs.values() if job.links.sweep).items():
        # A scenario may have yet to submit some copies.
        _require(sweep in blocked.sweeps and copies <= blocked.sweeps[sweep].live, f"sweep {sweep} miscounts")
    for sweep, throttle in blocked.throttles.items():
        jobs = [job for job in state.jobs.values() if job.links.sweep == sweep]
        placed = {job.id for job in jobs if job.reason not in TAKES_NO_TURN}
        _require(placed == throttle.placed and len(placed) <= throttle.most, f"sweep {sweep} runs too many")
        line = {(-job.priority, job.seq, job.id) for job in jobs if job.reason is Reason.THROTTLED}
        _require(line <= set(throttle.line), f"a copy of sweep {sweep} is missing from its line")
        is_idle = line and len(placed) < throttle.most and sweep not in blocked.due_throttles
        _require(not is_idle, f"sweep {sweep} leaves a place unused")


def _check_gang(allocation: Allocation) -> None:
    gang, name = allocation.job.terms.gang, f"job {allocation.job.id}"
    live = [pod for pod in allocation.attempt.pods if pod.state is not PodState.GONE]
    _require(
        len({pod.rank for pod in live}) == len({pod.name for pod in live}) == len(live),
        f"{name} has two pods with the same rank or name",
    )
    _require(
        all(a.serial < b.serial for a, b in pairwise(allocation.attempt.pods)),
        f"the serials of {name}'s pods are not in order",
    )
    if allocation.attempt.state is AttemptState.STOPPING:
        _require(not allocation.booked, f"{name} is stopping only in part")
        return
    booked, present = Counter(pod.set for pod in allocation.booked), Counter(pod.set for pod in live)
    sets_hold = all(s.min <= booked[s.name] <= present[s.name] <= s.count for s in gang.sets)
    _require(sets_hold and booked.total() >= gang.min_pods, f"{name} is not a whole gang")


def _check_nodes(cluster: ClusterInfo) -> None:
    table = cluster.table
    columns = [table.capacity_of(table.offered(node)) for node in table.nodes]
    capacity = np.array(columns, np.int64).reshape(len(table), len(table.resources)).T
    now, later = capacity.copy(), capacity.copy()
    for allocation in cluster.allocations.values():
        for pod in allocation.attempt.pods:
            if pod.state is not PodState.GONE and pod.node in table.position:
                node, amounts = table.position[pod.node], table.vector(allocation.requests([pod]))
                now[:, node] -= amounts * (allocation.attempt.state is not AttemptState.CLAIMING)
                later[:, node] -= amounts * (pod.state is PodState.BOOKED or allocation.stuck)
    room = np.maximum(np.minimum(now, later), 0)
    for recorded, fresh in (
        (table.capacity, capacity),
        (table.now, now),
        (table.later, later),
        (table.room, room),
    ):
        _require(np.array_equal(recorded, fresh), f"the room on {cluster.name} does not match its attempts")
    _require(cluster.available == table.totals(room), f"the available room on {cluster.name} is stale")
    preemptable: dict[int, Resources] = {}
    for allocation in cluster.allocations.values():
        if (
            allocation.live_job
            and allocation.job.terms.preemptible
            and allocation.job.state is not JobState.PENDING
            and allocation.booked
        ):
            preemptable[allocation.job.priority] = allocation.requests(allocation.booked) + preemptable.get(
                allocation.job.priority, {}
            )
    _require(
        preemptable == cluster.preemptable,
        f"the preemptable room on {cluster.name} does not match its attempts",
    )


def _check_pod_table(state: EngineState, cluster: ClusterInfo) -> None:
    rows, table = cluster.pod_table.rows(), cluster.table
    recorded = Counter(
        (state.allocation_table.item(row), table.nodes[node].name, tuple(amounts))
        for row, node, amounts in zip(rows.allocations, rows.nodes, rows.amounts.T.tolist(), strict=True)
    )
    fresh = Counter(
        (allocation, pod.node, tuple(table.vector(allocation.requests([pod])).tolist()))
        for allocation in cluster.allocations.values()
        for pod in allocation.attempt.pods
        if pod.state is not PodState.GONE and pod.node in table.position
    )
    _require(recorded == fresh, f"the list of pods on {cluster.name} does not match its attempts")


def _check_pools(cluster: ClusterInfo) -> None:
    booked: dict[str, Resources] = {}
    for allocation in cluster.allocations.values():
        for pod in (pod for pod in allocation.attempt.pods if awaited_pool(pod.node)):
            _require(allocation.attempt.state is AttemptState.CLAIMING, "a pod has started on a future node")
            booked[pod.node] = allocation.requests([pod]) + booked.get(pod.node, {})
    pools, table = cluster.pools, cluster.table
    requested = {
        n: load for pool in (pools.by_name.values() if pools else ()) for n, load in pool.requested.items()
    }
    _require(booked == requested, f"the nodes that {cluster.name} is asked for do not match its claims")
    if not pools:
        return
    for pool in pools.by_name.values():
        spec, what = pool.spec, f"pool {pool.spec.name} of {cluster.name}"
        present = [node for node in table.nodes if pool_of(pools.specs, node) == spec]
        _require(pool.present == {node.name for node in present}, f"{what} has the wrong nodes")
        _require(
            pool.ready == {n.name for n in present if spec.is_ready(n)}, f"{what} has the wrong ready nodes"
        )
        room = {**spec.allocatable, **table.exclusive}
        _require(
            all(load.fits_in(room) for load in pool.requested.values()), f"a node of {what} is overbooked"
        )
    names = [pools.grown.table.nodes[position].name for position in pools.grown.present]
    _require(names == [node.name for node in table.nodes], f"the grown table of {cluster.name} is stale")


def _check_fit_counts(state: EngineState) -> None:
    fit_counts = state.fit_counts
    if state.fleet_changed or state.capacity_changed:
        return  # The next cycle refreshes the counts.
    for shape in {
        pods.shape for gang_class in state.pending.gang_classes for pods in gang_class.key.gang.sets
    }:
        row = fit_counts.row(shape)
        for index, table in enumerate(fit_counts.fleet.tables):
            counted = fit_counts.when_empty()[row, index], fit_counts.now()[row, index]
            fresh = tuple(table.view(shape).fit_count(room).sum() for room in (table.capacity, table.room))
            _require(counted == fresh, "the fit count of a shape is wrong")


def _check_lines(state: EngineState) -> None:
    listed = [group for group in state.pending if group.is_ready and group.feasibility.options]
    lines: dict[Queue, list[JobGroup]] = {}
    for group in sorted(listed, key=lambda group: group.position):
        lines.setdefault(group.queue, []).append(group)
    _require(
        lines == {leaf: line.groups for leaf, line in state.pending.lines.items()},
        "a queue's line of waiting groups is wrong",
    )
    rows = state.pending.columns.listed.nonzero()[0].tolist()
    _require(rows == sorted(group.row for group in listed), "the groups' columns are wrong")


def _check_accounts(state: EngineState, queue: Queue) -> None:
    allocations = [
        each for each in state.allocation_of.values() if queue in state.tree.leaf_of(each.job).lineage
    ]
    booked = Resources.total((each.charges(each.booked) + ONE_JOB, 1) for each in allocations if each.booked)
    allocated = Resources.total((each.charges(each.booked), 1) for each in allocations if each.in_shares)
    _require(
        booked == queue.booked and allocated == queue.allocated, f"the charges of {queue.name} are wrong"
    )
    asked = [(group.feasibility.demand, group.size) for group in state.pending if group.queue is queue]
    asked += [(each.account.asked, 1) for each in allocations if each.account and each.account.queue is queue]
    asked += [(Resources(child.demand), 1) for child in queue.children]
    _require(Resources.total(asked) == queue.asked, f"the demand of {queue.name} is wrong")
    jobs = sum(state.tree.leaf_of(job) is queue for job in state.jobs.values())
    _require(jobs == queue.jobs, f"the count of jobs in {queue.name} is wrong")


def _check_flavors_and_loans(state: EngineState) -> None:
    loans = set()
    for allocation in state.allocation_of.values():
        table, booked = allocation.cluster.table, allocation.booked
        labelled = all(
            pod.flavor == table.flavors[table.position[pod.node]]
            for pod in booked
            if pod.node in table.position
        )
        _require(labelled, f"a pod of job {allocation.job.id} does not have its node's flavor")
        loans |= {(lender, allocation) for lender in allocation.attempt.lenders if booked}
    indexed = {
        (lender, allocation) for lender, borrowers in state.borrowers.items() for allocation in borrowers
    }
    _require(loans == indexed, "the list of borrowers is wrong")


def _check_shares(queue: Queue) -> None:
    _require(Resources(queue.deserved).fits_in(queue.demand), f"{queue.name} deserves more than it asks for")
    if queue.children:
        handed_down = Resources.total((child.deserved, 1) for child in queue.children)
        _require(handed_down == Resources(queue.deserved), f"the shares below {queue.name!r} do not add up")
