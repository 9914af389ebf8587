"""Whether a waiting gang could ever start, and if so how and where."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from dispatcher.model.decisions import Verdict
from dispatcher.model.resources import format_amount, format_amounts
from dispatcher.model.specs import Gang
from dispatcher.model.states import Reason
from dispatcher.scheduling.gangs import Minimum, easiest_minimum, minimums
from dispatcher.scheduling.queues import Queue
from dispatcher.scheduling.search import Counts, Miss
from dispatcher.scheduling.sites import Site

_MOST_CLUSTERS_NAMED = 5
_MOST_REMEMBERED = 2048


@dataclass(frozen=True, slots=True, eq=False)
class Way:
    """A minimum that is within every capability, and the usable clusters that could hold it."""

    minimum: Minimum
    sites: list[Site]  # where it fits once there is room
    undecided: list[Site]  # where the search could not tell


@dataclass(frozen=True, slots=True)
class Prospects:
    ways: list[Way]  # best first
    obstacle: Reason | None = None  # NeverFits or NoUsableCluster
    explanation: str = ""
    complete: bool = True  # false if there are more choices of minimum than were tried


class Judge:
    def __init__(self) -> None:
        # A minimum is shared by all groups with the same gang, and with it what is known of each cluster.
        self._minimum = lru_cache(_MOST_REMEMBERED)(_new_minimum)

    def prospects(self, gang: Gang, queue: Queue, avoid: tuple[str, ...], fleet: Iterable[Site]) -> Prospects:
        known = [
            site for site in fleet if site.objection(gang) is not Verdict.NOT_ALLOWED and len(site.table)
        ]
        sites = [site for site in known if not site.objection(gang)]
        choices, complete = minimums(gang, _most_of_each_set(gang, queue, sites))
        if not complete:
            limits = queue.capability_left(when_empty=True)
            easiest = (easiest_minimum(gang, site.table, site.table.capacity, limits) for site in sites)
            choices = list(dict.fromkeys([*choices, *filter(None, easiest)]))
        shared = [self._minimum(gang, counts) for counts in choices]
        allowed = [minimum for minimum in shared if not _over_capability(minimum, queue)]
        ways, elsewhere = [], set()
        for minimum in allowed:
            way = Way(minimum, [], [])
            for site in sites:
                miss = minimum.miss_when_empty(site)
                if miss is not Miss.NO and (not site.usable or site.name in avoid):
                    elsewhere.add(site.name)
                elif miss is not Miss.NO:
                    (way.undecided if miss else way.sites).append(site)
            if way.sites or way.undecided:
                ways.append(way)
        if ways or (sites and not complete and not elsewhere):
            return Prospects(ways, complete=complete)
        if elsewhere:
            states = [f"{s.name} {_why_unusable(s)}" for s in sites if s.name in elsewhere]
            return Prospects([], Reason.NO_USABLE_CLUSTER, f"it fits only where it cannot go: {_few(states)}")
        excess = "" if allowed else _over_capability(self._minimum(gang, gang.minimum), queue)
        if excess or known:
            return Prospects([], Reason.NEVER_FITS, excess or _why_it_fits_nowhere(gang, known))
        return Prospects([], Reason.NO_USABLE_CLUSTER, "no cluster that it may use has reported any nodes")

    def ways_for_now(self, gang: Gang, queue: Queue, prospects: Prospects) -> Iterator[Way]:
        """Its ways and, if those are not all, one made to suit each cluster's present room."""
        yield from prospects.ways
        if not prospects.complete:
            for site in dict.fromkeys(site for way in prospects.ways for site in way.sites):
                if counts := easiest_minimum(gang, site.table, site.table.room, queue.capability_left()):
                    yield Way(self._minimum(gang, counts), [site], [])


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
