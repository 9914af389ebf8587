"""Records an admission in the audit, with why each cluster was or was not chosen."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.decisions import DecisionKind, Verdict, Victim
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.wording import counted
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.placement.backtracking import NoFit
from dispatcher.scheduling.placement.flavor_filter import excluded_nodes, without_nodes
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.plans import Choice, Plan
from dispatcher.scheduling.quota.charges import totals
from dispatcher.scheduling.quota.messages import share_sentence
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.pool_events import awaited_text
from dispatcher.scheduling.structures.work_budget import budgeted


def record_admission(
    state: EngineState, job: Job, attempt: Attempt, choice: Choice, victims: tuple[Victim, ...]
) -> None:
    plan, cluster, queue, pods = choice.plan, choice.plan.cluster, state.tree[job.queue], attempt.pods
    # The decision's figures are the queue's totals, so a person's or a flavor's share goes in the message.
    leaf = state.tree.leaf_of(job)
    share = share_sentence(leaf, attempt.flavor, "was") if leaf.owner or attempt.flavor else ""
    verdicts = _verdicts(state, job, choice)
    state.audit(
        DecisionKind.ADMIT,
        job,
        actor=job.user,
        attempt=attempt.id,
        cluster=cluster.name,
        reason="Preempts" if victims else "Provisions" if plan.with_new_nodes else "Fits",
        message=f"{len(pods)} of {sum(job.terms.gang.whole)} pods on {cluster.name}"
        + (f", flavor {attempt.flavor}" if attempt.flavor else "")
        + (f", in room borrowed from job {' and job '.join(plan.lenders)}" if plan.lenders else "")
        + (f", taking room from {counted(len(victims), 'other job')}" if victims else "")
        + (f", asking for {awaited_text(attempt)}" if plan.with_new_nodes else "")
        + (f"; {share}" if share else ""),
        requests=plan.minimum.requests,
        deserved=totals(queue.deserved),
        allocated=totals(queue.allocated),
        nodes=Counter(pod.node for pod in pods),
        candidates=tuple([other.as_candidate(verdict, job.priority) for other, verdict in verdicts.items()]),
        victims=victims,
        flavor=attempt.flavor,
    )


def _verdicts(state: EngineState, job: Job, choice: Choice) -> dict[ClusterInfo, Verdict]:
    """Returns, for the audit, why each cluster was or was not chosen."""
    is_simple = len(job.terms.gang.sets) == 1 and not choice.plan.minimum.is_mixed
    return (_judge if is_simple else budgeted()(_judge))(state, job, choice)


def _judge(state: EngineState, job: Job, choice: Choice) -> dict[ClusterInfo, Verdict]:
    chosen, possible = choice.plan, set(choice.possible)
    verdicts = dict.fromkeys(state.clusters.values(), Verdict.PACKS_NO_BETTER)
    would_fit, might_ever = (
        _clusters_that_fit(state, job, chosen, possible) if len(possible) < len(verdicts) else (set(), set())
    )
    on_other_flavors = _on_other_flavors(state, job, chosen) if state.settings.flavors else {}
    best_preference, best_cost = chosen.cluster.preference(job)
    for cluster in verdicts:
        if cluster not in possible:
            lacking = Verdict.NO_ROOM if cluster in might_ever else _why_never(state, cluster, chosen)
            verdicts[cluster] = _objection(job, cluster) or (
                Verdict.ROOM_RESERVED if cluster in would_fit else on_other_flavors.get(cluster, lacking)
            )
        elif cluster in choice.with_costlier_victims:
            verdicts[cluster] = Verdict.COSTLIER_VICTIMS
        elif job.terms.gang.prefer_clusters and cluster.preference(job)[0] > best_preference:
            verdicts[cluster] = Verdict.LESS_PREFERRED
        elif cluster.record.spec.cost > best_cost:
            verdicts[cluster] = Verdict.COSTLIER
    verdicts[chosen.cluster] = Verdict.CHOSEN
    return verdicts


def _on_other_flavors(state: EngineState, job: Job, chosen: Plan) -> dict[ClusterInfo, Verdict]:
    """Returns a verdict for each cluster that could hold the job on a flavor that it did not get."""
    group, fit_counts, order = state.pending.group_of(job), state.fit_counts, job.terms.gang.flavors
    verdicts: dict[ClusterInfo, Verdict] = {}
    for option in group.feasibility.options:
        minimum = option.minimum
        if minimum.flavor == chosen.minimum.flavor:
            continue
        if group.queue.capability_gaps(minimum.charges):
            with_room = Verdict.FITS
        elif order and order.index(minimum.flavor) > order.index(chosen.minimum.flavor):
            with_room = Verdict.LESS_PREFERRED
        else:
            with_room = Verdict.ROOM_RESERVED
        verdicts = dict.fromkeys((*option.clusters, *option.pools), Verdict.NO_ROOM) | verdicts
        for cluster in fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.now) & option.where):
            if minimum.is_plain or isinstance(minimum.place_now(cluster), Placement):
                verdicts[cluster] = with_room
    return verdicts


def _why_never(state: EngineState, cluster: ClusterInfo, chosen: Plan) -> Verdict:
    """A cluster may fall short only for nodes that are cordoned or silent, or that the job keeps off."""
    minimum, table = chosen.minimum, cluster.table
    if minimum.fits_with_new_nodes(cluster):
        return Verdict.NO_ROOM
    if any(name == cluster.name for name, _ in excluded_nodes(minimum.gang)):
        anywhere = state.checker.minimum(
            without_nodes(minimum.gang, frozenset()), minimum.counts, minimum.flavor
        )
        if anywhere.no_fit_when_empty(cluster) is None:
            return Verdict.UNSUITABLE
    if table.closed and minimum.placer(cluster).fits(table.capacity_if_open()):
        return Verdict.CORDONED if table.cordons else Verdict.DISCONNECTED
    return Verdict.NEVER_FITS


def _objection(job: Job, cluster: ClusterInfo) -> Verdict | None:
    if objection := cluster.objection(job.terms.gang):
        return objection
    if not cluster.usable:
        return Verdict.CORDONED if cluster.connected else Verdict.DISCONNECTED
    return Verdict.UNSUITABLE if cluster.name in job.avoid else None


def _clusters_that_fit(
    state: EngineState, job: Job, chosen: Plan, possible: set[ClusterInfo]
) -> tuple[set[ClusterInfo], set[ClusterInfo]]:
    """Returns the clusters where it would fit now but for reservations, and where it might when idle."""
    fit_counts, minimum = state.fit_counts, chosen.minimum
    ever = set(fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.when_empty)))
    now = (
        set(fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.now)))
        if chosen.in_free_room
        else set()
    )
    if minimum.is_plain:
        return now, ever
    ever = {
        cluster
        for cluster in ever - possible
        if not _objection(job, cluster) and minimum.no_fit_when_empty(cluster) is not NoFit.NO
    }
    return {cluster for cluster in now & ever if isinstance(minimum.place_now(cluster), Placement)}, ever
