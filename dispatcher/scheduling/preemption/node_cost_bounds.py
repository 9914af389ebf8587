"""Lower bounds on what the victims for one more pod would cost, for all nodes at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.placement.shape_view import ShapeView
from dispatcher.scheduling.preemption.preemptees import PreempteePods, Preemptees
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

NodeCost = tuple[bool, int, float, list[int]]  # any whole job, the highest priority, work lost, tie-breaks

_WHOLE = 2**40  # A unit's level is its job's priority, plus this much if it is a whole job.
_MOST_LEVELS = 8  # Any levels beyond this many are merged into one.
_NEVER = 2**62


class _Units(NamedTuple):
    """What can be evicted on each node, as arrays: single pods above a minimum, and whole jobs."""

    nodes: Ints
    levels: Ints
    seqs: Ints
    ages: Floats
    freed: Ints  # what it frees on that node; resources x units
    sizes: Ints  # what it frees on all nodes together


def node_cost_bounds(
    cluster: ClusterInfo,
    preemptees: Preemptees,
    pods: PreempteePods,
    view: ShapeView,
    room: Ints,
    missing: int,
) -> Iterator[tuple[NodeCost, int]]:
    """Yields each node after its bound, lowest first, unless evicting all its preemptees makes no room."""
    if not len(pods.nodes):
        return
    units, count = _units(cluster, preemptees, pods), room.shape[1]
    lacking = np.maximum(view.vector[:, None] * (np.maximum(view.fit_count_anywhere(room), 0) + 1) - room, 0)
    rows = [row for row in view.rows if lacking[row].any()]
    if len(present := np.unique(units.levels)) > _MOST_LEVELS:
        units = units._replace(levels=np.minimum(units.levels, present[_MOST_LEVELS]))
    levels = _lowest_levels(units, lacking, rows, present[: _MOST_LEVELS + 1].tolist())
    units = _Units(*(array.compress(levels[units.nodes] < _NEVER, axis=-1) for array in units))
    usable = units.levels <= levels[units.nodes]
    gaps = lacking.take(units.nodes, axis=1)
    prices = _prices(cluster, preemptees, units, view, gaps, missing)
    work, latest = np.zeros(count), np.zeros(count, np.int64)
    for row in rows:
        useful, cheapest = usable & (np.minimum(units.freed[row], gaps[row]) > 0), np.full(count, np.inf)
        each = prices[useful] * gaps[row, useful] / np.minimum(units.freed[row], gaps[row])[useful]
        np.minimum.at(cheapest, units.nodes[useful], each)
        work = np.where(np.isfinite(cheapest), np.maximum(work, cheapest), work)
    np.maximum.at(latest, units.nodes[usable], units.seqs[usable])
    nodes = (levels < _NEVER).nonzero()[0]
    work = rounded(work)
    for node in nodes[np.lexsort((-latest[nodes], work[nodes], levels[nodes]))].tolist():
        whole = bool(levels[node] > _WHOLE // 2)
        yield (whole, int(levels[node]) - whole * _WHOLE, float(work[node]), [-int(latest[node])]), node


def rounded(work: ArrayLike) -> Floats:
    """Rounds the work, so that equal sums compare equal in whatever order they were added."""
    mantissa, exponent = np.frexp(work)
    near: Floats = np.ldexp(np.rint(mantissa * 2**30), exponent - 30)
    return near


def _units(cluster: ClusterInfo, preemptees: Preemptees, pods: PreempteePods) -> _Units:
    first = np.ones(len(pods.nodes), np.bool_)
    first[1:] = (pods.nodes[1:] != pods.nodes[:-1]) | (pods.preemptees[1:] != pods.preemptees[:-1])
    starts = first.nonzero()[0]
    jobs, elastic = pods.preemptees[starts], preemptees.spare_pods[pods.preemptees] > 0
    wholes = _Units(
        nodes=pods.nodes[starts],
        levels=preemptees.order[jobs] + _WHOLE,
        seqs=preemptees.seq[jobs],
        # An elastic job costs less once some of its pods have gone singly, so its bound is zero.
        ages=preemptees.age[jobs] * ~elastic[starts],
        freed=np.add.reduceat(pods.amounts, starts, axis=1),
        sizes=np.array([preemptees.charged(name)[jobs] for name in cluster.table.resources]),
    )
    may = preemptees.may_go_whole[jobs]
    wholes = wholes if may.all() else _Units(*(array.compress(may, axis=-1) for array in wholes))
    if not elastic.any():
        return wholes
    pods = pods.only(elastic)
    ages = np.minimum(preemptees.age[pods.preemptees], preemptees.state.now - pods.booked_at)
    singles = _Units(
        nodes=pods.nodes,
        levels=preemptees.order[pods.preemptees],
        seqs=preemptees.seq[pods.preemptees],
        ages=ages,
        freed=pods.amounts,
        sizes=pods.amounts,
    )
    return _Units(*(np.concatenate(arrays, axis=-1) for arrays in zip(wholes, singles, strict=True)))


def _lowest_levels(units: _Units, lacking: Ints, rows: list[int], present: list[int]) -> Ints:
    """Returns, for each node, the lowest level up to which its units free what it lacks."""

    def covered(among: Mask) -> Mask:
        freed = [np.bincount(units.nodes, units.freed[row] * among, lacking.shape[1]) for row in rows]
        enough: Mask = np.logical_and.reduce(np.array(freed) * (1 + 1e-12) >= lacking[rows])
        return enough

    levels = np.full(lacking.shape[1], _NEVER)
    for level in present:
        levels[(levels == _NEVER) & covered(units.levels <= level)] = level
    return levels


def _prices(
    cluster: ClusterInfo, preemptees: Preemptees, units: _Units, view: ShapeView, gaps: Ints, missing: int
) -> Floats:
    """Returns the work that each unit loses, divided by the number of pods that it could make room for."""
    capacity = [preemptees.state.tree.capacity.get(name) or np.inf for name in cluster.table.resources]
    fraction = (units.sizes / np.array(capacity, np.float64)[:, None]).max(axis=0, initial=0)
    pods = np.full(len(fraction), missing)
    for row, amount in view.asked:
        np.minimum(pods, units.sizes[row] // amount, out=pods, where=gaps[row] > 0)
    prices: Floats = fraction * units.ages / np.maximum(pods, 1)
    return prices
