"""Holds a gang's pods to the flavors that they may use, and keeps them off nodes that they avoid."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from dispatcher.model.flavors import NO_FLAVOR, lead_resource
from dispatcher.model.nodes import NodeFilter, NodeId
from dispatcher.model.specs import Gang, GangSet, Shape


@dataclass(frozen=True, slots=True)
class FlavorFilter(NodeFilter):
    """A node filter that `NodeTable` also tests against each node's flavor and name."""

    flavors: frozenset[str] = frozenset()
    # On nodes of these flavors, the pod has the flavor's tolerations.
    tolerated: frozenset[str] = frozenset()
    excluded: frozenset[NodeId] = frozenset()


def on_flavors(
    gang: Gang, *, lead: Collection[str], others: Collection[str], tolerated: Collection[str]
) -> Gang:
    """Returns the gang with the pods that ask for its lead resource held to the `lead` flavors.

    Its other pods, such as a launcher, may also use the `others` and nodes with no flavor.
    """
    lead_sets = lead_set_names(gang)

    def held(pods: GangSet) -> GangSet:
        flavors, own = (
            frozenset(lead if pods.name in lead_sets else (*lead, *others, NO_FLAVOR)),
            pods.shape.filter,
        )
        node_filter = FlavorFilter(
            selector=own.selector,
            affinity=own.affinity,
            tolerations=own.tolerations,
            volumes=own.volumes,
            flavors=flavors,
            tolerated=flavors.intersection(tolerated),
        )
        return replace(pods, shape=replace(pods.shape, filter=node_filter))

    return replace(gang, sets=tuple(map(held, gang.sets)))


def excluded_nodes(gang: Gang) -> frozenset[NodeId]:
    node_filter = gang.sets[0].shape.filter
    return node_filter.excluded if isinstance(node_filter, FlavorFilter) else frozenset()


def without_nodes(gang: Gang, nodes: frozenset[NodeId]) -> Gang:
    """Returns the gang with all of its pods kept off those nodes, and no others."""
    if nodes == excluded_nodes(gang):
        return gang

    def held(pods: GangSet) -> GangSet:
        assert isinstance(pods.shape.filter, FlavorFilter)
        return replace(pods, shape=replace(pods.shape, filter=replace(pods.shape.filter, excluded=nodes)))

    # A gang is not held to a flavor only if the fleet defines none.
    if not isinstance(gang.sets[0].shape.filter, FlavorFilter):
        gang = on_flavors(gang, lead=[NO_FLAVOR], others=(), tolerated=())
    return replace(gang, sets=tuple(map(held, gang.sets)))


def on_any(shapes: Sequence[Shape]) -> Shape:
    """Returns a shape that may go wherever one of these may. They differ only in their flavors."""
    filters = [shape.filter for shape in shapes if isinstance(shape.filter, FlavorFilter)]
    if not filters:
        return shapes[0]
    flavors = frozenset(flavor for each in filters for flavor in each.flavors)
    tolerated = frozenset(flavor for each in filters for flavor in each.tolerated)
    return replace(shapes[0], filter=replace(filters[0], flavors=flavors, tolerated=tolerated))


def lead_set_names(gang: Gang) -> list[str]:
    """Returns the sets that ask for the gang's lead resource or, if none does, all sets."""
    lead = lead_resource(gang.requests(gang.whole))
    return [pods.name for pods in gang.sets if lead in pods.shape.requests] or [
        pods.name for pods in gang.sets
    ]
