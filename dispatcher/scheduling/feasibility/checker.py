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
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.feasibility.minimums import Minimum, easiest_minimum, minimums
from dispatcher.scheduling.placement.backtracking import Counts, NoFit
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.structures.arrays import Mask

_MOST_CLUSTERS_NAMED = 5
_MOST_REMEMBERED = 2048


@dataclass(frozen=True, slots=True, eq=False)
class StartOption:
    """One minimum of a gang that is within every capability, and the usable clusters that could hold it."""

    minimum: Minimum
    clusters: list[ClusterInfo]  # where it fits once there is room
    undecided: list[ClusterInfo]  # where the placement search reached its bound without an answer
    where: Mask  # `clusters`, as a mask over `FleetNodes.clusters`
    anywhere: Mask  # like `where`, but including `undecided`


@dataclass(frozen=True, slots=True)
class Feasibility:
    """A gang's start options or, if it has none, why it cannot start."""

    options: list[StartOption]  # best first
    obstacle: Reason | None = None  # NeverFits or NoUsableCluster
    explain: Callable[[], str] = str
    complete: bool = True  # false if there are more choices of minimum than were tried
    # The shape and its number of pods, if that shape's fit count alone decided the result.
    only_need: tuple[Shape, int] | None = None

    @property
    def explanation(self) -> str:
        return self.explain()


class FeasibilityKey(NamedTuple):
    """All that a gang's feasibility depends on, besides the fleet."""

    gang: Gang
    avoid: tuple[str, ...]
    # None unless a capability is too low for the whole gang, so that queues can share a result.
    queue: Queue | None

    @staticmethod
    def of(gang: Gang, queue: Queue, avoid: tuple[str, ...]) -> FeasibilityKey:
        limits = queue.capability_left(when_empty=True)
        whole = gang.requests(gang.whole) if limits else NOTHING
        return FeasibilityKey(
            gang, avoid, queue if any(whole[name] > most for name, most in limits.items()) else None
        )


class _Eligible(NamedTuple):
    """The clusters that a gang may use, before their nodes' room is considered."""

    known: list[ClusterInfo]  # those that the gang allows and that have nodes
    suitable: Mask
    open: Mask  # usable, and not avoided


class FeasibilityChecker:
    """Checks gangs against the fleet as `FitCounts` last saw it. Call `forget` when the fleet has changed."""

    def __init__(
        self, fit_counts: FitCounts, root: Queue, all_clusters: Callable[[], Iterable[ClusterInfo]]
    ) -> None:
        self._all_clusters = all_clusters
        self._fit_counts = fit_counts
        self._root = root
        # Groups with the same gang share one `Minimum`, and so its cached answers for each cluster.
        self._minimum = lru_cache(_MOST_REMEMBERED)(_new_minimum)
        self.of = lru_cache(_MOST_REMEMBERED)(self._of)
        self._eligible: dict[object, _Eligible] = {}

    def forget(self) -> None:
        self.of.cache_clear()
        self._eligible.clear()

    def feasibility(
        self, gang: Gang, queue: Queue, avoid: tuple[str, ...], among: Iterable[ClusterInfo] | None = None
    ) -> Feasibility:
        """Checks one gang.

        Between cycles the cache may be stale, so pass the clusters to check it `among`.
        """
        key = FeasibilityKey.of(gang, queue, avoid)
        if among is None:
            return self.of(key)
        self._fit_counts.refresh(self._all_clusters())
        return self._check(key, self._eligible_among(key, among))

    def options_for_now(self, gang: Gang, queue: Queue, feasibility: Feasibility) -> Iterator[StartOption]:
        """Yields the start options and, if there were too many to list, one to suit each cluster's room."""
        yield from feasibility.options
        if not feasibility.complete:
            for cluster in dict.fromkeys(
                cluster for option in feasibility.options for cluster in option.clusters
            ):
                if counts := easiest_minimum(
                    gang, cluster.table, cluster.table.room, queue.capability_left()
                ):
                    there = self._fit_counts.fleet.mask([cluster])
                    yield StartOption(
                        self._minimum(gang, counts),
                        clusters=[cluster],
                        undecided=[],
                        where=there,
                        anywhere=there,
                    )

    def _of(self, key: FeasibilityKey) -> Feasibility:
        scope = key.gang.clusters, key.gang.backend, key.gang.needs, key.avoid
        if scope not in self._eligible:
            if len(self._eligible) >= _MOST_REMEMBERED:
                self._eligible.clear()
            self._eligible[scope] = self._eligible_among(key, self._fit_counts.fleet.clusters)
        return self._check(key, self._eligible[scope])

    def _eligible_among(self, key: FeasibilityKey, clusters: Iterable[ClusterInfo]) -> _Eligible:
        gang, fleet = key.gang, self._fit_counts.fleet
        known = [c for c in clusters if c.objection(gang) is not Verdict.NOT_ALLOWED and len(c.table)]
        suitable = fleet.mask(cluster for cluster in known if not cluster.objection(gang))
        return _Eligible(
            known,
            suitable=suitable,
            open=fleet.mask(c for c in known if c.usable and c.name not in key.avoid),
        )

    def _check(self, key: FeasibilityKey, eligible: _Eligible) -> Feasibility:
        gang, queue, fleet = key.gang, key.queue or self._root, self._fit_counts.fleet
        clusters = fleet.chosen(eligible.suitable)
        choices, complete = minimums(gang, _most_of_each_set(gang, queue, clusters))
        if not complete:
            limits = queue.capability_left(when_empty=True)
            easiest = (
                easiest_minimum(gang, cluster.table, cluster.table.capacity, limits) for cluster in clusters
            )
            choices = list(dict.fromkeys([*choices, *filter(None, easiest)]))
        shared = [self._minimum(gang, counts) for counts in choices]
        allowed = [minimum for minimum in shared if not _over_capability(minimum, queue)]
        has_one_choice = len(gang.sets) == 1 or gang.min_pods == sum(pods.min for pods in gang.sets)
        need = shared[0].needs[0] if has_one_choice and shared and shared[0].is_plain else None
        options, elsewhere = [], np.zeros_like(eligible.open)
        for minimum in allowed:
            sure, possible = self._when_empty(minimum, eligible.suitable)
            elsewhere |= possible & ~eligible.open
            sure, possible = sure & eligible.open, possible & eligible.open
            if np.count_nonzero(possible):
                undecided = [] if minimum.is_plain else fleet.chosen(possible & ~sure)
                options.append(
                    StartOption(
                        minimum,
                        clusters=fleet.chosen(sure),
                        undecided=undecided,
                        where=sure,
                        anywhere=possible,
                    )
                )
        if options or (clusters and not complete and not elsewhere.any()):
            return Feasibility(options, complete=complete, only_need=need)
        if elsewhere.any():
            return Feasibility(
                [], Reason.NO_USABLE_CLUSTER, partial(_only_on, fleet.chosen(elsewhere)), only_need=need
            )
        if not allowed and _over_capability(least := self._minimum(gang, gang.minimum), queue):
            return Feasibility([], Reason.NEVER_FITS, partial(_over_capability, least, queue), only_need=need)
        if eligible.known:
            explain = partial(_why_it_fits_nowhere, gang, eligible.known)
            return Feasibility([], Reason.NEVER_FITS, explain, only_need=need)
        nowhere = "no cluster that it may use has reported any nodes"
        return Feasibility([], Reason.NO_USABLE_CLUSTER, lambda: nowhere, only_need=need)

    def _when_empty(self, minimum: Minimum, suitable: Mask) -> tuple[Mask, Mask]:
        """Returns masks of the idle clusters where the minimum would surely fit, and where it might."""
        possible = minimum.might_fit(self._fit_counts, self._fit_counts.when_empty) & suitable
        sure = possible if minimum.is_plain else possible.copy()
        for index in () if minimum.is_plain else possible.nonzero()[0].tolist():
            miss = minimum.no_fit_when_empty(self._fit_counts.fleet.clusters[index])
            sure[index], possible[index] = miss is None, miss is not NoFit.NO
        return sure, possible


