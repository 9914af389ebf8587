"""Ranks the nodes that fit a pod. The one with least to spare is best, unless GPUs would be stranded."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from dispatcher.model.resources import CPU, MEMORY
from dispatcher.scheduling.placement.node_table import ShapeView
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

# These give the worth of spare room, in tenths of a CPU. A device outweighs a large node's CPUs, so work that
# needs no device goes elsewhere first. The scale is fixed, so that clusters can be compared.
_WORTH = {CPU: 1 / 100, MEMORY: 1 / (400 * 2**20)}
_DEVICE_WORTH = 10_000
_STRANDED_DEVICE = 16 * _DEVICE_WORTH
_DISCOURAGED = 2**28
_MOST_WASTE = 2**30

_MOST_DEVICES = 64  # An extended resource of which a node has more than this is a quota, not a scarce device.
# A device is stranded if less than this fraction of its share of the node's CPU or memory is free.
_STARVED_BELOW = 1 / 4
_ROUNDING = 1e-9
_WHOLE_ABOVE = 0.9  # A node with this fraction free counts as whole, which allows for the system's own pods.

_POSITION_BITS, _GROUP_BITS = 20, 12
TIE_BITS = _POSITION_BITS + _GROUP_BITS  # A rank holds the waste, followed by this many bits that break ties.


class _Device:
    """One scarce extended resource, such as GPUs, which is of no use without CPU and memory beside it."""

    def __init__(self, allocatable: Ints, row: int, has_it: Mask, feeding: list[int]) -> None:
        self._row = row
        self._feeding = feeding
        self.has_it = has_it
        # For CPU and for memory, this is how many devices one unit of it supports on each node.
        self._feeds = allocatable[row] / _STARVED_BELOW / np.maximum(allocatable[feeding], 1)
        self._unlisted = np.where(allocatable[feeding] > 0, 0, _MOST_DEVICES) + _ROUNDING

    def waste(self, view: ShapeView, before: Ints, after: Ints, nodes: Ints) -> Floats:
        """Returns each node's penalty for devices that the pods would strand, now or once others leave."""
        feeds, unlisted = self._feeds.take(nodes, axis=1), self._unlisted.take(nodes, axis=1)

        def unfed(room: Ints) -> Floats:
            fed: Floats = np.floor((room.take(self._feeding, axis=0) * feeds + unlisted).min(axis=0))
            unfed: Floats = np.maximum(room[self._row] - fed, 0)
            return unfed

        waste = unfed(after)
        if np.count_nonzero(waste):
            waste = _STRANDED_DEVICE * np.maximum(waste - unfed(before), 0)
        if not view.vector[self._row]:
            waste += _DEVICE_WORTH
        waste *= self.has_it.take(nodes)
        return waste


class NodeScorer:
    """Scores nodes by how much room and how many devices a placement on them would waste."""

    def __init__(self, resources: Sequence[str], allocatable: Ints, label_groups: Ints | None = None) -> None:
        extended = np.array(["/" in name for name in resources], np.bool_)
        is_device = extended[:, None] & (allocatable <= _MOST_DEVICES) & (allocatable > 0)
        plain = np.array([_WORTH.get(name, 0.0) for name in resources])
        self._worth = np.where(is_device, _DEVICE_WORTH, plain[:, None])
        feeding = np.flatnonzero(plain).tolist()
        self.devices = {
            resources[row]: _Device(allocatable, row, is_device[row], feeding)
            for row in np.flatnonzero(is_device.any(axis=1)).tolist()
            if feeding
        }
        self._whole = self.worth(allocatable) * _WHOLE_ABOVE
        self.size = float(self.worth(allocatable).sum())
        self._label_groups = (
            label_groups if label_groups is not None and label_groups.max(initial=0) > 1 else None
        )

    def worth(self, room: Ints) -> Floats:
        """Returns the worth of each node's room as a single number."""
        worth: Floats = (self._worth * room).sum(axis=0)
        return worth

    def waste(self, before: Ints, view: ShapeView, nodes: Ints, pods: Ints, *, filled: bool = True) -> Ints:
        """Returns the waste of putting `pods` on each of `nodes`, whose room is `before`. Lower is better.

        Waste is the worth of the room left over, plus penalties for breaking into a whole node, for a
        PreferNoSchedule taint and for stranded devices. Unless `filled`, the room is taken as it was before.
        """
        worth = self._worth.take(nodes, axis=1)
        after = before - view.vector[:, None] * pods
        spare = (worth * before).sum(axis=0)
        left = (worth * after).sum(axis=0) if filled else spare
        waste = left + spare * (spare >= self._whole.take(nodes))
        if view.discouraged is not None:
            waste += _DISCOURAGED * view.discouraged[nodes]
        for device in self.devices.values():
            waste += device.waste(view, before, after, nodes)
        return _bounded(waste)

    def ranks(self, room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        """Returns a distinct number for each of `nodes`, lowest for the best.

        The fullest node comes first, even if an emptier one would take more pods. Among equals, the node in
        the fullest pool wins, which leaves other racks whole for gangs.
        """
        return self._ranked(
            self.waste(room.take(nodes, axis=1), view, nodes, pods, filled=False), room, nodes
        )

    def least_ranks(self, room: Ints, wanted: Container[str]) -> Ints:
        """Returns every node's rank for a pod that wants those devices, less penalties that vary by pod."""
        waste = self.worth(room)
        waste += waste * (waste >= self._whole)
        for name, device in self.devices.items():
            if name not in wanted:
                waste += _DEVICE_WORTH * device.has_it
        return self._ranked(_bounded(waste), room, np.arange(len(waste)))

    def _ranked(self, waste: Ints, room: Ints, nodes: Ints) -> Ints:
        ranks = waste << _GROUP_BITS
        if self._label_groups is not None:
            pool_rank = np.bincount(self._label_groups, self.worth(room)).argsort(kind="stable").argsort()
            ranks += np.minimum(pool_rank, 2**_GROUP_BITS - 1)[self._label_groups[nodes]]
        return distinct(ranks, nodes)


def distinct(ranks: Ints, nodes: Ints) -> Ints:
    """Breaks ties by position, so that no choice depends on how NumPy orders equal values."""
    return (ranks << _POSITION_BITS) + nodes


def _bounded(waste: Floats) -> Ints:
    bounded: Ints = np.minimum(waste, _MOST_WASTE).astype(np.int64)
    return bounded
