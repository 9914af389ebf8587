"""Which of the nodes that fit a pod is best: the one with least to spare, unless GPUs would be stranded."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dispatcher.model.resources import CPU, MEMORY
from dispatcher.scheduling.nodes import Ints, NodeTable, ShapeView

# What spare room is worth, in tenths of a CPU. A device outweighs a large node's CPUs, so work that
# needs none goes elsewhere first. The scale is fixed, so that clusters can be compared.
_WORTH = {CPU: 1 / 100, MEMORY: 1 / (400 * 2**20)}
_DEVICE_WORTH = 10_000
_STRANDED_DEVICE = 16 * _DEVICE_WORTH
_DISCOURAGED = 2**28
_MOST_WASTE = 2**30

_MOST_DEVICES = 64  # an extended resource that a node has more of is a quota, not a scarce device
_STARVED_BELOW = 1 / 4  # a device is stranded with less than this much of its part of CPU or memory

_POSITION_BITS, _POOL_BITS = 20, 12


class Packer:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        extended = np.array(["/" in name for name in table.resources], np.bool_)
        self._is_device = extended[:, None] & (table.allocatable <= _MOST_DEVICES) & (table.allocatable > 0)
        plain = np.array([_WORTH.get(name, 0.0) for name in table.resources])
        self._worth = np.where(self._is_device, _DEVICE_WORTH, plain[:, None])
        self._feeding_rows = np.flatnonzero(plain)
        self._can_strand = bool(self._is_device.any() and len(self._feeding_rows))
        self.size = float(self.worth(table.allocatable).sum())
        self._pools = table.pools()
        self._has_pools = self._pools.max(initial=0) > 1

    def worth(self, room: Ints) -> NDArray[np.float64]:
        worth: NDArray[np.float64] = (self._worth * room).sum(axis=0)
        return worth

    def waste(self, room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        """What putting that many pods on each of `nodes` leaves behind there. Lower is better."""
        before = room.take(nodes, axis=1)
        after = before - view.vector[:, None] * pods
        waste = (self._worth.take(nodes, axis=1) * after).sum(axis=0)
        if view.discouraged is not None:
            waste += _DISCOURAGED * view.discouraged[nodes]
        if self._can_strand:
            newly_stranded = self._stranded(after, nodes) - self._stranded(before, nodes)
            waste += _STRANDED_DEVICE * np.maximum(newly_stranded, 0)
        bounded: Ints = np.minimum(waste, _MOST_WASTE).astype(np.int64)
        return bounded

    def ranks(self, room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        """A distinct number for each of `nodes`, lowest for the best.

        Among equals, the node in the fullest pool wins, which keeps other racks whole for gangs.
        """
        ranks = self.waste(room, view, nodes, pods) << _POOL_BITS
        if self._has_pools:
            place = np.bincount(self._pools, self.worth(room)).argsort(kind="stable").argsort()
            ranks += np.minimum(place, 2**_POOL_BITS - 1)[self._pools[nodes]]
        return distinct(ranks, nodes)

    def _stranded(self, room: Ints, nodes: Ints) -> NDArray[np.float64]:
        """The most devices of one kind on each node that are left without CPU or memory."""
        whole = self._table.allocatable[:, nodes]
        feeding = whole[self._feeding_rows]
        left = np.where(feeding > 0, room[self._feeding_rows] / np.maximum(feeding, 1), 1).min(axis=0)
        fed = np.floor(whole * left / _STARVED_BELOW)
        stranded: NDArray[np.float64] = (np.maximum(room - fed, 0) * self._is_device[:, nodes]).max(axis=0)
        return stranded


def distinct(ranks: Ints, nodes: Ints) -> Ints:
    """Breaks ties by position, so that no choice depends on how NumPy orders equal values."""
    return (ranks << _POSITION_BITS) + nodes