def _new_minimum(gang: Gang, counts: Counts) -> Minimum:
    return Minimum(gang, counts, gang.requests(counts))


def _most_of_each_set(gang: Gang, queue: Queue, clusters: list[ClusterInfo]) -> Counts:
    """Returns an upper bound on each set's pods, which rules out hopeless choices of minimum early."""
    if len(gang.sets) == 1 or gang.min_pods == sum(pods.min for pods in gang.sets):
        return gang.whole
    most, limits = [], queue.capability_left(when_empty=True)
    for pods in gang.sets:
        views = [(cluster.table.view(pods.shape), cluster.table.capacity) for cluster in clusters]
        on_nodes = max((int(v.fit_count(room).sum()) for v, room in views), default=0)
        in_queue = [
            left // pods.shape.requests[name] for name, left in limits.items() if name in pods.shape.requests
        ]
        most.append(min(pods.count, on_nodes, *in_queue))
    return tuple(most)


def _over_capability(minimum: Minimum, leaf: Queue) -> str:
    """Returns a message that names a capability which the minimum exceeds, or an empty string."""
    for queue in leaf.lineage:
        for name, most in queue.spec.capability.items():
            if minimum.requests[name] > most:
                asked, limit = format_amount(name, minimum.requests[name]), format_amount(name, most)
                return f"it needs {name} {asked}, and the capability of queue {queue.name} is {limit}"
    return ""


def _only_on(clusters: list[ClusterInfo]) -> str:
    return f"it fits only where it cannot go: {_few([f'{c.name} {_why_unusable(c)}' for c in clusters])}"


def _why_unusable(cluster: ClusterInfo) -> str:
    return (
        "has refused it for now"
        if cluster.usable
        else "is cordoned"
        if cluster.connected
        else "is not connected"
    )


def _why_it_fits_nowhere(gang: Gang, clusters: list[ClusterInfo]) -> str:
    causes = [
        f"{cluster.name} {_shortfall(gang, cluster)}" for cluster in clusters[: _MOST_CLUSTERS_NAMED + 1]
    ]
    return f"it would fit on no cluster, even an idle one: {_few(causes)}"


def _shortfall(gang: Gang, cluster: ClusterInfo) -> str:
    if gang.backend and cluster.record.backend not in (None, gang.backend):
        return f"is a {cluster.record.backend} cluster, and the job can run only on a {gang.backend} one"
    if cluster.objection(gang):
        return f"lacks {', '.join(sorted(cluster.record.unmet(gang.needs)))}"
    for pods, count in zip(gang.sets, gang.minimum, strict=True):
        view = cluster.table.view(pods.shape)
        held = int(view.fit_count(cluster.table.capacity).sum())
        if held < count:
            if not any(map(pods.shape.filter.admits, cluster.table.nodes)):
                return f"has no node that the selectors and tolerations of set {pods.name} allow"
            return f"could hold {held} of {count} {pods.name} pods ({format_amounts(pods.shape.requests)})"
    return f"cannot hold all its pods {f'in one {gang.same_domain}' if gang.same_domain else 'together'}"


def _few(parts: list[str]) -> str:
    return "; ".join(parts[:_MOST_CLUSTERS_NAMED]) + (
        "; and more" if len(parts) > _MOST_CLUSTERS_NAMED else ""
    )
