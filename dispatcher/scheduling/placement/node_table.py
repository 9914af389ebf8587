"""One cluster's nodes as int64 arrays, laid out resources x nodes so that a scan is a few long rows."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import count
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dispatcher.model.flavors import Flavor, flavor_of, is_accelerator
from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.node_records import Cordon, less_cordons
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING, Amounts
from dispatcher.model.specs import Shape
from dispatcher.model.states import AttemptState, PodState
from dispatcher.scheduling.placement.booking import Booking
from dispatcher.scheduling.placement.label_groups import LabelGroups
from dispatcher.scheduling.placement.node_matching import NodeMatching
from dispatcher.scheduling.placement.shape_view import ShapeView, view_of
from dispatcher.scheduling.structures.arrays import Ints
from dispatcher.scheduling.structures.splice import Numbering, Splice

_MOST_CACHED = 2048  # the most shapes or labels that one table caches
_MOST_LABELS, _MOST_LEVELS = 64, 4  # how many labels are looked at for levels above one, and are kept
_SPARE_SPLICES = 64
# All tables share this counter, so that a rebuilt table never matches a cache entry of an old one.
_versions = count()


class NodeRoom(NamedTuple):
    """A copy of a cluster's nodes and their room, which any thread may read."""

    nodes: list[Node]
    resources: list[str]
    allocatable: Ints
    available: Ints
    quarantined: Sequence[int] = ()  # those nodes' positions


