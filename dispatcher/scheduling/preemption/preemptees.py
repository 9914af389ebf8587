"""Finds, for the whole fleet at once, the allocations that `policy.py` might let one claimant evict.

Whether one of them may go also depends on the plan's other victims, so the rule is asked again for each.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.plan.evictions import Preemptee
from dispatcher.scheduling.preemption.policy import EvictionPolicy, Right, Rights
from dispatcher.scheduling.quota.charges import key_of, resource_of
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

_TIER = 2**33  # It is larger than any difference between priorities.
_UNLIMITED = -1
_SLACK = 1 + 1e-9  # Sums are made in floats.


class PreempteePods(NamedTuple):
    """The preemptees' pods on one cluster, without those that were already told to stop."""

    preemptees: Ints
    nodes: Ints
    amounts: Ints  # resources x pods
    booked_at: Floats

    def only(self, which: Mask) -> PreempteePods:
        return self if which.all() else PreempteePods(*(array.compress(which, axis=-1) for array in self))


class _Found(NamedTuple):
    """Each array has an entry for every preemptee."""

    rows: Ints  # in the allocation table
    may_go_whole: Mask
    young: Mask
    tier: Ints  # A search prefers the victims of a lower tier, whatever they cost.
    # Preemptees of one `group` can together lose no more than `limit` of the claimant's resource with the
    # index `limited`, if that is not `_UNLIMITED`.
    group: Ints
    limited: Ints
    limit: Floats


class Preemptees:
    """They are numbered from zero. A `Preemptee` object is made only for those that a search looks at."""

    def __init__(self, policy: EvictionPolicy, rights: Rights) -> None:
        self.policy = policy
        self.rights = rights
        self.state = policy.state
        self._found = found = _find(policy, rights)
        table, rows = self.state.allocation_table, found.rows
        self.may_go_whole = found.may_go_whole
        self.age: Floats = np.where(table.claiming[rows], 0, self.state.now - table.began[rows])
        self.cluster: Ints = table.cluster[rows]
        self.priority: Ints = table.priority[rows]
        self.order: Ints = self.priority + found.tier * _TIER
        self.seq: Ints = table.seq[rows]
        self.spare_pods: Ints = table.spare_pods[rows]
        self._made: dict[int, Preemptee] = {}
        self._pods: dict[ClusterInfo, PreempteePods] = {}
        self._by_cluster: dict[str, Floats] = {}  # by resource

    def __len__(self) -> int:
        return len(self._found.rows)

    def __iter__(self) -> Iterator[Preemptee]:
        return map(self.preemptee, range(len(self)))

    @property
    def in_other_queues(self) -> bool:
        return bool((self.state.allocation_table.leaf[self._found.rows] != self.policy.leaf.number).any())

    def charged(self, key: str) -> Ints:
        return self.state.allocation_table.charged[key].take(self._found.rows)

    def preemptee(self, number: int) -> Preemptee:
        if number not in self._made:
            allocation = self.state.allocation_table.item(self._found.rows[number])
            leaf, ours = self.state.tree.leaf_of(allocation.job), self.policy.leaf.lineage
            self._made[number] = Preemptee(
                allocation=allocation,
                leaf=leaf,
                path=[queue for queue in leaf.lineage if queue not in ours],
                order=int(self.order[number]),
                age=float(self.age[number]),
                is_young=bool(self._found.young[number]),
                may_go_whole=bool(self.may_go_whole[number]),
                spare_pods=int(self.spare_pods[number]),
            )
        return self._made[number]

    def pods_on(self, cluster: ClusterInfo) -> PreempteePods:
        if cluster not in self._pods:
            pods = cluster.pod_table.rows()
            preemptees = self._numbers.take(pods.allocations)
            every = PreempteePods(preemptees, nodes=pods.nodes, amounts=pods.amounts, booked_at=pods.since)
            self._pods[cluster] = every.only((preemptees >= 0) & pods.staying)
        return self._pods[cluster]

    def most_by_cluster(self, resource: str) -> Floats:
        """Returns, by `ClusterInfo.number`, an upper bound on how much of the resource victims could free."""
        if resource not in self._by_cluster:
            size = self.state.fit_counts.fleet.numbers.max() + 1
            self._by_cluster[resource] = self._most_by(self.cluster, size, resource)
        return self._by_cluster[resource]

    def most_under(self, queue: Queue, key: str) -> float:
        """Returns an upper bound on how much victims could free under that queue's capability."""
        assert queue.parent
        branches = self.state.queue_columns.branches_below(queue.parent)
        under = branches[self.state.allocation_table.leaf[self._found.rows]] == queue.number
        return float(self._most_by(under.astype(np.int64), 2, key)[1])

    def _most_by(self, parts: Ints, size: int, key: str) -> Floats:
        """Adds up the charges in each part, with no group giving more than its limit."""
        found, charged, names = self._found, self.charged(key), list(self.policy.requests)
        limited = found.limited == (
            names.index(resource_of(key)) if resource_of(key) in names else len(names)
        )
        most = np.bincount(parts, charged * ~limited, size)
        if limited.any():
            pairs = found.group[limited] * size + parts[limited]
            pairs, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
            each = np.minimum(np.bincount(pair, charged[limited]), found.limit[limited][first])
            most = most + np.bincount(pairs % size, each, size)
        bound: Floats = np.multiply(most, _SLACK, dtype=np.float64)
        return bound

    @cached_property
    def _numbers(self) -> Ints:
        """For each row of the allocation table, its number as a preemptee, or -1."""
        numbers = np.full(len(self.state.allocation_table.items), -1)
        numbers[self._found.rows] = np.arange(len(self))
        return numbers


