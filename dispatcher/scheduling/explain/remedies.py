"""Suggests what might let a waiting job start. `remedy_checks.py` finds out whether it would."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from dispatcher.model.decisions import Verdict
from dispatcher.model.explanations import Action, Remedy
from dispatcher.model.flavors import NO_FLAVOR
from dispatcher.model.limits import MAX_PRIORITY
from dispatcher.model.resources import Resources, format_amounts
from dispatcher.model.specs import Backend
from dispatcher.model.states import TAKES_NO_TURN, Reason
from dispatcher.model.wording import amounts_text, counted, duration_text
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.cache.deadlines import job_deadline
from dispatcher.scheduling.explain.job_names import listed
from dispatcher.scheduling.explain.jobs_ahead import Ahead
from dispatcher.scheduling.explain.shortfalls import pods_held
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.quota.charges import JOBS, by_flavor, charges_for, totals
from dispatcher.scheduling.quota.queue import Queue

MOST_JOBS_LISTED = 1_000
_MOST_CLUSTERS = 2  # the most clusters that it suggests to uncordon or connect
_HOPELESS = (Verdict.NEVER_FITS, Verdict.NOT_ALLOWED, Verdict.UNSUITABLE)
_IN_FREE_ROOM = (Action.END_JOBS, Action.ALLOW_CLUSTER, Action.ALLOW_FLAVOR, Action.FEWER_PODS)
_TIME_TO_ACT = 0.1  # the fraction of a backfill window that is left for submitting the job again


def remedies(situation: Situation, ahead: Ahead, in_the_way: list[Allocation]) -> list[Remedy]:
    """Returns the remedies: first those that remove the job's wait reason, then the workarounds."""
    return [
        replace(remedy, may_evict=_might_evict(situation, remedy))
        for remedy in _remedies(situation, ahead, in_the_way)
    ]


def _might_evict(situation: Situation, remedy: Remedy) -> bool:
    """Whether the job might preempt once the remedy is applied. Only a check on a copy can tell for sure."""
    state, leaf = situation.state, situation.leaf
    priority = remedy.value if remedy.action == Action.SET_PRIORITY else situation.job.priority
    outranks = any(other < priority for other in leaf.evictable)
    if remedy.action == Action.SET_PRIORITY:
        return outranks and situation.reason is not Reason.ROOM_RESERVED
    if situation.claim or situation.reason is Reason.ROOM_RESERVED or remedy.action in _IN_FREE_ROOM:
        return False
    if not outranks and not any(other.evictable for other in state.tree.root.leaves() if other is not leaf):
        return False
    if remedy.action in (Action.UNCORDON, Action.CONNECT, Action.ADD_NODES):
        return bool(remedy.cluster and state.clusters[remedy.cluster].preemptable)
    if remedy.flavor and situation.capped_with_room:
        return False
    raises = remedy.action in (Action.RAISE_CAPABILITY, Action.RAISE_MAX_RUNNING)
    return not any(
        fit.verdict is Verdict.FITS and fit.minimum and (raises or not situation.is_capped(fit.minimum))
        for fit in situation.cluster_fits
    )


def _remedies(situation: Situation, ahead: Ahead, in_the_way: list[Allocation]) -> list[Remedy]:
    job = situation.job
    if situation.reason is Reason.HELD:
        return [Remedy(Action.RELEASE, f"release it with `dispatcher release {job.id}`")]
    if situation.reason in TAKES_NO_TURN:
        return []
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
        *_allow_flavor(situation),
        *_fewer_pods(situation),
    ]


def _wait(situation: Situation) -> Iterator[Remedy]:
    job, claim = situation.job, situation.claim
    if claim and claim.awaits_nodes:
        until, what = _nodes_expected_at(claim), "for its nodes to come"
        if until < situation.now:
            return
    elif claim:
        allocations = {*claim.cluster.allocations.values(), *situation.victims}
        planned = {pod.node for pod in claim.attempt.pods}
        ends = [
            pod.stop_at + allocation.attempt.terms.grace
            for allocation in allocations
            if allocation.booking and not allocation.booking.all_stay
            for pod in allocation.booking.pods
            if pod.stop_at is not None
            and (pod.node in planned or allocation.attempt.id in claim.attempt.awaits)
        ]
        until, what = max(ends, default=situation.now), "for the grace of those pods to end"
    elif situation.reason is Reason.ROOM_RESERVED and situation.may_borrow_from is not None:
        until, what = situation.may_borrow_from, "until it may borrow the room, at the risk of being evicted"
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


