"""Whether a waiting gang could ever start, and if so how and where."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Verdict
from dispatcher.model.flavors import NO_FLAVOR, Flavor
from dispatcher.model.nodes import NodeId
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.model.specs import Gang
from dispatcher.model.states import Reason
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.avoidance import NO_AVOIDANCE, NO_NODES, Avoidance
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.feasibility.messages import (
    only_on,
    only_on_barred,
    only_on_closed,
    over_capability,
    why_it_fits_nowhere,
)
from dispatcher.scheduling.feasibility.minimums import Minimum, easiest_minimum, minimums
from dispatcher.scheduling.feasibility.start_options import Feasibility, FeasibilityKey, StartOption, in_tiers
from dispatcher.scheduling.placement.backtracking import Counts, NoFit
from dispatcher.scheduling.placement.flavor_filter import on_flavors, without_nodes
from dispatcher.scheduling.quota.charges import ONE_JOB, charges_for, on_flavor, with_job
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.structures.arrays import Mask
from dispatcher.scheduling.structures.work_budget import budgeted, current_budget

_MOST_REMEMBERED = 2048
_MOST_COUNTED = 1024  # Above this many sets times clusters, only capabilities rule out choices early.


class _Eligible(NamedTuple):
    """The clusters that a gang may use, before their nodes' room is considered."""

    known: list[ClusterInfo]  # those that the gang allows and that have nodes or pools
    suitable: Mask
    open: Mask  # usable, and not avoided
    in_shares: Mask  # counted in shares, and not avoided
    # the suitable ones that can grow, with their places in the masks
    with_pools: list[tuple[int, ClusterInfo]]


