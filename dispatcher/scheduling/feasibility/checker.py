"""Whether a waiting gang could ever start, and if so how and where."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Verdict
from dispatcher.model.resources import NOTHING, format_amount, format_amounts
from dispatcher.model.specs import Gang, Shape
from dispatcher.model.states import Reason
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.fit_counts import Census
from dispatcher.scheduling.feasibility.minimums import Minimum, easiest_minimum, minimums
from dispatcher.scheduling.placement.backtracking import Counts, Miss
from dispatcher.scheduling.placement.node_table import Mask
from dispatcher.scheduling.quota.queue_tree import Queue

_MOST_CLUSTERS_NAMED = 5
_MOST_REMEMBERED = 2048


@dataclass(frozen=True, slots=True, eq=False)
class Way:
    """A minimum that is within every capability, and the usable clusters that could hold it."""

    minimum: Minimum
    sites: list[Site]  # where it fits once there is room
    undecided: list[Site]  # where the search could not tell
    where: Mask  # `sites`, on the grid
    anywhere: Mask  # with `undecided`


@dataclass(frozen=True, slots=True)
class Prospects:
    ways: list[Way]  # best first
    obstacle: Reason | None = None  # NeverFits or NoUsableCluster
    explain: Callable[[], str] = str
    complete: bool = True  # false if there are more choices of minimum than were tried
    only_need: tuple[Shape, int] | None = None  # if nothing but the copies of one shape decided them

    @property
    def explanation(self) -> str:
        return self.explain()


class Case(NamedTuple):
    """All that prospects depend on, besides the fleet."""

    gang: Gang
    avoid: tuple[str, ...]
    queue: Queue | None  # if a capability is too low for the whole gang

    @staticmethod
    def of(gang: Gang, queue: Queue, avoid: tuple[str, ...]) -> Case:
        limits = queue.capability_left(when_empty=True)
        whole = gang.requests(gang.whole) if limits else NOTHING
        return Case(gang, avoid, queue if any(whole[name] > most for name, most in limits.items()) else None)


class _Eligible(NamedTuple):
    known: list[Site]  # it is allowed there, and they have nodes
    suitable: Mask
    open: Mask  # usable, and not avoided


class Judge:
    """It takes the fleet as the census last surveyed it. Call `forget` when that has changed."""

    def __init__(self, census: Census, root: Queue, fleet: Callable[[], Iterable[Site]]) -> None:
        self._fleet = fleet
        self._census = census
        self._root = root
        # A minimum is shared by all groups with the same gang, and with it what is known of each cluster.
        self._minimum = lru_cache(_MOST_REMEMBERED)(_new_minimum)
        self.of = lru_cache(_MOST_REMEMBERED)(self._of)
        self._eligible: dict[object, _Eligible] = {}

    def forget(self) -> None:
        self.of.cache_clear()
        self._eligible.clear()

    def prospects(
        self, gang: Gang, queue: Queue, avoid: tuple[str, ...], among: Iterable[Site] | None = None
    ) -> Prospects:
        """Between cycles, name the clusters to judge it `among`."""
        case = Case.of(gang, queue, avoid)
        if among is None:
            return self.of(case)
        self._census.survey(self._fleet())
        return self._judge(case, self._eligible_among(case, among))

    def ways_for_now(self, gang: Gang, queue: Queue, prospects: Prospects) -> Iterator[Way]:
        """Its ways and, if those are not all, one made to suit each cluster's present room."""
        yield from prospects.ways
        if not prospects.complete:
            for site in dict.fromkeys(site for way in prospects.ways for site in way.sites):
                if counts := easiest_minimum(gang, site.table, site.table.room, queue.capability_left()):
                    there = self._census.grid.mask([site])
                    yield Way(self._minimum(gang, counts), [site], [], there, there)

    def _of(self, case: Case) -> Prospects:
        key = case.gang.clusters, case.gang.backend, case.gang.needs, case.avoid
        if key not in self._eligible:
            if len(self._eligible) >= _MOST_REMEMBERED:
                self._eligible.clear()
            self._eligible[key] = self._eligible_among(case, self._census.grid.sites)
        return self._judge(case, self._eligible[key])

    def _eligible_among(self, case: Case, sites: Iterable[Site]) -> _Eligible:
        gang, grid = case.gang, self._census.grid
        known = [s for s in sites if s.objection(gang) is not Verdict.NOT_ALLOWED and len(s.table)]
        suitable = grid.mask(site for site in known if not site.objection(gang))
        return _Eligible(
            known, suitable, grid.mask(s for s in known if s.usable and s.name not in case.avoid)
        )

    def _judge(self, case: Case, eligible: _Eligible) -> Prospects:
        gang, queue, grid = case.gang, case.queue or self._root, self._census.grid
        sites = grid.chosen(eligible.suitable)
        choices, complete = minimums(gang, _most_of_each_set(gang, queue, sites))
        if not complete:
            limits = queue.capability_left(when_empty=True)
            easiest = (easiest_minimum(gang, site.table, site.table.capacity, limits) for site in sites)
            choices = list(dict.fromkeys([*choices, *filter(None, easiest)]))
        shared = [self._minimum(gang, counts) for counts in choices]
        allowed = [minimum for minimum in shared if not _over_capability(minimum, queue)]
        has_one_choice = len(gang.sets) == 1 or gang.min_pods == sum(pods.min for pods in gang.sets)
        need = shared[0].needs[0] if has_one_choice and shared and shared[0].is_plain else None
        ways, elsewhere = [], np.zeros_like(eligible.open)
        for minimum in allowed:
            sure, possible = self._when_empty(minimum, eligible.suitable)
            elsewhere |= possible & ~eligible.open
            sure, possible = sure & eligible.open, possible & eligible.open
            if np.count_nonzero(possible):
                undecided = [] if minimum.is_plain else grid.chosen(possible & ~sure)
                ways.append(Way(minimum, grid.chosen(sure), undecided, sure, possible))
        if ways or (sites and not complete and not elsewhere.any()):
            return Prospects(ways, complete=complete, only_need=need)
        if elsewhere.any():
            return Prospects(
                [], Reason.NO_USABLE_CLUSTER, partial(_only_on, grid.chosen(elsewhere)), True, need
            )
        if not allowed and _over_capability(least := self._minimum(gang, gang.minimum), queue):
            return Prospects([], Reason.NEVER_FITS, partial(_over_capability, least, queue), True, need)
        if eligible.known:
            explain = partial(_why_it_fits_nowhere, gang, eligible.known)
            return Prospects([], Reason.NEVER_FITS, explain, True, need)
        nowhere = "no cluster that it may use has reported any nodes"
        return Prospects([], Reason.NO_USABLE_CLUSTER, lambda: nowhere, True, need)

    def _when_empty(self, minimum: Minimum, suitable: Mask) -> tuple[Mask, Mask]:
        """Where it would surely fit, and where it might."""
        possible = minimum.might_fit(self._census, self._census.when_empty) & suitable
        sure = possible if minimum.is_plain else possible.copy()
        for place in () if minimum.is_plain else possible.nonzero()[0].tolist():
            miss = minimum.miss_when_empty(self._census.grid.sites[place])
            sure[place], possible[place] = miss is None, miss is not Miss.NO
        return sure, possible


