"""Checks the engine's running totals against its jobs and attempts, and the rules that always hold."""

from __future__ import annotations

from collections import Counter

import numpy as np

from dispatcher.model.resources import Resources
from dispatcher.model.states import AttemptState, JobState, PodState, Reason
from dispatcher.scheduling.cache.cluster_info import Run, Site
from dispatcher.scheduling.pending.job_groups import Group
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import State

_JOB_STATE = {
    AttemptState.CLAIMING: JobState.PENDING,
    AttemptState.STARTING: JobState.STARTING,
    AttemptState.RUNNING: JobState.RUNNING,
    AttemptState.STOPPING: JobState.STOPPING,
}


class Inconsistent(Exception):
    """A fault in the engine."""


def validate(state: State) -> None:
    _check_jobs(state)
    for run in state.run_of.values():
        _check_gang(run)
    for site in state.sites.values():
        _check_nodes(site)
        _check_tenants(state, site)
    _check_census(state)
    _check_lines(state)
    state.tree.refresh_shares()
    for queue in (state.tree.root, *state.tree):
        _check_shares(queue)
    for queue in state.tree:
        _check_accounts(state, queue)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise Inconsistent(what)


def _check_jobs(state: State) -> None:
    owned = {run.job.id: run for run in state.runs.values() if run.owner}
    _require(owned == state.run_of, "attempts and jobs do not point at each other")
    _require(len(owned) == sum(bool(run.owner) for run in state.runs.values()), "a job has two attempts")
    for job in state.jobs.values():
        expected = _JOB_STATE[owned[job.id].attempt.state] if job.id in owned else JobState.PENDING
        _require(job.state is expected, f"job {job.id} is {job.state}, not {expected}")
    queued = [job for job in state.jobs.values() if job.id not in owned and job.reason is not Reason.HELD]
    sizes = Counter(map(state.waiting.group_of, queued))
    _require(
        sizes == {group: group.size for group in state.waiting}, "the groups do not hold the waiting jobs"
    )
    claiming = {run for run in owned.values() if run.attempt.state is AttemptState.CLAIMING}
    _require(claiming == state.claims.keys(), "the list of claims is wrong")


def _check_gang(run: Run) -> None:
    gang, name = run.job.terms.gang, f"job {run.job.id}"
    live = [pod for pod in run.attempt.pods if pod.state is not PodState.GONE]
    _require(
        len({pod.rank for pod in live}) == len({pod.name for pod in live}) == len(live), f"{name} has twins"
    )
    _require(
        [pod.serial for pod in run.attempt.pods] == list(range(len(run.attempt.pods))), f"{name}'s serials"
    )
    if run.attempt.state is AttemptState.STOPPING:
        _require(not run.booked, f"{name} is stopping only in part")
        return
    booked, present = Counter(pod.set for pod in run.booked), Counter(pod.set for pod in live)
    sets_hold = all(s.min <= booked[s.name] <= present[s.name] <= s.count for s in gang.sets)
    _require(sets_hold and booked.total() >= gang.min_pods, f"{name} is not a whole gang")


def _check_nodes(site: Site) -> None:
    table = site.table
    columns = [table.vector(node.allocatable.less(node.used)) * node.usable for node in table.nodes]
    capacity = np.array(columns, np.int64).reshape(len(table), len(table.resources)).T
    now, later = capacity.copy(), capacity.copy()
    for run in site.runs.values():
        for pod in run.attempt.pods:
            if pod.state is not PodState.GONE and pod.node in table.position:
                node, amounts = table.position[pod.node], table.vector(run.requests([pod]))
                now[:, node] -= amounts * (run.attempt.state is not AttemptState.CLAIMING)
                later[:, node] -= amounts * (pod.state is PodState.BOOKED or run.stuck)
    room = np.maximum(np.minimum(now, later), 0)
    for kept, fresh in (
        (table.capacity, capacity),
        (table.now, now),
        (table.later, later),
        (table.room, room),
    ):
        _require(np.array_equal(kept, fresh), f"the room on {site.name} does not match its attempts")
    _require(site.available == table.totals(room), f"the available of {site.name} is stale")
    preemptable: dict[int, Resources] = {}
    for run in site.runs.values():
        if run.owner and run.job.terms.preemptible and run.job.state is not JobState.PENDING and run.booked:
            preemptable[run.job.priority] = run.requests(run.booked) + preemptable.get(run.job.priority, {})
    _require(preemptable == site.preemptable, f"the preemptable of {site.name} does not match its attempts")


def _check_tenants(state: State, site: Site) -> None:
    tenants, table = site.tenancy.tenants(), site.table
    kept = Counter(
        (state.holdings.item(row), table.nodes[node].name, tuple(amounts))
        for row, node, amounts in zip(tenants.runs, tenants.nodes, tenants.amounts.T.tolist(), strict=True)
    )
    fresh = Counter(
        (run, pod.node, tuple(table.vector(run.requests([pod])).tolist()))
        for run in site.runs.values()
        for pod in run.attempt.pods
        if pod.state is not PodState.GONE and pod.node in table.position
    )
    _require(kept == fresh, f"the list of pods on {site.name} does not match its attempts")


def _check_census(state: State) -> None:
    census = state.census
    if state.fleet_changed or state.capacity_changed:
        return  # the next cycle surveys it
    for shape in {pods.shape for kind in state.waiting.kinds for pods in kind.case.gang.sets}:
        row = census.row(shape)
        for place, table in enumerate(census.grid.tables):
            counted = census.when_empty()[row, place], census.now()[row, place]
            fresh = tuple(table.view(shape).copies(room).sum() for room in (table.capacity, table.room))
            _require(counted == fresh, "the census has miscounted a shape")


def _check_lines(state: State) -> None:
    listed = [group for group in state.waiting if group.is_ready and group.prospects.ways]
    lines: dict[Queue, list[Group]] = {}
    for group in sorted(listed, key=lambda group: group.place):
        lines.setdefault(group.queue, []).append(group)
    _require(lines == {leaf: line.groups for leaf, line in state.waiting.lines.items()}, "a line is wrong")
    rows = state.waiting.columns["listed"].nonzero()[0].tolist()
    _require(rows == sorted(group.row for group in listed), "the groups' columns are wrong")


def _check_accounts(state: State, queue: Queue) -> None:
    runs = [run for run in state.run_of.values() if queue in state.tree[run.job.queue].lineage]
    booked = Resources.total((run.requests(run.booked), 1) for run in runs)
    allocated = Resources.total((run.requests(run.booked), 1) for run in runs if run.site.usable)
    _require(
        booked == queue.booked and allocated == queue.allocated, f"the charges of {queue.name} are wrong"
    )
    asked = [
        (group.whole, group.size) for group in state.waiting if group.queue is queue and group.prospects.ways
    ]
    asked += [(run.account.asked, 1) for run in runs if run.account and run.account.queue is queue]
    asked += [(Resources(child.demand), 1) for child in queue.children]
    _require(Resources.total(asked) == queue.asked, f"the demand of {queue.name} is wrong")
    jobs = sum(job.queue == queue.name for job in state.jobs.values())
    _require(jobs == queue.jobs, f"the count of jobs in {queue.name} is wrong")


def _check_shares(queue: Queue) -> None:
    _require(Resources(queue.deserved).fits_in(queue.demand), f"{queue.name} deserves more than it asks for")
    if queue.children:
        handed_down = Resources.total((child.deserved, 1) for child in queue.children)
        _require(handed_down == Resources(queue.deserved), f"the shares below {queue.name!r} do not add up")
