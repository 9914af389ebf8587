"""Suggests what might let a waiting job start. `remedy_checks.py` finds out whether it would."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from dispatcher.model.decisions import Verdict
from dispatcher.model.explanations import Action, Remedy
from dispatcher.model.limits import MAX_PRIORITY
from dispatcher.model.resources import Resources, format_amounts
from dispatcher.model.specs import GangSet
from dispatcher.model.states import Reason
from dispatcher.model.wording import amounts_text, counted, duration_text
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cache.deadlines import job_deadline
from dispatcher.scheduling.explain.jobs_ahead import Ahead
from dispatcher.scheduling.explain.shortfalls import pods_held
from dispatcher.scheduling.explain.situation import ClusterFit, Situation
from dispatcher.scheduling.placement.gang_placer import Placement

MOST_JOBS_LISTED = 1_000
_MOST_CLUSTERS = 2  # the most clusters that it suggests to uncordon or connect
_HOPELESS = (Verdict.NEVER_FITS, Verdict.NOT_ALLOWED, Verdict.UNSUITABLE)
_TIME_TO_ACT = 0.1  # the fraction of a backfill window that is left for submitting the job again


def remedies(situation: Situation, ahead: Ahead, in_the_way: list[Allocation]) -> list[Remedy]:
    """Returns the remedies: first those that remove the job's wait reason, then the workarounds."""
    job = situation.job
    if situation.reason is Reason.HELD:
        return [Remedy(Action.RELEASE, f"release it with `dispatcher release {job.id}`")]
    if situation.claim or job.not_before is not None:
        return list(_wait(situation))
    return [
        *_raise_capability(situation),
        *_shorten(situation),
        *_end_jobs(situation, in_the_way),
        *_wait(situation),
        *_open_clusters(situation),
        *_add_nodes(situation),
        *_raise_priority(situation, ahead),
        *_allow_cluster(situation),
        *_fewer_pods(situation),
    ]


def _wait(situation: Situation) -> Iterator[Remedy]:
    job, claim = situation.job, situation.claim
    if claim:
        allocations = {*claim.cluster.allocations.values(), *situation.victims}
        planned = {pod.node for pod in claim.attempt.pods}
        ends = [
            pod.stop_at + allocation.attempt.terms.grace
            for allocation in allocations
            if allocation.booking and not allocation.booking.staying.all()
            for pod in allocation.booking.pods
            if pod.stop_at is not None
            and (pod.node in planned or allocation.attempt.id in claim.attempt.awaits)
        ]
        until, what = max(ends, default=situation.now), "for the grace of those pods to end"
    elif (deadline := job_deadline(job)) is not None:
        until = deadline
        what = (
            "for its backoff to end"
            if job.not_before
            else "until the clusters that refused it are tried again"
        )
    else:
        return
    seconds = max(0, math.ceil(until - situation.now))
    yield Remedy(Action.WAIT, f"wait {duration_text(seconds)} {what}", value=seconds)


def _raise_capability(situation: Situation) -> Iterator[Remedy]:
    leaf, nearest = situation.leaf, situation.nearest
    if situation.reason not in (Reason.QUEUE_AT_CAPABILITY, Reason.NEVER_FITS):
        return
    gang = situation.gang
    requests = nearest.minimum.requests if nearest and nearest.minimum else gang.requests(gang.minimum)
    for queue, gaps in leaf.capability_gaps(requests).items():
        if situation.reason is Reason.NEVER_FITS and all(requests[n] <= queue.capability[n] for n in gaps):
            continue
        raised = {name: queue.booked[name] + requests[name] for name in gaps}
        message = f"have an admin raise the capability of queue {queue.name} to {format_amounts(raised)}"
        yield Remedy(Action.RAISE_CAPABILITY, message, queue=queue.name, resources=raised)


def _end_jobs(situation: Situation, in_the_way: list[Allocation]) -> Iterator[Remedy]:
    naming = situation.naming
    if situation.reason is Reason.ROOM_RESERVED:
        jobs = [reserver.job for reserver in situation.reservers]
        message = f"have {naming.text(jobs)} cancelled, so that the room is no longer kept"
    else:
        jobs = [allocation.job for allocation in in_the_way]
        message = f"wait for {naming.text(jobs)} to end"
    if 0 < len(jobs) <= MOST_JOBS_LISTED:
        yield Remedy(Action.END_JOBS, message, jobs=naming.others(jobs))


def _open_clusters(situation: Situation) -> Iterator[Remedy]:
    if situation.reason is Reason.QUEUE_AT_CAPABILITY:
        return
    closed = [f for f in situation.cluster_fits if f.verdict in (Verdict.CORDONED, Verdict.DISCONNECTED)]
    for fit in closed[:_MOST_CLUSTERS]:
        name = fit.cluster.name
        if fit.verdict is Verdict.CORDONED:
            yield Remedy(Action.UNCORDON, f"have an admin run `dispatcher uncordon {name}`", cluster=name)
        else:
            yield Remedy(Action.CONNECT, f"have the agent of cluster {name} connect", cluster=name)


