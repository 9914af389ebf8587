"""Who may be preempted for a waiting job. The rules are applied to all of the fleet's runs at once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Rule
from dispatcher.model.jobs import Job
from dispatcher.model.resources import Resources
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.checker import Way
from dispatcher.scheduling.placement.node_table import Floats, Ints, Mask
from dispatcher.scheduling.plan.evictions import Holder
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import State
from dispatcher.scheduling.structures.column_store import Column

WAIT_COUNTS = 4  # each second that a claimant waits exposes work that is this many seconds older
_NEXT_MOMENT = 1.0
_OWN, _NONE = 0, -1  # in place of a branch: the claimant's own queue, and a queue that it may not take from


class HeldPods(NamedTuple):
    """As `Tenants`, but only holders' pods that are not releasing."""

    holders: Ints
    nodes: Ints
    amounts: Ints
    booked_at: Floats

    def only(self, which: Mask) -> HeldPods:
        return self if which.all() else HeldPods(*(array.compress(which, axis=-1) for array in self))


class Holders:
    """The runs that one claimant may take from, numbered from zero. Few ever become a `Holder`."""

    def __init__(self, state: State, rows: Ints, branch: Ints, gentle: Mask, may_go_whole: Mask) -> None:
        self.state = state
        self._rows = rows
        self._branch = branch  # for each holder, its side of the common ancestor
        self._gentle = gentle  # by branch: whether the rule is fair share
        self.may_go_whole = may_go_whole
        self.in_other_queues = bool(branch.any())
        self.age: Floats = np.where(self["claiming"], 0, state.now - self["began"])
        self._made: dict[int, Holder] = {}
        self._pods: dict[Site, HeldPods] = {}
        self._by_site: dict[str, dict[int, float]] = {}  # by resource

    def __getitem__(self, column: str) -> Column:
        return self.state.holdings[column].take(self._rows)

    def __iter__(self) -> Iterator[Holder]:
        return map(self.holder, range(len(self._rows)))

    def column(self, name: str, holders: Ints) -> Ints:
        return self.state.holdings[name].take(self._rows.take(holders))

    def charged(self, resource: str, holders: Ints) -> Ints:
        return self.state.holdings.amounts("charged", resource).take(self._rows.take(holders))

    def holder(self, number: int) -> Holder:
        if number not in self._made:
            holdings, row = self.state.holdings, self._rows[number]
            branch = self.state.balances.queues.get(self._branch[number])
            rule = Rule.PRIORITY
            if branch:
                rule = Rule.FAIR_SHARE if self._gentle[branch.number] else Rule.GUARANTEE
            facts = float(self.age[number]), bool(self.may_go_whole[number]), int(holdings["spare_pods"][row])
            self._made[number] = Holder(holdings.item(row), rule, branch, *facts)
        return self._made[number]

    def pods_on(self, site: Site) -> HeldPods:
        if site not in self._pods:
            pods = site.tenancy.tenants()
            holders = self._numbers.take(pods.runs)
            every = HeldPods(holders, pods.nodes, pods.amounts, pods.since)
            self._pods[site] = every.only((holders >= 0) & pods.staying)
        return self._pods[site]

    def most_on(self, site: Site, resource: str) -> float:
        """No choice of victims on that cluster frees more."""
        if resource not in self._by_site:
            self._by_site[resource] = self._most_by(self["site"], resource)
        return self._by_site[resource].get(site.number, 0)

    def most_under(self, queue: Queue, resource: str) -> float:
        under = np.isin(self["leaf"], [leaf.number for leaf in queue.leaves()])
        return self._most_by(under.astype(np.int64), resource).get(1, 0)

    def _most_by(self, parts: Ints, resource: str) -> dict[int, float]:
        """For each part that holders belong to. Within it, no branch gently loses more than its surplus."""
        charged = self.state.holdings.amounts("charged", resource).take(self._rows)
        if self.in_other_queues:
            pairs, pair = np.unique(parts * len(self._gentle) + self._branch, return_inverse=True)
            parts, branches = np.divmod(pairs, len(self._gentle))
            limits = np.where(self._gentle, self.state.balances.spare(resource), math.inf)
            charged = np.minimum(np.bincount(pair, charged), limits[branches])
        return dict(enumerate((np.bincount(parts, charged) * (1 + 1e-12)).tolist()))

    @cached_property
    def sites(self) -> set[int]:
        """The numbers of the clusters where there are any."""
        return set(np.bincount(self["site"]).nonzero()[0].tolist())

    @cached_property
    def _numbers(self) -> Ints:
        numbers = np.full(len(self.state.holdings.items), -1)
        numbers[self._rows] = np.arange(len(self._rows))
        return numbers