class FeasibilityChecker:
    """Checks gangs against the fleet as `FitCounts` last saw it. Call `forget` when the fleet has changed."""

    def __init__(
        self,
        fit_counts: FitCounts,
        root: Queue,
        all_clusters: Callable[[], Iterable[ClusterInfo]],
        flavors: Callable[[], Sequence[Flavor]],
    ) -> None:
        self._all_clusters = all_clusters
        self._fit_counts = fit_counts
        self._root = root
        self._flavors = flavors
        # Groups with the same gang share one `Minimum`, and so its cached answers for each cluster.
        self.minimum = lru_cache(_MOST_REMEMBERED)(_new_minimum)
        self.of = lru_cache(_MOST_REMEMBERED)(self._of)
        self._eligible: dict[object, _Eligible] = {}
        self.quarantined = NO_NODES  # Every gang avoids these.

    def forget(self) -> None:
        self.of.cache_clear()
        self._eligible.clear()

    def feasibility(
        self,
        gang: Gang,
        queue: Queue,
        avoid: tuple[str, ...],
        among: Iterable[ClusterInfo] | None = None,
        nodes: Avoidance = NO_AVOIDANCE,
    ) -> Feasibility:
        """Checks one gang.

        Between cycles the cache may be stale, so pass the clusters to check it `among`.
        """
        key = FeasibilityKey.of(gang, queue, avoid, nodes)
        if among is None:
            return self.of(key)
        self._fit_counts.refresh(self._all_clusters())
        return self._check(key, self._eligible_among(key, among))

    def options_for_now(self, queue: Queue, feasibility: Feasibility) -> Iterator[StartOption]:
        """Yields the start options and, if there were too many to list, one to suit each cluster's room."""
        yield from feasibility.options
        if feasibility.complete:
            return
        places = dict.fromkeys(
            (o.minimum.gang, o.minimum.flavor, c) for o in feasibility.options for c in o.clusters
        )
        for tier, (gang, flavor, cluster) in enumerate(places, len(feasibility.options)):
            if current_budget().is_spent:
                return
            if counts := easiest_minimum(gang, cluster.table, cluster.table.room, queue.capability_left()):
                there = self._fit_counts.fleet.mask([cluster])
                yield StartOption(
                    self.minimum(gang, counts, flavor),
                    clusters=[cluster],
                    undecided=[],
                    where=there,
                    anywhere=there,
                    tier=tier,
                )

    def by_flavor(self, key: FeasibilityKey) -> dict[str, Gang]:
        """Returns the gang as held to each flavor that it may use."""
        gang, defined = key.gang, [flavor.name for flavor in self._flavors()]
        if not defined:
            return {NO_FLAVOR: gang}
        names, tolerated = gang.flavors or (*defined, NO_FLAVOR), key.listed_flavors.union(gang.flavors)
        # Other pods keep off capped flavors, since only the gang's own flavor is checked against its cap.
        others = set(names) - key.capped_flavors
        return {name: on_flavors(gang, lead=[name], others=others, tolerated=tolerated) for name in names}

    def _of(self, key: FeasibilityKey) -> Feasibility:
        scope = key.gang.clusters, key.gang.backend, key.gang.needs, key.avoid
        if scope not in self._eligible:
            if len(self._eligible) >= _MOST_REMEMBERED:
                self._eligible.clear()
            self._eligible[scope] = self._eligible_among(key, self._fit_counts.fleet.clusters)
        return self._check(key, self._eligible[scope])

    def _eligible_among(self, key: FeasibilityKey, clusters: Iterable[ClusterInfo]) -> _Eligible:
        gang, fleet = key.gang, self._fit_counts.fleet
        known = [
            c for c in clusters if c.objection(gang) is not Verdict.NOT_ALLOWED and (len(c.table) or c.pools)
        ]
        suitable = fleet.mask(cluster for cluster in known if not cluster.objection(gang))
        return _Eligible(
            known,
            suitable=suitable,
            open=fleet.mask(c for c in known if c.usable and c.name not in key.avoid),
            in_shares=fleet.mask(c for c in known if c.in_shares and c.name not in key.avoid),
            with_pools=[(fleet.index_of[c], c) for c in known if c.growing_pools and not c.objection(gang)],
        )

    @budgeted(2)
    def _check(self, key: FeasibilityKey, eligible: _Eligible) -> Feasibility:
        """Leaves out as many of the nodes that the gang avoids as it can do without."""
        if not (self.quarantined or key.nodes.avoided):
            return self._check_without(key, eligible, NO_NODES)
        for index, left_out in enumerate(key.nodes.choices(self.quarantined)):
            found = self._check_without(key, eligible, left_out)
            # A gang with demand and no options waits for a cluster that is only briefly silent.
            if found.options or found.demand:
                return replace(found, left_out=left_out, only_need=None if index else found.only_need)
        if key.nodes.barred and (found := self._check_without(key, eligible, NO_NODES)).options:
            explain = partial(only_on_barred, key.nodes.barred)
            return Feasibility([], Reason.NO_USABLE_CLUSTER, explain, demand=found.demand)
        return replace(found, only_need=None)

    def _check_without(
        self, key: FeasibilityKey, eligible: _Eligible, nodes: frozenset[NodeId]
    ) -> Feasibility:
        gang, queue, fleet = key.gang, key.queue or self._root, self._fit_counts.fleet
        clusters, by_flavor = fleet.chosen(eligible.suitable), self.by_flavor(key)
        if nodes:
            by_flavor = {flavor: without_nodes(held, nodes) for flavor, held in by_flavor.items()}
        listed = [
            self._minimums(held, flavor, queue, clusters, len(by_flavor))
            for flavor, held in by_flavor.items()
        ]
        choices, complete = [each for some, _ in listed for each in some], all(whole for _, whole in listed)
        has_one_choice = len(gang.sets) == 1 or gang.min_pods == sum(pods.min for pods in gang.sets)
        need = choices[0].needs[0] if has_one_choice and len(choices) == 1 and choices[0].is_plain else None
        options: list[StartOption] = []
        elsewhere, wanted = np.zeros_like(eligible.open), set()
        within = [minimum for minimum in choices if not over_capability(minimum, queue)]
        # The best choice and the last, which is likeliest to fit, are tried before the budget can run out.
        for minimum in (within[0], within[-1]) if len(within) > 2 else ():
            self._when_empty(minimum, eligible.suitable)
        for minimum in within:
            sure, possible = self._when_empty(minimum, eligible.suitable)
            elsewhere |= possible & ~eligible.open
            if np.count_nonzero(possible & eligible.in_shares):
                wanted.add(minimum.flavor)
            sure, possible, pools = sure & eligible.open, possible & eligible.open, []
            for index, cluster in eligible.with_pools:
                if minimum.fits_with_new_nodes(cluster):
                    pools += [cluster] if eligible.open[index] else []
                    elsewhere[index] |= not eligible.open[index]
                    wanted |= {minimum.flavor} if eligible.in_shares[index] else set()
            if pools or np.count_nonzero(possible):
                undecided = [] if minimum.is_plain else fleet.chosen(possible & ~sure)
                options.append(
                    StartOption(
                        minimum,
                        clusters=fleet.chosen(sure),
                        undecided=undecided,
                        where=sure,
                        anywhere=possible,
                        tier=len(options),
                        pools=pools,
                    )
                )
        demand = _demand(gang, wanted)
        if options or (clusters and not complete and not elsewhere.any()):
            options = in_tiers(options, gang) if len(by_flavor) > 1 else options
            return Feasibility(
                options,
                complete=complete,
                only_need=need,
                demand=demand,
                may_provision=any(option.pools for option in options),
            )
        if elsewhere.any():
            explain = partial(only_on, fleet.chosen(elsewhere))
            return Feasibility([], Reason.NO_USABLE_CLUSTER, explain, only_need=need, demand=demand)
        return replace(self._nowhere(by_flavor, queue, eligible), only_need=need)

    def _minimums(
        self, gang: Gang, flavor: str, queue: Queue, clusters: list[ClusterInfo], flavors: int
    ) -> tuple[list[Minimum], bool]:
        """Returns the choices of minimum, best first, and whether those are all."""
        choices, complete = minimums(
            gang, _most_of_each_set(gang, queue, clusters), flavors=flavors, clusters=len(clusters)
        )
        if not complete:
            limits = queue.capability_left(when_empty=True)
            # Most of the budget is left for trying the choices, and the largest clusters matter most.
            budget = current_budget()
            kept, largest = budget.passes * 3 // 4, sorted(clusters, key=lambda cluster: -cluster.scorer.size)
            easiest = (
                easiest_minimum(gang, *cluster.at_most, limits) for cluster in largest if budget.passes > kept
            )
            choices = list(dict.fromkeys([*choices, *filter(None, easiest)]))
        return [self.minimum(gang, counts, flavor) for counts in choices], complete

    def _nowhere(self, by_flavor: dict[str, Gang], queue: Queue, eligible: _Eligible) -> Feasibility:
        """Says why a gang fits on no cluster at all."""
        least = [self.minimum(gang, gang.minimum, flavor) for flavor, gang in by_flavor.items()]
        capped = [minimum for minimum in least if over_capability(minimum, queue)]
        if len(capped) < len(least):
            capped = [
                minimum
                for minimum in capped
                if self._when_empty(minimum, eligible.suitable)[1].any()
                or any(minimum.fits_with_new_nodes(cluster) for _, cluster in eligible.with_pools)
            ]
        if capped:
            return Feasibility([], Reason.NEVER_FITS, partial(over_capability, capped[0], queue))
        closed = [
            cluster
            for cluster in self._fit_counts.fleet.chosen(eligible.suitable)
            if cluster.table.closed
            and any(each.placer(cluster).fits(cluster.table.capacity_if_open()) for each in least)
        ]
        if closed:
            wanted = {
                each.flavor for each in least for cluster in closed if _fits_after_silence(each, cluster)
            }
            demand = _demand(next(iter(by_flavor.values())), wanted)
            return Feasibility([], Reason.NO_USABLE_CLUSTER, partial(only_on_closed, closed), demand=demand)
        if eligible.known:
            return Feasibility([], Reason.NEVER_FITS, partial(why_it_fits_nowhere, by_flavor, eligible.known))
        return Feasibility(
            [], Reason.NO_USABLE_CLUSTER, lambda: "no cluster that it may use has reported any nodes"
        )

    def _when_empty(self, minimum: Minimum, suitable: Mask) -> tuple[Mask, Mask]:
        """Returns masks of the idle clusters where the minimum would surely fit, and where it might."""
        possible = minimum.might_fit(self._fit_counts, self._fit_counts.when_empty) & suitable
        sure = possible if minimum.is_plain else possible.copy()
        for index in () if minimum.is_plain else possible.nonzero()[0].tolist():
            miss = minimum.no_fit_when_empty(self._fit_counts.fleet.clusters[index])
            sure[index], possible[index] = miss is None, miss is not NoFit.NO
        return sure, possible