def _add_nodes(situation: Situation) -> Iterator[Remedy]:
    gang = situation.gang
    could_hold_it = any(f.verdict not in _HOPELESS and len(f.cluster.table) for f in situation.cluster_fits)
    if situation.options or situation.job.avoid or could_hold_it:
        return
    small = [f for f in situation.cluster_fits if f.verdict is Verdict.NEVER_FITS and f.cluster.usable]
    fit = max(small, key=lambda fit: fit.part_held, default=None)
    sets = [(pods, count) for pods, count in zip(gang.sets, gang.minimum, strict=True) if count]
    nodes = gang.min_pods
    if fit and len(sets) == 1 and not gang.same_domain:
        nodes -= pods_held(gang, sets[0][0], fit.cluster.table, fit.cluster.table.capacity)
    names = {name for pods, _ in sets for name in pods.shape.requests}
    each = Resources({name: max(pods.shape.requests[name] for pods, _ in sets) for name in names})
    what = counted(nodes, "more node" if fit else "node")
    what += f" that it may use, of at least {amounts_text(each)}"
    what += f", in one {gang.same_domain}" if gang.same_domain else ""
    if fit:
        name = fit.cluster.name
        message = f"have an admin give cluster {name} {what}"
        yield Remedy(Action.ADD_NODES, message, value=nodes, cluster=name, resources=each)
    else:
        wanted = f"{gang.backend} cluster" if gang.backend else "cluster"
        wanted += f" named {' or '.join(gang.clusters)}" if gang.clusters else ""
        wanted += f" that offers {', '.join(sorted(gang.needs))}," if gang.needs else ""
        yield Remedy(
            Action.ADD_NODES, f"have an admin connect a {wanted} with {what}", value=nodes, resources=each
        )


def _shorten(situation: Situation) -> Iterator[Remedy]:
    starts = [reserver.start for reserver in situation.reservers if reserver.start is not None]
    if situation.reason is Reason.ROOM_RESERVED and starts:
        gap = (min(starts) - situation.now) * (1 - _TIME_TO_ACT)
        # Round to a unit that the message can show exactly.
        unit = next((unit for unit in (3600, 60) if gap >= 10 * unit), 1)
        if (seconds := int(gap // unit) * unit) > 0:
            message = (
                f"submit it again with a timeLimit of {duration_text(seconds)} or less, "
                "so that it ends before the kept room is needed"
            )
            yield Remedy(Action.SET_TIME_LIMIT, message, value=seconds)


def _raise_priority(situation: Situation, ahead: Ahead) -> Iterator[Remedy]:
    if not situation.takes_turns:
        return
    job, leaf = situation.job, situation.leaf
    rivals = [] if ahead.top_priority is None else [ahead.top_priority]
    if situation.reason is not Reason.ROOM_RESERVED:
        rivals += leaf.evictable
    limits = [queue.spec.max_priority for queue in leaf.lineage if queue.spec.max_priority is not None]
    if rivals and job.priority < (priority := max(rivals) + 1) <= min(limits, default=MAX_PRIORITY):
        message = f"put it first in its queue with `dispatcher set-priority {job.id} {priority}`"
        yield Remedy(Action.SET_PRIORITY, message, value=priority)


def _allow_cluster(situation: Situation) -> Iterator[Remedy]:
    anywhere = replace(situation.gang, clusters=())
    left_out = [fit.cluster for fit in situation.cluster_fits if fit.verdict is Verdict.NOT_ALLOWED]
    for option in situation.state.checker.feasibility(anywhere, situation.leaf, (), left_out).options:
        for cluster in option.clusters:
            if isinstance(option.minimum.place_now(cluster), Placement):
                message = f"submit it again with {cluster.name} among its clusters"
                yield Remedy(Action.ALLOW_CLUSTER, message, cluster=cluster.name)
                return


def _fewer_pods(situation: Situation) -> Iterator[Remedy]:
    gang = situation.gang
    if len(gang.sets) > 1 or gang.min_pods == 1:
        return
    [pods] = gang.sets
    most = max((_pods_now(situation, pods, fit) for fit in situation.cluster_fits), default=0)
    for name, left in situation.leaf.capability_left().items():
        most = min(most, left // pods.shape.requests[name]) if name in pods.shape.requests else most
    if 0 < most < gang.min_pods:
        yield Remedy(Action.FEWER_PODS, f"submit it again with {counted(most, 'pod')}", value=most)


def _pods_now(situation: Situation, pods: GangSet, fit: ClusterFit) -> int:
    cluster = fit.cluster
    if not cluster.usable or cluster.objection(situation.gang) or not len(cluster.table):
        return 0
    return pods_held(situation.gang, pods, cluster.table, situation.room_for_it(cluster))