class Prey:
    """What one claimant may take. `lifts_at` is when time alone will add to it."""

    def __init__(self, state: State, job: Job, requests: Resources, *, reclaim: bool) -> None:
        self._state = state
        self._job = job
        self._leaf = state.tree[job.queue]
        self._requests = requests
        self._reclaim = reclaim
        self._holders: dict[frozenset[str], Holders] = {}
        self.lifts_at = math.inf

    def might_exist(self) -> bool:
        """A quick test, made before anything is known of what the job is short of."""
        return bool(self._rules) or any(priority < self._job.priority for priority in self._leaf.evictable)

    @property
    def by_guarantee(self) -> bool:
        return any(Rule.GUARANTEE in rules for rules in self._rules.values())

    def might_reclaim(self, resource: str) -> bool:
        return resource in self._rules

    def within_reach(self, way: Way) -> list[Site]:
        """A quick test on each cluster's totals."""
        if self.by_guarantee:
            return way.sites
        state, gently = self._state, bool(self._rules)
        enough = state.reach.sites(self._leaf, self._job.priority, self._requests, gently=gently)
        return state.census.grid.chosen(enough & way.where)

    def holders(self, short: frozenset[str]) -> Holders:
        if short not in self._holders:
            self._holders[short] = self._find(short)
        return self._holders[short]

    @cached_property
    def _rules(self) -> dict[str, set[Rule]]:
        """By which it might reclaim each resource."""
        rules: dict[str, set[Rule]] = {}
        for queue in self._leaf.lineage if self._reclaim else ():
            for name in queue.parent.overdrawn_below() if queue.parent else ():
                if name in self._requests and (rule := self._rule(queue, frozenset([name]))):
                    rules.setdefault(name, set()).add(rule)
        return rules

    def _find(self, short: frozenset[str]) -> Holders:
        holdings, balances, (branch_of, gentle) = (
            self._state.holdings,
            self._state.balances,
            self._branches(short),
        )
        branch = branch_of.take(holdings["leaf"])
        may = (holdings["in_shares"] & (branch > _OWN)) | (
            (branch == _OWN) & (holdings["priority"] < self._job.priority)
        )
        rows = (may & holdings["evictable"]).nonzero()[0]
        may_lose = self._may_lose(branch[rows], gentle, rows, short)
        if not may_lose.all():
            some = may_lose | (holdings["spare_pods"][rows] > 0)
            rows, may_lose = rows[some], may_lose[some]
        branch, leaves, began = branch[rows], holdings["leaf"][rows], holdings["began"][rows]
        claiming = holdings["claiming"][rows]
        # Gentle reclaim reaches a run once now - began <= freely + WAIT_COUNTS * (now - waiting_since).
        reach = WAIT_COUNTS * self._job.waiting_since - balances["reclaim_freely_for"][leaves]
        old = gentle[branch] & may_lose & ~claiming
        whole = may_lose & ~self._yet_to_come((reach - began) / (WAIT_COUNTS - 1), old)
        min_runtime = balances["min_runtime"][leaves]
        may = (whole | (holdings["spare_pods"][rows] > 0)) & ~(claiming & (min_runtime > 0))
        may &= ~self._yet_to_come(began + _NEXT_MOMENT, may & (began >= self._state.now))
        may &= ~self._yet_to_come(began + min_runtime, may)
        return Holders(self._state, rows[may], branch[may], gentle, whole[may])

    def _branches(self, short: frozenset[str]) -> tuple[Ints, Mask]:
        """For each leaf, the branch as which it loses; and for each branch, whether only gently."""
        balances, queues = self._state.balances, self._state.tree.numbers
        branch_of, gentle = np.full(queues, _NONE), np.zeros(queues, np.bool_)
        if not short:
            return branch_of, gentle
        branch_of[self._leaf.number] = _OWN
        for ours in self._leaf.lineage if self._reclaim else ():
            if ours.parent and (rule := self._rule(ours, short)):
                below = balances.branches_below(ours.parent)
                overdrawn = np.any([balances.spare(name) for name in short], axis=0)[below]
                branch_of[overdrawn] = below[overdrawn]
                gentle[below[overdrawn]] = rule is Rule.FAIR_SHARE
        return branch_of, gentle

    def _may_lose(self, branch: Ints, gentle: Mask, rows: Ints, short: frozenset[str]) -> Mask:
        """Gentle reclaim takes no whole job that would leave its branch below deserved."""
        may = np.ones(len(rows), np.bool_)
        for name in short if gentle.any() else ():
            most = np.where(gentle, self._state.balances.spare(name), 2**63 - 1)
            may &= self._state.holdings.amounts("charged", name)[rows] <= most[branch]
        return may

    def _rule(self, ours: Queue, short: frozenset[str]) -> Rule | None:
        """By which rule this branch may reclaim from its siblings."""
        requests = self._requests
        if not ours.stays_within(ours.deserved, requests, short):
            return None
        if ours.stays_within(ours.guarantee, requests, short):
            return Rule.GUARANTEE
        return Rule.FAIR_SHARE if ours.stays_within(ours.deserved, requests, requests) else None

    def _yet_to_come(self, times: Floats, among: Mask) -> Mask:
        future: Mask = among & (times > self._state.now)
        self.lifts_at = min(self.lifts_at, float(times.min(where=future, initial=math.inf)))
        return future