def _find(policy: EvictionPolicy, rights: Rights) -> _Found:
    table = policy.state.allocation_table
    outright = np.zeros(len(table.items), np.bool_)
    if policy.outranks:
        outright = (table.leaf == policy.leaf.number) & (table.priority < policy.job.priority)
    outright[[allocation.row for allocation in policy.borrowers]] = True
    rows = (outright & table.evictable).nonzero()[0]
    parts = [_without_limits(rows)]
    others = table.evictable & table.in_shares & ~outright
    for index, (ours, scope, right) in enumerate(rights.by_branch):
        # If the rights assume victims inside a branch, those go first.
        tier = 2 * (1 + index) if rights.assumed else 0
        parts.append(_reclaimable(policy, others, ours, scope, right, tier))
    parts = [part for part in parts if len(part.rows)] or parts[:1]
    found = parts[0] if len(parts) == 1 else _Found._make(map(np.concatenate, zip(*parts, strict=True)))
    if policy.growing:
        found = found._replace(may_go_whole=np.zeros_like(found.may_go_whole))
    keep = policy.unprotected(found.rows, found.may_go_whole | (table.spare_pods[found.rows] > 0))
    return found if keep.all() else _Found._make(array[keep] for array in found)


def _without_limits(rows: Ints) -> _Found:
    yes, zeros = np.ones(len(rows), np.bool_), np.zeros(len(rows), np.int64)
    return _Found(
        rows,
        may_go_whole=yes,
        young=yes,
        tier=zeros,
        group=zeros,
        limited=zeros + _UNLIMITED,
        limit=np.zeros(len(rows)),
    )


def _reclaimable(
    policy: EvictionPolicy, among: Mask, ours: Queue, scope: str, right: Right, tier: int
) -> _Found:
    """Returns the preemptees under the siblings of one of the claimant's branches."""
    assert ours.parent
    table, queues, depth = policy.state.allocation_table, policy.state.queue_columns, len(ours.lineage)
    branch_of = queues.branches_below(ours.parent)
    over = {name: queues.over_up_to(key_of(name, scope), depth) for name in policy.requests}
    over = {name: mask for name, mask in over.items() if mask.any()}
    lead_key, above_level = key_of(policy.lead, scope), None
    if right.equalize_to is not None:
        above_level = queues.allocated[lead_key] * _SLACK - right.equalize_to * queues.weight / ours.weight
    possible = (
        np.full(len(branch_of), right.any_victim)
        if above_level is None
        else (above_level[branch_of] >= 1) | right.any_victim
    )
    for mask in over.values():
        possible |= mask
    possible &= (branch_of != 0) & (branch_of != ours.number)
    rows = (among & possible.take(table.leaf)).nonzero()[0]
    if policy.flavor:
        rows = rows[(table.flavor[rows] == table.code(policy.flavor)) == bool(scope)]
    rows = _without_covered(policy, rows, depth)
    if not len(rows):
        return _without_limits(rows)
    leaves, same_lead = table.leaf[rows], table.lead[rows] == table.code(policy.lead)
    branches, may_share = branch_of[leaves], (same_lead & right.by_fair_share_of_lead) | right.by_fair_share
    is_over, fits, ways = (
        np.zeros(len(rows), np.bool_),
        np.zeros(len(rows), np.bool_),
        np.zeros(len(rows), np.int64),
    )
    limited, limit = np.full(len(rows), _UNLIMITED), np.zeros(len(rows))
    for index, name in enumerate(policy.requests):
        key, equalizes = key_of(name, scope), name == policy.lead and above_level is not None
        if name not in over and not equalizes:
            continue
        charged, most = table.charged[key][rows], queues.surplus[key][branches].astype(np.float64)
        here = over[name][leaves] & (charged > 0) if name in over else np.zeros_like(is_over)
        if name in policy.companions:
            here &= ~same_lead | (
                table.charged[name][rows] > policy.companions[name] * table.charged[policy.lead][rows]
            )
        is_over |= here
        here &= may_share
        fits |= here & (charged <= most * _SLACK)
        if equalizes and above_level is not None:
            here |= same_lead & (above_level[branches] >= 1)
            fits |= same_lead & (charged <= above_level[branches])
            most = np.maximum(most, above_level[branches])
        ways += here
        limited[here], limit[here] = index, most[here]
    outright = (is_over & right.by_guarantee) | right.any_victim
    limited[outright | (ways > 1)] = _UNLIMITED
    young = policy.young(rows, fits)
    found = _Found(
        rows,
        may_go_whole=outright | young,
        young=young,
        tier=tier + ~is_over,
        group=2 * branches + bool(scope),
        limited=limited,
        limit=limit,
    )
    return _Found._make(array[outright | (ways > 0)] for array in found)


def _without_covered(policy: EvictionPolicy, rows: Ints, depth: int) -> Ints:
    """Leaves out those that are surely covered, since a queue of theirs is within all of its guarantee."""
    table, queues = policy.state.allocation_table, policy.state.queue_columns
    for key in queues.covering:
        uncovered = queues.all_up_to(queues.covering[key] == 0, depth)[table.leaf[rows]]
        resource, _, flavor = key.partition("@")
        uncovered |= (table.lead[rows] != table.code(resource)) | table.mixes_accelerators[rows]
        if flavor:
            uncovered |= table.flavor[rows] != table.code(flavor)
        rows = rows[uncovered]
    return rows
