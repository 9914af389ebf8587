"""Bounds on what preemption could give a job, from the accounts alone. They are never too low."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT, Amounts
from dispatcher.scheduling.cache.allocation_table import Holdings
from dispatcher.scheduling.cache.fleet_nodes import Grid
from dispatcher.scheduling.placement.node_table import Floats, Ints, Mask
from dispatcher.scheduling.quota.queue_tree import Queue, QueueTree
from dispatcher.scheduling.structures.column_store import Column, Columns

_SLACK = 1 + 1e-9  # sums are made in floats


class Balances:
    """The queues' accounts as arrays, by each queue's number."""

    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._links = -1
        self.queues: dict[int, Queue] = {}  # by number
        self._columns: Columns[None] = Columns()
        self._lineages: Ints = np.zeros((0, 0), np.int64)
        self._branches: dict[Queue, Ints] = {}

    def __getitem__(self, name: str) -> Column:
        return self._current()[name]

    def at_best(self, account: str, resource: str) -> Ints:
        """The most over each queue's lineage, of its `headroom`, its `surplus` or its room `guaranteed`."""
        best: Ints = self._current().amounts(account, resource)[self._lineages].max(axis=0)
        return best

    def spare(self, resource: str) -> Ints:
        """What each queue holds above its deserved."""
        spare: Ints = np.maximum(self._current().amounts("surplus", resource), 0)
        return spare

    def branches_below(self, parent: Queue) -> Ints:
        """For each queue, the child of `parent` that it is or is under. Zero if there is none."""
        self._current()
        if parent not in self._branches:
            children = np.isin(self._lineages, [child.number for child in parent.children])
            self._branches[parent] = (self._lineages * children).max(axis=0)
        return self._branches[parent]

    def _current(self) -> Columns[None]:
        tree = self._tree
        tree.refresh_shares()
        if self._links != tree.links:
            self._lay_out()
        while tree.rebalanced:
            self._note(tree.rebalanced.pop())
        return self._columns

    def _lay_out(self) -> None:
        queues, self._links = list(self._tree), self._tree.links
        self._branches = {}
        self.queues = {queue.number: queue for queue in queues}
        self._columns = Columns(capped=False, guaranteed=False, min_runtime=0.0, reclaim_freely_for=0.0)
        for _ in range(self._tree.numbers):
            self._columns.add(None)
        depth = max(len(queue.lineage) for queue in queues)
        self._lineages = np.zeros((depth, self._tree.numbers), np.int64)
        for queue in queues:
            self._lineages[:, queue.number] = [q.number for q in (queue.lineage * depth)[:depth]]
            self._columns.put(
                queue.number,
                capped=any(above.spec.capability for above in queue.lineage),
                guaranteed=any(above.guarantee for above in queue.lineage),
                min_runtime=queue.min_runtime,
                reclaim_freely_for=queue.reclaim_freely_for,
            )
        self._tree.rebalanced = set(queues)

    def _note(self, queue: Queue) -> None:
        deserved, allocated = queue.deserved, queue.allocated
        headroom = {name: min(n - allocated[name], 2**62) for name, n in deserved.items()}
        surplus = {name: min(n - deserved.get(name, 0), 2**62) for name, n in allocated.items()}
        self._columns.put_amounts(queue.number, "headroom", headroom)
        self._columns.put_amounts(queue.number, "surplus", surplus)
        if queue.guarantee:
            left = {
                name: min(n - allocated[name], headroom.get(name, 0)) for name, n in queue.guarantee.items()
            }
            self._columns.put_amounts(queue.number, "guaranteed", left)


class Reach:
    """It holds until anything is booked or a share moves. Amounts are for each cluster of the grid."""

    def __init__(self, grid: Grid, holdings: Holdings, balances: Balances) -> None:
        self._grid = grid
        self._holdings = holdings
        self._balances = balances
        self._later: dict[str, Floats] = {}
        self._gently: dict[str, Floats] = {}
        self._own: dict[Queue, Ints] = {}

    def sites(self, leaf: Queue, priority: int, requests: Amounts, *, gently: bool) -> Mask:
        """Where room that is releasing, lower priorities and perhaps gentle reclaim could add up to that."""
        enough = np.ones(len(self._grid.sites), np.bool_)
        for name, amount in requests.items():
            enough &= self.at_most(name, leaf, priority, gently=gently) >= min(amount, MAX_AMOUNT)
        return enough

    def at_most(self, resource: str, leaf: Queue | None = None, priority: int = 0, *, gently: bool) -> Floats:
        amounts = self._releasing(resource)
        if gently:
            amounts = amounts + self._by_gentle_reclaim(resource)
        if leaf and leaf.evictable and min(leaf.evictable) < priority:
            rows = self._runs_of(leaf)
            rows = rows[self._holdings["priority"][rows] < priority]
            amounts = amounts + self._by_site(rows, self._holdings.amounts("charged", resource)[rows])
        return amounts * _SLACK

    def _releasing(self, resource: str) -> Floats:
        if resource not in self._later:
            self._later[resource] = np.array([later.get(resource, 0) for later in self._totals], np.float64)
        return self._later[resource]

    @cached_property
    def _totals(self) -> list[dict[str, int]]:
        return [site.available_later for site in self._grid.sites]

    def _by_gentle_reclaim(self, resource: str) -> Floats:
        """No queue loses more than its surplus, on any one cluster or to any one victim."""
        if resource not in self._gently:
            holdings, surplus = self._holdings, self._balances.at_best("surplus", resource)
            most: Column = np.zeros(len(self._grid.sites))
            if surplus.max() > 0:
                charged, spare = holdings.amounts("charged", resource), surplus[holdings["leaf"]]
                may_lose = (charged <= spare) | (holdings["spare_pods"] > 0)
                rows = (holdings["evictable"] & (spare > 0) & (charged > 0) & may_lose).nonzero()[0]
                pairs, pair = np.unique(
                    holdings["site"][rows] * len(surplus) + holdings["leaf"][rows], return_inverse=True
                )
                sites, leaves = np.divmod(pairs, len(surplus))
                held = np.minimum(np.bincount(pair, charged[rows]), surplus[leaves])
                most = np.bincount(sites, held, self._grid.numbers.max() + 1)[self._grid.numbers]
            self._gently[resource] = most
        return self._gently[resource]

    def _runs_of(self, leaf: Queue) -> Ints:
        if leaf not in self._own:
            holdings = self._holdings
            self._own[leaf] = (holdings["evictable"] & (holdings["leaf"] == leaf.number)).nonzero()[0]
        return self._own[leaf]

    def _by_site(self, rows: Ints, amounts: Ints) -> Column:
        numbers = self._grid.numbers
        return np.bincount(self._holdings["site"][rows], amounts, numbers.max() + 1)[numbers]