def _new_minimum(gang: Gang, counts: Counts) -> Minimum:
    return Minimum(gang, counts, gang.requests(counts))


def _most_of_each_set(gang: Gang, queue: Queue, sites: list[Site]) -> Counts:
    """Bounds that rule out hopeless choices of minimum before they are counted."""
    if len(gang.sets) == 1 or gang.min_pods == sum(pods.min for pods in gang.sets):
        return gang.whole
    most, limits = [], queue.capability_left(when_empty=True)
    for pods in gang.sets:
        views = [(site.table.view(pods.shape), site.table.capacity) for site in sites]
        on_nodes = max((int(v.copies(room).sum()) for v, room in views), default=0)
        in_queue = [
            left // pods.shape.requests[name] for name, left in limits.items() if name in pods.shape.requests
        ]
        most.append(min(pods.count, on_nodes, *in_queue))
    return tuple(most)


def _over_capability(minimum: Minimum, leaf: Queue) -> str:
    for queue in leaf.lineage:
        for name, most in queue.spec.capability.items():
            if minimum.requests[name] > most:
                asked, limit = format_amount(name, minimum.requests[name]), format_amount(name, most)
                return f"it needs {name} {asked}, and the capability of queue {queue.name} is {limit}"
    return ""


def _only_on(sites: list[Site]) -> str:
    return f"it fits only where it cannot go: {_few([f'{s.name} {_why_unusable(s)}' for s in sites])}"


def _why_unusable(site: Site) -> str:
    return (
        "has refused it for now" if site.usable else "is cordoned" if site.connected else "is not connected"
    )


def _why_it_fits_nowhere(gang: Gang, sites: list[Site]) -> str:
    causes = [f"{site.name} {_shortfall(gang, site)}" for site in sites[: _MOST_CLUSTERS_NAMED + 1]]
    return f"it would fit on no cluster, even an idle one: {_few(causes)}"


def _shortfall(gang: Gang, site: Site) -> str:
    if gang.backend and site.record.backend not in (None, gang.backend):
        return f"is a {site.record.backend} cluster, and the job can run only on a {gang.backend} one"
    if site.objection(gang):
        return f"lacks {', '.join(sorted(gang.needs - (site.record.offers or set())))}"
    for pods, count in zip(gang.sets, gang.minimum, strict=True):
        view = site.table.view(pods.shape)
        copies = int(view.copies(site.table.capacity).sum())
        if copies < count:
            if not any(map(pods.shape.filter.admits, site.table.nodes)):
                return f"has no node that the selectors and tolerations of set {pods.name} allow"
            return f"could hold {copies} of {count} {pods.name} pods ({format_amounts(pods.shape.requests)})"
    return f"cannot hold all its pods {f'in one {gang.same_domain}' if gang.same_domain else 'together'}"


def _few(parts: list[str]) -> str:
    return "; ".join(parts[:_MOST_CLUSTERS_NAMED]) + (
        "; and more" if len(parts) > _MOST_CLUSTERS_NAMED else ""
    )