class NodeTable:
    """Tracks each node's room both now and later, so that a claim can book room that is being released.

    `now` is the capacity less the pods that are there. `later` is the capacity less the pods that stay or are
    claimed. A job that starts at once needs both, so `room` is the lesser. Only `room` is clipped at zero.
    """

    def __init__(
        self,
        nodes: Iterable[Node],
        cluster: str = "",
        flavors: Sequence[Flavor] = (),
        exclusive: Amounts = NOTHING,
        volume_place: Callable[[str], str] = lambda _: "",
    ) -> None:
        """Every node has the `exclusive` resources. `volume_place` says where a claim's volume is."""
        self.exclusive = exclusive
        # Ties are broken by position, so that must not depend on the order in which nodes were reported.
        self.nodes = sorted(nodes, key=_order)
        self.position = {node.name: position for position, node in enumerate(self.nodes)}
        self.cordons: dict[str, tuple[Cordon, ...]] = {}  # by node
        self.silent: frozenset[str] = frozenset()  # the nodes whose own agents are not connected
        self.flavors = [flavor_of(flavors, cluster, node) for node in self.nodes]  # each node's
        self._rules = cluster, flavors, volume_place
        self._matching = NodeMatching(self.nodes, self.position, cluster, self.flavors, flavors, volume_place)
        self.resources = sorted({name for node in self.nodes for name in node.allocatable}.union(exclusive))
        self.allocatable = self._matrix([node.allocatable for node in self.nodes])
        for name, amount in exclusive.items():
            self.allocatable[self.resources.index(name)] = amount
        used = self._matrix([node.used for node in self.nodes])
        self.capacity = np.maximum(self.allocatable - used, 0) * [node.usable for node in self.nodes]
        self.capacity = self.capacity.astype(np.int64)
        self.now = self.capacity.copy()
        self.later = self.capacity.copy()
        self.room = self.capacity.copy()
        self._domains: dict[str, Numbering] = {}
        self._splices = 0
        self._begin()

    def _begin(self) -> None:
        self.masks, self.of_flavor = self._matching.masks, self._matching.of_flavor
        self.table_version = next(_versions)
        self.capacity_version = self.table_version  # It changes with `capacity`.
        self.gain_version = self.table_version  # It changes when `room` grows on any node.
        self.version = self.table_version  # It changes with any booking or node.
        self._shapes: dict[Shape, ShapeView] = {}
        self._fit_counts: dict[ShapeView, int] = {}
        self._levels: dict[str, list[Ints]] = {}

    def __len__(self) -> int:
        return len(self.nodes)

    def update(self, node: Node) -> bool:
        """Applies a change of use or readiness in place.

        Returns false if the table must be rebuilt instead.
        """
        position = self.position.get(node.name)
        if position is None:
            return False
        old = self.nodes[position]
        if (old.allocatable, old.labels, old.taints) != (node.allocatable, node.labels, node.taints):
            return False
        self.nodes[position] = node
        change = self.capacity_of(self.offered(node)) - self.capacity[:, position]
        for array in (self.capacity, self.now, self.later):
            array[:, position] += change
        self._refresh_room(np.array([position]))
        self.capacity_version = self.version
        return True

    def splice_for(self, name: str, node: Node | None) -> Splice | None:
        """Says where the node would be put or, given None, taken out. None means that it takes a new table.

        That is so if the cluster would gain or lose a resource, and also once as many nodes have changed as
        it has twice over, which frees what was remembered of those that have gone.
        """
        known, amounts = self.position.get(name), node.allocatable if node else NOTHING
        lost = () if known is None else self.nodes[known].allocatable.keys() - amounts.keys()
        if (
            not set(amounts) <= set(self.resources)
            or any(np.count_nonzero(self.allocatable[self.resources.index(each)]) == 1 for each in lost)
            or self._splices > 2 * len(self) + _SPARE_SPLICES
        ):
            return None
        at = bisect_left(self.nodes, (len(name), name), key=_order)
        return Splice(at, removes=known is not None, adds=node is not None)

    def spliced(self, splice: Splice, node: Node | None) -> NodeTable:
        """Returns the table that replaces this one. Nothing may be booked on the node that it changes.

        It equals a new table with the same bookings, but no other node is looked at again.
        """
        added, other, (cluster, flavors, volume_place) = [node] if node else [], copy(self), self._rules
        other.nodes, other.position = splice.of_list(self.nodes, added), self.position.copy()
        if splice.removes:
            del other.position[self.nodes[splice.at].name]
        other.position.update(zip(map(attrgetter("name"), other.nodes[splice.at :]), count(splice.at)))
        own_flavor = [flavor_of(flavors, cluster, each) for each in added]
        other.flavors = splice.of_list(self.flavors, own_flavor)
        alone = NodeMatching(added, {n.name: 0 for n in added}, cluster, own_flavor, flavors, volume_place)
        other._matching = self._matching.spliced(splice, alone, other.nodes, other.position)
        allocatable = self._matrix([{**each.allocatable, **self.exclusive} for each in added])
        capacity = self.capacity_of(self.offered(node))[:, None] if node else allocatable
        other.allocatable = splice.of(self.allocatable, allocatable)
        other.capacity, other.now, other.later, other.room = (
            splice.of(array, capacity) for array in (self.capacity, self.now, self.later, self.room)
        )
        other._domains = {
            label: numbering.spliced(splice, [each.labels.get(label) for each in added], {})
            for label, numbering in self._domains.items()
        }
        other._label_groups = self._label_groups
        other._label_groups.splice(splice, self.nodes, other.nodes, other.position)
        vars(other).pop("per_accelerator", None)
        other._splices += 1
        other._begin()
        return other

    def offered(self, node: Node) -> Node:
        """Returns one of its nodes, less what is cordoned. A silent one is not usable."""
        if node.name in self.silent:
            node = replace(node, usable=False)
        return less_cordons(node, self.cordons[node.name]) if node.name in self.cordons else node

    def set_cordons(self, cordons: dict[str, tuple[Cordon, ...]]) -> None:
        before, self.cordons = self.cordons, cordons
        for name in (before.keys() | cordons.keys()) & self.position.keys():
            if before.get(name) != cordons.get(name):
                self.update(self.nodes[self.position[name]])

    def set_silent(self, silent: frozenset[str]) -> None:
        before, self.silent = self.silent, silent
        for name in (before ^ silent) & self.position.keys():
            self.update(self.nodes[self.position[name]])

    @property
    def closed(self) -> set[str]:
        """The nodes that are silent, or cordoned in whole or in part."""
        return (self.cordons.keys() | self.silent) & self.position.keys()

    def capacity_if_open(self) -> Ints:
        capacity: Ints = self.capacity.copy()
        for position in map(self.position.__getitem__, self.closed):
            capacity[:, position] = self.capacity_of(self.nodes[position])
        return capacity

    def capacity_if_heard(self, silent: Collection[str]) -> Ints:
        """Returns the capacity as it would be if those silent nodes were connected."""
        capacity: Ints = self.capacity.copy()
        for name in silent:
            node = less_cordons(self.nodes[self.position[name]], self.cordons.get(name, ()))
            capacity[:, self.position[name]] = self.capacity_of(node)
        return capacity

    def capacity_of(self, node: Node) -> Ints:
        free = self.vector({**node.allocatable, **self.exclusive}) - self.vector(node.used)
        capacity: Ints = np.maximum(free, 0) * node.usable
        return capacity

    def booking(self, attempt: Attempt, pods: list[Pod], *, stuck: bool = False) -> Booking:
        """Returns the booking for those pods. Pods on nodes that have vanished take no room."""
        return Booking(
            [pod for pod in pods if pod.state is not PodState.GONE and pod.node in self.position],
            self.position,
            {pod_set.name: self.view(pod_set.shape).vector for pod_set in attempt.terms.gang.sets},
            present=attempt.state is not AttemptState.CLAIMING,
            stuck=stuck,
        )

    def start(self, booking: Booking) -> None:
        """Starts a claim while no pod is releasing. `later` is then the lesser, so `room` stays as it is."""
        self.now[:, booking.span] -= booking.taken

    def rebook(self, old: Booking | None, new: Booking | None) -> None:
        if old:
            if old.present:
                self.now[:, old.span] += old.taken
            self.later[:, old.span] += old.kept
        if new:
            if new.present:
                self.now[:, new.span] -= new.taken
            self.later[:, new.span] -= new.kept
        if old:
            self._refresh_room(old.span)
        if new:
            self._refresh_room(new.span, may_gain=False)

    def view(self, shape: Shape) -> ShapeView:
        view = self._shapes.get(shape)
        if view is None:
            if len(self._shapes) >= _MOST_CACHED:
                self._shapes.clear()
                self._fit_counts.clear()
            view = self._shapes[shape] = view_of(shape, self.resources, *self.masks(shape.node_filter))
        return view

    @cached_property
    def per_accelerator(self) -> dict[str, dict[str, float]]:
        """For each accelerator, the most of each other resource that a node has for one unit of it."""
        parts = {}
        for row, accelerator in enumerate(self.resources):
            if is_accelerator(accelerator):
                nodes = self.allocatable[:, self.allocatable[row] > 0]
                most = (nodes / nodes[row]).max(axis=1, initial=0) * (1 + 1e-9)
                parts[accelerator] = {
                    name: part
                    for name, part in zip(self.resources, most.tolist(), strict=True)
                    if not is_accelerator(name)
                }
        return parts

    def fit_count_in_room(self, view: ShapeView) -> int:
        """Returns how many such pods fit in `room` in all. Gangs with the same shape share the count."""
        if view not in self._fit_counts:
            self._fit_counts[view] = int(view.fit_count(self.room).sum())
        return self._fit_counts[view]

    def domains(self, label: str) -> Ints:
        """Returns, for each node, a number that stands for its value of the label, or zero if it has none."""
        if label not in self._domains:
            if len(self._domains) >= _MOST_CACHED:
                self._domains.clear()
            self._domains[label] = Numbering(node.labels.get(label) for node in self.nodes)
        return self._domains[label].numbers

    def levels(self, label: str) -> list[Ints]:
        """Returns the label's domains, and then those of each level above it, narrowest first.

        A level above is any label that has fewer values, and never splits one of this label's domains.
        """
        if label not in self._levels:
            if len(self._levels) >= _MOST_CACHED:
                self._levels.clear()
            own = self.domains(label)
            inside = own.nonzero()[0]
            first = inside[np.unique(own[inside], return_index=True)[1]]  # a node of each domain
            above = {}
            for other in sorted(self.nodes[first[0]].labels)[:_MOST_LABELS] if len(first) else ():
                domains = self.domains(other)
                if (
                    1 < domains.max() < own.max()
                    and (domains[inside] == domains[first][own[inside] - 1]).all()
                ):
                    above[domains.tobytes()] = domains
            self._levels[label] = [own, *sorted(above.values(), key=lambda each: -each.max())[:_MOST_LEVELS]]
        return self._levels[label]

    def label_groups(self) -> Ints:
        return self._label_groups.numbering.numbers

    @cached_property
    def _label_groups(self) -> LabelGroups:
        return LabelGroups(self.nodes)

    def vector(self, amounts: Amounts) -> Ints:
        return np.array([amounts.get(name, 0) for name in self.resources], np.int64)

    def totals(self, matrix: Ints) -> dict[str, int]:
        return dict(zip(self.resources, matrix.sum(axis=1).tolist(), strict=True))

    def _matrix(self, columns: list[Mapping[str, int]]) -> Ints:
        rows = [[amounts.get(name, 0) for amounts in columns] for name in self.resources]
        return np.array(rows, np.int64).reshape(len(self.resources), len(columns))

    def _refresh_room(self, nodes: Ints | slice, *, may_gain: bool = True) -> None:
        room = np.maximum(np.minimum(self.now[:, nodes], self.later[:, nodes]), 0)
        self.version = next(_versions)
        self._fit_counts.clear()
        if may_gain and np.count_nonzero(room > self.room[:, nodes]):
            self.gain_version = self.version
        self.room[:, nodes] = room


def _order(node: Node) -> tuple[int, str]:
    return len(node.name), node.name