def _nodes_expected_at(claim: Allocation) -> float:
    pools = claim.cluster.pools
    assert pools
    return claim.attempt.admitted_at + max(pools.by_name[n].spec.provision_time for n in pools.awaited[claim])


def _raise_capability(situation: Situation) -> Iterator[Remedy]:
    minimum, nearest = situation.capped_with_room, situation.nearest
    if minimum is None:
        if situation.reason not in (Reason.QUEUE_AT_CAPABILITY, Reason.NEVER_FITS):
            return
        minimum = (nearest and nearest.minimum) or situation.least_on(
            next(iter(situation.gang.flavors), NO_FLAVOR)
        )
    charges = minimum.charges
    for queue, gaps in situation.leaf.capability_gaps(charges).items():
        if situation.reason is not Reason.NEVER_FITS or any(charges[k] > queue.capability[k] for k in gaps):
            yield from _raise_settings(queue, {key: queue.booked[key] + charges[key] for key in gaps})


def _raise_settings(queue: Queue, raised: dict[str, int]) -> Iterator[Remedy]:
    """Yields a remedy for each setting of a fleet file that those capabilities of the queue come from."""
    per_user = bool(queue.owner)
    name, prefix = (queue.spec.parent, "perUser.") if per_user else (queue.name, "")
    for flavor, amounts in {NO_FLAVOR: totals(raised), **by_flavor(raised)}.items():
        if amounts:
            setting = prefix + (f"flavors.{flavor}.capability" if flavor else "capability")
            message = f"have an admin raise the {setting} of queue {name} to {format_amounts(amounts)}"
            yield Remedy(
                Action.RAISE_CAPABILITY,
                message,
                queue=name,
                resources=amounts,
                flavor=flavor,
                per_user=per_user,
            )
    if JOBS in raised:
        message = f"have an admin raise the {prefix}maxRunning of queue {name} to {raised[JOBS]}"
        yield Remedy(Action.RAISE_MAX_RUNNING, message, value=raised[JOBS], queue=name, per_user=per_user)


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
        if fit.verdict is Verdict.CORDONED and not fit.cluster.record.cordoned:
            message = f"have an admin uncordon nodes of {name}, which `dispatcher nodes {name}` lists"
            yield Remedy(Action.UNCORDON_NODES, message, cluster=name)
        elif fit.verdict is Verdict.CORDONED:
            yield Remedy(Action.UNCORDON, f"have an admin run `dispatcher uncordon {name}`", cluster=name)
        elif not fit.cluster.record.machines:
            yield Remedy(Action.CONNECT, f"have the agent of cluster {name} connect", cluster=name)
        if silent := sorted(fit.cluster.table.silent):
            agents = "the agent of node" if len(silent) == 1 else "the agents of nodes"
            yield Remedy(Action.CONNECT, f"have {agents} {listed(silent)} of {name} connect", cluster=name)


def _add_nodes(situation: Situation) -> Iterator[Remedy]:
    gang = situation.gang
    could_hold_it = any(
        f.verdict not in _HOPELESS and (len(f.cluster.table) or f.cluster.pools)
        for f in situation.cluster_fits
    )
    if situation.options or situation.job.avoid or situation.avoidance.barred or could_hold_it:
        return
    only_in = {flavor.name: flavor.clusters for flavor in situation.state.settings.flavors if flavor.clusters}
    small = [
        f
        for f in situation.cluster_fits
        if f.verdict is Verdict.NEVER_FITS
        and f.cluster.usable
        and _takes_more_nodes(f.cluster)
        and (f.flavor not in only_in or f.cluster.name in only_in[f.flavor])
    ]
    fit = max(small, key=lambda fit: fit.part_held, default=None)
    flavor = next(iter(gang.flavors), NO_FLAVOR)
    if fit and (gang.flavors or fit.part_held):
        flavor, gang = fit.flavor, situation.by_flavor[fit.flavor]
    sets = [(pods, count) for pods, count in zip(gang.sets, gang.minimum, strict=True) if count]
    nodes = gang.min_pods
    if fit and len(sets) == 1 and not gang.same_domain and not sets[0][0].domains_text:
        nodes -= pods_held(gang, sets[0][0], *fit.cluster.at_most)
    names = {name for pods, _ in sets for name in pods.shape.requests}
    each = Resources({name: max(pods.shape.requests[name] for pods, _ in sets) for name in names})
    what = counted(nodes, "more node" if fit else "node")
    what += f" of flavor {flavor}" if flavor else ""
    what += f" that it may use, of at least {amounts_text(each)}"
    what += f", in one {gang.same_domain}" if gang.same_domain else ""
    what += "".join(
        f", for the {pods.name} pods{pods.domains_text}" for pods, _ in sets[:3] if pods.domains_text
    )
    if fit:
        name = fit.cluster.name
        message = f"have an admin give cluster {name} {what}{_how_to_add(fit.cluster)}"
        yield Remedy(Action.ADD_NODES, message, value=nodes, cluster=name, resources=each, flavor=flavor)
    else:
        wanted = f"{gang.backend} cluster" if gang.backend else "cluster"
        wanted += f" named {' or '.join(gang.clusters)}" if gang.clusters else ""
        wanted += f" that offers {', '.join(sorted(gang.needs))}," if gang.needs else ""
        message = f"have an admin connect a {wanted} with {what}"
        if gang.backend is Backend.LOCAL and nodes > 1:
            message += ", by running `dispatcher-agent` with one --cluster and its own --node on each machine"
        yield Remedy(Action.ADD_NODES, message, value=nodes, resources=each, flavor=flavor)


