"""Which of the nodes that fit a pod is best: the one with least to spare, unless GPUs would be stranded."""

from __future__ import annotations

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from dispatcher.model.resources import CPU, MEMORY
from dispatcher.scheduling.nodes import Ints, Mask, NodeTable, ShapeView

# What spare room is worth, in tenths of a CPU. A device outweighs a large node's CPUs, so work that
# needs none goes elsewhere first. The scale is fixed, so that clusters can be compared.
_WORTH = {CPU: 1 / 100, MEMORY: 1 / (400 * 2**20)}
_DEVICE_WORTH = 10_000
_STRANDED_DEVICE = 16 * _DEVICE_WORTH
_DISCOURAGED = 2**28
_MOST_WASTE = 2**30

_MOST_DEVICES = 64  # an extended resource that a node has more of is a quota, not a scarce device
_STARVED_BELOW = 1 / 4  # a device is stranded with less than this much of its part of CPU or memory
_ROUNDING = 1e-9
_WHOLE_ABOVE = 0.9  # a node with this much of itself free is whole, but for the system's own pods

_POSITION_BITS, _POOL_BITS = 20, 12


class _Device:
    """One kind of scarce resource."""

    def __init__(self, allocatable: Ints, row: int, has_it: Mask, feeding: list[int]) -> None:
        self._row = row
        self._has_it = has_it
        # For CPU and for memory, how many devices one unit of it keeps in use on each node.
        self._feeds = {
            other: allocatable[row] / _STARVED_BELOW / np.maximum(allocatable[other], 1) for other in feeding
        }
        self._unlisted = {other: np.where(allocatable[other] > 0, 0, _MOST_DEVICES) for other in feeding}

    def waste(self, view: ShapeView, before: Ints, after: Ints, nodes: Ints) -> NDArray[np.float64]:
        """For the devices that would be stranded now, or once their present holders have gone."""
        feeds = [(row, self._feeds[row].take(nodes), self._unlisted[row].take(nodes)) for row in self._feeds]

        def stranded(room: Ints) -> NDArray[np.float64]:
            fed = reduce(np.minimum, [room[row] * each + unlisted for row, each, unlisted in feeds])
            unfed: NDArray[np.float64] = room[self._row] - np.floor(fed + _ROUNDING)
            return np.maximum(unfed, 0)

        waste: NDArray[np.float64] = _STRANDED_DEVICE * np.maximum(stranded(after) - stranded(before), 0)
        if not view.vector[self._row]:
            waste += _DEVICE_WORTH
        waste *= self._has_it.take(nodes)
        return waste


class Packer:
    def __init__(self, table: NodeTable) -> None:
        extended = np.array(["/" in name for name in table.resources], np.bool_)
        is_device = extended[:, None] & (table.allocatable <= _MOST_DEVICES) & (table.allocatable > 0)
        plain = np.array([_WORTH.get(name, 0.0) for name in table.resources])
        self._worth = np.where(is_device, _DEVICE_WORTH, plain[:, None])
        feeding = np.flatnonzero(plain).tolist()
        self._devices = [
            _Device(table.allocatable, row, is_device[row], feeding)
            for row in np.flatnonzero(is_device.any(axis=1)).tolist()
            if feeding
        ]
        self._whole = self.worth(table.allocatable) * _WHOLE_ABOVE
        self.size = float(self.worth(table.allocatable).sum())
        self._pools = table.pools()
        self._has_pools = self._pools.max(initial=0) > 1

    def worth(self, room: Ints) -> NDArray[np.float64]:
        worth: NDArray[np.float64] = (self._worth * room).sum(axis=0)
        return worth

    def waste(self, room: Ints, view: ShapeView, nodes: Ints, pods: Ints, *, filled: bool = True) -> Ints:
        """What putting that many pods on each of `nodes` leaves there, and spoils. Lower is better."""
        before, worth = room.take(nodes, axis=1), self._worth.take(nodes, axis=1)
        after = before - view.vector[:, None] * pods
        spare = (worth * before).sum(axis=0)
        waste = ((worth * after).sum(axis=0) if filled else spare) + spare * (
            spare >= self._whole.take(nodes)
        )
        if view.discouraged is not None:
            waste += _DISCOURAGED * view.discouraged[nodes]
        for device in self._devices:
            waste += device.waste(view, before, after, nodes)
        bounded: Ints = np.minimum(waste, _MOST_WASTE).astype(np.int64)
        return bounded

    def ranks(self, room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        """A distinct number for each of `nodes`, lowest for the best.

        The fullest comes first, even if an emptier one would take more pods. Among equals, the node
        in the fullest pool wins, which keeps other racks whole for gangs.
        """
        ranks = self.waste(room, view, nodes, pods, filled=False) << _POOL_BITS
        if self._has_pools:
            place = np.bincount(self._pools, self.worth(room)).argsort(kind="stable").argsort()
            ranks += np.minimum(place, 2**_POOL_BITS - 1)[self._pools[nodes]]
        return distinct(ranks, nodes)


def distinct(ranks: Ints, nodes: Ints) -> Ints:
    """Breaks ties by position, so that no choice depends on how NumPy orders equal values."""
    return (ranks << _POSITION_BITS) + nodes
