"""Ranks the nodes that fit a pod. The one with least to spare is best, unless GPUs would be stranded."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add, mul

import numpy as np

from dispatcher.model.resources import CPU, MEMORY
from dispatcher.scheduling.placement.shape_view import ShapeView
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

# These give the worth of spare room, in tenths of a CPU. A device outweighs a large node's CPUs, so work that
# needs no device goes elsewhere first. The scale is fixed, so that clusters can be compared.
_WORTH = {CPU: 1 / 100, MEMORY: 1 / (400 * 2**20)}
_DEVICE_WORTH = 10_000
_STRANDED_DEVICE = 16 * _DEVICE_WORTH
_MOST_WASTE = 2**29

_MOST_DEVICES = 64  # An extended resource of which a node has more than this is a quota, not a scarce device.
# A device is stranded if less than this fraction of its share of the node's CPU or memory is free.
_STARVED_BELOW = 1 / 4
_ROUNDING = 1e-9
_WHOLE_ABOVE = 0.9  # A node with this fraction free counts as whole, which allows for the system's own pods.

_POSITION_BITS, _GROUP_BITS = 20, 12
TIE_BITS = _POSITION_BITS + _GROUP_BITS  # A rank holds the waste, followed by this many bits that break ties.
DISCOURAGED_RANK = 2**28 << TIE_BITS
NO_RANK = 2**63 - 1  # It stands for a node where the pod does not fit.


class _Device:
    """One scarce extended resource, such as GPUs, which is of no use without CPU and memory beside it."""

    def __init__(self, allocatable: Ints, row: int, has_it: Mask, feeding: list[int]) -> None:
        self.row = row
        self.has_it = has_it
        self._feeding = feeding
        # For CPU and for memory, this is how many devices one unit of it supports on each node.
        self._feeds = allocatable[row] / _STARVED_BELOW / np.maximum(allocatable[feeding], 1)
        self._unlisted = np.where(allocatable[feeding] > 0, 0, _MOST_DEVICES) + _ROUNDING

    def stranded(self, before: Ints, after: Ints, nodes: Ints) -> Floats:
        """Returns how many more devices are stranded on each node afterwards than before."""
        feeds, unlisted = self._feeds.take(nodes, axis=1), self._unlisted.take(nodes, axis=1)

        def unfed(room: Ints) -> Floats:
            fed: Floats = np.floor((room.take(self._feeding, axis=0) * feeds + unlisted).min(axis=0))
            unfed: Floats = np.maximum(room[self.row] - fed, 0)
            return unfed

        stranded = unfed(after)
        if np.count_nonzero(stranded):
            stranded = np.maximum(stranded - unfed(before), 0) * self.has_it.take(nodes)
        return stranded

    def are_fed(self, room: list[int], node: int) -> bool:
        """Whether none is stranded on a node that has that room."""
        return not room[self.row] or all(
            room[row] * self._feeds.item(index, node) + self._unlisted.item(index, node) >= room[self.row]
            for index, row in enumerate(self._feeding)
        )


class NodeScorer:
    """Scores nodes by how much room and how many devices a placement on them would waste.

    Waste is the worth of the room left over, plus penalties for breaking into a whole node, for a
    PreferNoSchedule taint, and for devices that the pods do not want or would strand. Lower is better.
    """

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
        self._positions = np.arange(allocatable.shape[1])
        self._for_unwanted: dict[tuple[str, ...], Ints] = {}

    def worth(self, room: Ints) -> Floats:
        """Returns the worth of each node's room as a single number."""
        worth: Floats = np.add.reduce(self._worth * room)
        return worth

    def waste(self, before: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        """Returns the waste of putting `pods` on each of `nodes`, whose room is `before`."""
        worth, after = self._worth.take(nodes, axis=1), before - view.vector[:, None] * pods
        spare = (worth * before).sum(axis=0)
        left = (worth * after).sum(axis=0) + spare * (spare >= self._whole.take(nodes))
        return _bounded(left) + self._all_penalties(before, view, nodes, pods)

    def waste_on(self, node: int, before: list[int], after: list[int]) -> int | None:
        """Like `waste`, for one node and without `penalties`. It is None if a device might be stranded."""
        if not all(device.are_fed(after, node) for device in self.devices.values()):
            return None
        worth = self._worth[:, node].tolist()
        spare, left = reduce(add, map(mul, worth, before)), reduce(add, map(mul, worth, after))
        return int(min(left + spare if spare >= self._whole.item(node) else left, _MOST_WASTE))

    def ranks(self, room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        """Returns a distinct number for each of `nodes`, lowest for the best.

        The fullest node comes first, even if an emptier one would take more pods. Among equals, the node in
        the fullest pool wins, which leaves other racks whole for gangs.
        """
        penalties = self._all_penalties(room.take(nodes, axis=1), view, nodes, pods)
        return self.ranks_by_room(room).take(nodes) + (penalties << TIE_BITS)

    def ranks_by_room(self, room: Ints) -> Ints:
        """Returns the part of every node's rank that does not depend on the pod."""
        spare = self.worth(room)
        ranks = _bounded(np.where(spare >= self._whole, spare + spare, spare))
        ranks <<= TIE_BITS
        if self._label_groups is not None:
            pool_ranks = np.bincount(self._label_groups, spare).argsort(kind="stable").argsort()
            ranks += (np.minimum(pool_ranks, 2**_GROUP_BITS - 1) << _POSITION_BITS).take(self._label_groups)
        ranks += self._positions
        return ranks

    def penalties(self, view: ShapeView) -> Ints:
        """Returns every node's penalties that do not depend on its room, as a part of its rank."""
        penalties = self.for_unwanted(
            tuple(n for n, each in self.devices.items() if not view.vector[each.row])
        )
        return penalties if view.discouraged is None else penalties + DISCOURAGED_RANK * view.discouraged

    def for_unwanted(self, devices: tuple[str, ...]) -> Ints:
        """Returns every node's penalty for having those devices, as a part of its rank."""
        if devices not in self._for_unwanted:
            had = sum((self.devices[n].has_it for n in devices if n in self.devices), self._positions * 0)
            self._for_unwanted[devices] = had * _DEVICE_WORTH << TIE_BITS
        return self._for_unwanted[devices]

    def _all_penalties(self, before: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        penalties, after = self.penalties(view).take(nodes) >> TIE_BITS, before - view.vector[:, None] * pods
        for device in self.devices.values():
            penalties += (_STRANDED_DEVICE * device.stranded(before, after, nodes)).astype(np.int64)
        return penalties


def distinct(ranks: Ints, nodes: Ints) -> Ints:
    """Breaks ties by position, so that no choice depends on how NumPy orders equal values."""
    return (ranks << _POSITION_BITS) + nodes


def _bounded(waste: Floats) -> Ints:
    bounded: Ints = np.minimum(waste, _MOST_WASTE).astype(np.int64)
    return bounded