def _takes_more_nodes(cluster: ClusterInfo) -> bool:
    """A local agent without `--node` serves one machine, which has several nodes only in a fleet file."""
    return (
        cluster.record.backend is not Backend.LOCAL or bool(cluster.record.machines) or len(cluster.table) > 1
    )


def _how_to_add(cluster: ClusterInfo) -> str:
    if cluster.growing_pools:
        return ", for example by raising the max of a pool"
    if cluster.record.machines:
        return f", by running `dispatcher-agent --cluster {cluster.name} --node NAME --local` on each"
    return ", in its agent's fleet file" if cluster.record.backend is Backend.LOCAL else ""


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
        among = f"among the jobs of {job.user}" if leaf.owner else "in its queue"
        message = f"put it first {among} with `dispatcher set-priority {job.id} {priority}`"
        yield Remedy(Action.SET_PRIORITY, message, value=priority)


def _allow_cluster(situation: Situation) -> Iterator[Remedy]:
    anywhere = replace(situation.gang, clusters=())
    left_out = [fit.cluster for fit in situation.cluster_fits if fit.verdict is Verdict.NOT_ALLOWED]
    for option in situation.state.checker.feasibility(anywhere, situation.leaf, (), left_out).options:
        for cluster in option.clusters:
            if not situation.is_capped(option.minimum) and isinstance(
                option.minimum.place_now(cluster), Placement
            ):
                message = f"submit it again with {cluster.name} among its clusters"
                yield Remedy(Action.ALLOW_CLUSTER, message, cluster=cluster.name)
                return


def _allow_flavor(situation: Situation) -> Iterator[Remedy]:
    """Naming a flavor also gives a job its tolerations, so this can help one that names none."""
    state, gang = situation.state, situation.gang
    usable = gang.flavors or situation.flavors
    if not (others := tuple(flavor.name for flavor in state.settings.flavors if flavor.name not in usable)):
        return
    elsewhere = replace(gang, flavors=others)
    for option in state.checker.feasibility(elsewhere, situation.leaf, (), state.clusters.values()).options:
        minimum = option.minimum
        if not situation.is_capped(minimum) and any(
            isinstance(minimum.place_now(cluster), Placement) for cluster in option.clusters
        ):
            message = f"submit it again with {minimum.flavor} among its flavors"
            yield Remedy(Action.ALLOW_FLAVOR, message, flavor=minimum.flavor)
            return


def _fewer_pods(situation: Situation) -> Iterator[Remedy]:
    gang = situation.gang
    if len(gang.sets) > 1 or gang.min_pods == 1:
        return
    most = max(_pods_now(situation, flavor) for flavor in situation.by_flavor)
    if 0 < most < gang.min_pods:
        yield Remedy(Action.FEWER_PODS, f"submit it again with {counted(most, 'pod')}", value=most)


def _pods_now(situation: Situation, flavor: str) -> int:
    """Returns how many pods of the gang's only set could start now on that flavor."""
    minimum, left = situation.least_on(flavor), situation.leaf.capability_left()
    if left.get(JOBS, 1) < 1:
        return 0
    [pods] = minimum.gang.sets
    on_nodes = (
        pods_held(minimum.gang, pods, cluster.table, situation.in_way.room_left(cluster, minimum))
        for cluster in situation.state.clusters.values()
        if cluster.usable and not cluster.objection(situation.gang) and len(cluster.table)
    )
    each = charges_for(pods.shape.requests, flavor)
    return min([max(on_nodes, default=0), *(left[key] // each[key] for key in each if key in left)])
