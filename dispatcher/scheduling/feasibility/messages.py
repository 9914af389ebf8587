"""Says in words why a gang cannot start anywhere."""

from __future__ import annotations

from dispatcher.model.nodes import NodeId
from dispatcher.model.resources import format_amounts
from dispatcher.model.specs import Gang
from dispatcher.model.wording import on_flavor_text, rules_text
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.feasibility.pool_messages import at_most_text
from dispatcher.scheduling.placement.topology import SetTopology
from dispatcher.scheduling.quota.charges import JOBS, by_flavor, describe_charge, format_charge
from dispatcher.scheduling.quota.queue import Queue

_MOST_CLUSTERS_NAMED = 5


def over_capability(minimum: Minimum, leaf: Queue) -> str:
    """Returns a message that names a capability which the minimum exceeds, or an empty string."""
    for queue in leaf.lineage:
        for key, most in queue.capability.items():
            if (asked := minimum.charges[key]) > most:
                scope, name = ("perUser ", queue.spec.parent) if queue.owner else ("", queue.name)
                if key == JOBS:
                    return f"the {scope}maxRunning of queue {name} is {most}"
                needs, limit = describe_charge(key, asked), format_charge(key, most)
                limit += " of that flavor" if by_flavor({key: 1}) else ""
                return f"it needs {needs}, and the {scope}capability of queue {name} is {limit}"
    return ""


def gave_up_text(clusters: list[str]) -> str:
    where = ", ".join(clusters[:_MOST_CLUSTERS_NAMED]) + (
        " and more" if clusters[_MOST_CLUSTERS_NAMED:] else ""
    )
    return (
        f"it may fit on {where}, but the search for a way to place all its pods together gave up; "
        "fewer different pod sizes or domains, or more free room, would help"
    )


def only_on(clusters: list[ClusterInfo]) -> str:
    return f"it fits only where it cannot go: {_few([f'{c.name} {_why_unusable(c)}' for c in clusters])}"


def only_on_barred(nodes: frozenset[NodeId]) -> str:
    refusals = [f"node {node} of {cluster} has refused it for now" for cluster, node in sorted(nodes)]
    return f"it fits only where it cannot go: {_few(refusals)}"


def only_on_closed(clusters: list[ClusterInfo]) -> str:
    closed = [
        f"node {node} of {cluster.name} is {'silent' if node in cluster.table.silent else 'cordoned'}"
        for cluster in clusters
        for node in sorted(cluster.table.closed)
    ]
    return f"it fits only with nodes that take no jobs: {_few(closed)}"


def _why_unusable(cluster: ClusterInfo) -> str:
    return (
        "has refused it for now"
        if cluster.usable
        else "is cordoned"
        if cluster.connected
        else "is not connected"
    )


def why_it_fits_nowhere(variants: dict[str, Gang], clusters: list[ClusterInfo]) -> str:
    causes = [
        f"{cluster.name} {_closest_shortfall(variants, cluster)}{at_most_text(cluster)}"
        for cluster in clusters[: _MOST_CLUSTERS_NAMED + 1]
    ]
    return f"it would fit on no cluster, even an idle one: {_few(causes)}"


def _closest_shortfall(variants: dict[str, Gang], cluster: ClusterInfo) -> str:
    """Describes the flavor on which the cluster could hold the most of the gang's pods."""
    (table, capacity), first = cluster.at_most, next(iter(variants.values()))
    present = {flavor: gang for flavor, gang in variants.items() if flavor in table.flavors}
    if not present:
        return (
            _shortfall(first, cluster)
            if cluster.objection(first)
            else f"has no node of flavor {' or '.join(variants)}"
        )

    def pods_held(flavor: str) -> int:
        return sum(
            min(pods.count, table.view(pods.shape).fit_count(capacity).sum()) for pods in present[flavor].sets
        )

    flavor = max(present, key=pods_held)
    aside = on_flavor_text(flavor)
    if sum(bool(pods_held(name)) for name in present) > 1 and first.min_pods > 1:
        aside += ", and a gang gets only one flavor"
    return _shortfall(present[flavor], cluster) + ("" if cluster.objection(first) else aside)


def _shortfall(gang: Gang, cluster: ClusterInfo) -> str:
    if gang.backend and cluster.record.backend not in (None, gang.backend):
        return f"is a {cluster.record.backend} cluster, and the job can run only on a {gang.backend} one"
    if cluster.objection(gang):
        return f"lacks {', '.join(sorted(cluster.record.unmet(gang.needs)))}"
    table, capacity = cluster.at_most
    for pods, count in zip(gang.sets, gang.minimum, strict=True):
        view = table.view(pods.shape)
        held = int(view.fit_count(capacity).sum())
        if held < count:
            if not table.masks(pods.shape.node_filter)[0].any():
                return f"has no node that the {rules_text(pods.shape.filter)} of set {pods.name} allow"
            return f"could hold {held} of {count} {pods.name} pods ({format_amounts(pods.shape.requests)})"
        if count and pods.domains_text:
            held = SetTopology(table, pods, "").held(view.fit_count(capacity))
            if held < count:
                return f"could hold {held} of {count} {pods.name} pods{pods.domains_text}"
    return f"cannot hold all its pods {f'in one {gang.same_domain}' if gang.same_domain else 'together'}"


def _few(parts: list[str]) -> str:
    return "; ".join(parts[:_MOST_CLUSTERS_NAMED]) + (
        "; and more" if len(parts) > _MOST_CLUSTERS_NAMED else ""
    )