def _new_minimum(gang: Gang, counts: Counts, flavor: str, *, growing: bool = False) -> Minimum:
    requests = gang.requests(counts)
    charges = charges_for(requests, flavor)
    return Minimum(
        gang, counts, requests=requests, flavor=flavor, charges=charges if growing else with_job(charges)
    )


def _fits_after_silence(minimum: Minimum, cluster: ClusterInfo) -> bool:
    """Whether the gang lacks only machines that still count in the shares, so that its demand does too."""
    nodes = cluster.briefly_silent_machines
    return (
        bool(nodes)
        and cluster.in_shares
        and minimum.placer(cluster).fits(cluster.table.capacity_if_heard(nodes))
    )


def _demand(gang: Gang, flavors: set[str]) -> Resources:
    """A waiting job counts on each flavor that it could use, and once in the totals."""
    whole = gang.requests(gang.whole)
    if flavors == {NO_FLAVOR}:
        return with_job(whole)
    parts = [on_flavor(whole, flavor) for flavor in {*flavors, NO_FLAVOR}]
    return Resources.total((part, 1) for part in (*parts, ONE_JOB)) if flavors else NOTHING


def _most_of_each_set(gang: Gang, queue: Queue, clusters: list[ClusterInfo]) -> Counts:
    """Returns an upper bound on each set's pods, which rules out hopeless choices of minimum early."""
    if len(gang.sets) == 1 or gang.min_pods == sum(pods.min for pods in gang.sets):
        return gang.whole
    if len(gang.sets) * len(clusters) > _MOST_COUNTED:
        clusters = []
    largest = [cluster.at_most for cluster in clusters]
    most, limits = [], queue.capability_left(when_empty=True)
    for pods in gang.sets:
        views = [(table.view(pods.shape), capacity) for table, capacity in largest]
        on_nodes = max((int(v.fit_count(room).sum()) for v, room in views), default=pods.count)
        in_queue = [
            left // pods.shape.requests[name] for name, left in limits.items() if name in pods.shape.requests
        ]
        most.append(min(pods.count, on_nodes, *in_queue))
    return tuple(most)
