"""Builds a scenario from a real fleet and its recorded jobs, for `dispatcher export`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from sys import intern
from typing import NamedTuple

from dispatcher.formats import scenario_writing
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.formats.scenario_writing import WARNING
from dispatcher.model.changes import Stored
from dispatcher.model.errors import Invalid
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import QueueSpec
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.limits import MAX_FILE_BYTES, MAX_LONG_NAME_LENGTH
from dispatcher.model.node_records import less_cordons
from dispatcher.model.nodes import ONLY_BY_CLAIM, Node
from dispatcher.model.notation import Entry, flow, record_entry, without_empty
from dispatcher.model.owners import short_name
from dispatcher.model.pipelines import LinkRecords, Links
from dispatcher.model.pools import pool_of
from dispatcher.model.specs import Gang, Terms
from dispatcher.model.states import JobState
from dispatcher.model.wording import counted
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.simulation.recorded_links import LinkedJob, link_entries
from dispatcher.simulation.replays import ClusterChange, Replay, cluster_events, replay_of

_DIGITS = 3  # Times are rounded to this many decimals.
_LEAST_BYTES_OF_JOB = 75
_NAMES_SHOWN = 10
_TERMS_KEPT = 5_000


@dataclass(slots=True)
class _Profile:
    name: str
    time_limit: float | None
    runs: int = 0  # How many jobs of this profile ran to their end.
    seconds: float = 0  # The total runtime of those jobs.


class _RecordedJob(NamedTuple):
    name: str
    user: str
    queue: str
    priority: int
    profile: _Profile
    replay: Replay
    linked: LinkedJob


class Recording:
    """Call `add` with the jobs in the order of submission, and then `lines` for the scenario's text."""

    def __init__(self, fleet: Stored, since: float, until: float, now: float) -> None:
        self._fleet = fleet
        self._since, self._until, self._now = since, until, now
        self._clusters = {cluster.spec.name: ClusterInfo(cluster, ()) for cluster in fleet.clusters}
        self._jobs: list[_RecordedJob] = []
        # Keyed by the profile's text, which takes far less memory than its terms.
        self._profiles: dict[str, _Profile] = {}
        self._recent: dict[Terms, _Profile | None] = {}
        self._flavors = {flavor.name for flavor in fleet.settings.flavors}
        # The node labels that some flavor or job selects by.
        self._labels = {key for flavor in fleet.settings.flavors for key in flavor.node_selector}
        self._has_preferences = False  # If so, any label that nodes share may be a level above a domain.
        self._ran_on: set[str] = set()
        self._held = self._unplaceable = self._least_bytes = 0

    def add(self, page: Iterable[tuple[Job, Sequence[Attempt], Sequence[tuple[float, bool]]]]) -> None:
        if len(self._recent) > _TERMS_KEPT:
            self._recent.clear()
        for job, attempts, holds in page:
            self._ran_on.update(attempt.cluster for attempt in attempts)
            if job.terms not in self._recent:
                self._recent[job.terms] = self._profile(job.terms)
            if (profile := self._recent[job.terms]) is None:
                self._unplaceable += 1
            elif replay := replay_of(
                job, attempts, holds, since=self._since, until=self._until, now=self._now
            ):
                self._jobs.append(
                    _RecordedJob(
                        name=job.name,
                        user=intern(short_name(job.owner or job.user)),
                        queue=job.queue,
                        priority=job.priority,
                        profile=profile,
                        replay=replay,
                        linked=_linked(job, attempts, replay),
                    )
                )
                self._least_bytes += _LEAST_BYTES_OF_JOB + len(job.name)
                if replay.complete and not replay.running_on:
                    profile.runs += 1
                    profile.seconds += replay.runtime
            else:
                self._held += 1
        check_size(self._least_bytes)

    @property
    def links(self) -> set[Links]:
        return {job.linked.links for job in self._jobs}

    def lines(
        self, changes: Iterable[ClusterChange], pruned_until: float | None, links: LinkRecords | None = None
    ) -> Iterator[str]:
        """`links` has the sweeps and the conditions that the jobs' links refer to."""
        origin = min((job.replay.arrival for job in self._jobs), default=self._until)
        # Jobs that were already running arrive first, so that they get their room back before anything else
        # happens.
        opening = 10**-_DIGITS if any(job.replay.running_on for job in self._jobs) else 0

        def at(time: float) -> float:
            return max(round(time - origin, _DIGITS), opening)

        queues, substitutes = self._queues()
        yield f"# {counted(len(self._jobs), 'job')}, from {_time(origin)} (time 0) to {_time(self._until)}."
        yield from (WARNING + warning for warning in self._warnings(substitutes, pruned_until))
        yield f"until: {flow(at(self._until))}"
        yield f"usageHalfLife: {flow(self._fleet.settings.usage_half_life)}"
        yield from _flavor_lines(self._fleet.settings.flavors)
        yield from self._fleet_lines(queues)
        events = cluster_events(changes, self._clusters, origin)
        yield from _listed(
            "events", ({"at": at(e.at), "cluster": e.cluster, "action": e.action} for e in events)
        )
        yield "profiles:"
        yield from (f"  - {{name: {profile.name}, {text[1:]}" for text, profile in self._profiles.items())
        yield "jobs:"
        linked = link_entries([job.linked for job in self._jobs], links) if links else {}
        for job in self._jobs:
            replay = job.replay
            entry = self._job_entry(job, substitutes, 0 if replay.running_on else at(replay.arrival))
            entry |= linked.get(job.linked.id, {})
            yield f"  - {flow(entry if replay.cancel is None else entry | {'cancel': at(replay.cancel)})}"

    def _profile(self, terms: Terms) -> _Profile | None:
        """Returns the profile for these terms, or None if no cluster would take the job."""
        gang = terms.gang
        accepting = tuple(name for name, cluster in self._clusters.items() if not cluster.objection(gang))
        flavors = tuple(name for name in gang.flavors if name in self._flavors)  # Some may have been deleted.
        if not accepting or (gang.flavors and not flavors):
            return None
        if len(accepting) < len(self._clusters.keys() & (gang.clusters or self._clusters)):
            # Simulated clusters take any job, so the job must name those that really would.
            gang = replace(gang, clusters=accepting)
        text = flow(
            entry := scenario_writing.terms_entry(replace(terms, gang=replace(gang, flavors=flavors)))
        )
        if text not in self._profiles:
            try:
                job_from_mapping({"name": "profile", **entry})
            except Invalid:  # The API accepts some mistakes that a file does not, such as the resource `CPU`.
                return None
            self._profiles[text] = _Profile(f"p{len(self._profiles) + 1}", terms.time_limit)
            self._labels.update(_labels_read_by(gang))
            self._has_preferences |= bool(gang.prefer_domain or any(s.prefer_domain for s in gang.sets))
            self._least_bytes += len(text)
        return self._profiles[text]

    def _kept_labels(self, nodes: Sequence[Node]) -> set[str]:
        sharers = Counter(label for node in nodes if self._has_preferences for label in node.labels.items())
        return self._labels | {key for (key, _), count in sharers.items() if count > 1}

    def _job_entry(self, job: _RecordedJob, substitutes: dict[str, QueueSpec], submit: float) -> Entry:
        replay, profile = job.replay, job.profile
        runtime = replay.runtime
        if not replay.complete:
            longest = profile.time_limit or self._until - replay.arrival + 1
            runtime = max(runtime, min(profile.seconds / profile.runs, longest) if profile.runs else longest)
        runtime = round(runtime, _DIGITS)
        return {
            # A copy's number may take its name past the length limit.
            "name": job.name[:MAX_LONG_NAME_LENGTH].rstrip(),
            "profile": profile.name,
            "user": job.user,
            "queue": substitutes[job.queue].name if job.queue in substitutes else job.queue,
            "submit": submit,
            "runtime": runtime,
            "recordedWait": round(replay.wait, _DIGITS),
        } | without_empty(
            priority=job.priority,
            preferClusters=replay.running_on and [replay.running_on],
            # The limit is raised to the runtime, which includes starting, stopping and earlier attempts. The
            # real limit did not count those.
            timeLimit=profile.time_limit and runtime > profile.time_limit and runtime,
        )

    def _queues(self) -> tuple[list[QueueSpec], dict[str, QueueSpec]]:
        """Returns all queues, and the substitutes for those that were deleted or now have children."""
        queues = {queue.name: queue for queue in self._fleet.queues}
        parents, used = {queue.parent for queue in queues.values()}, {job.queue for job in self._jobs}
        substitutes = {name: QueueSpec(name) for name in sorted(used - queues.keys())}
        queues |= substitutes
        for parent in sorted(used & parents):
            stem = parent.encode()[:50].decode(errors="ignore")
            name = next(name for n in count(1) if (name := f"{stem}-own-{n}") not in queues)
            queues[name] = substitutes[parent] = QueueSpec(name, parent)
        return list(queues.values()), substitutes

    def _fleet_lines(self, queues: list[QueueSpec]) -> Iterator[str]:
        """Lists the fleet. Names that differ only in letter case must go in separate YAML documents."""
        clusters = {name: cluster.record.spec for name, cluster in self._clusters.items()}
        specs = {queue.name: queue for queue in queues}
        cluster_parts, queue_parts = _split_by_case(clusters), _split_by_case(specs)
        for part in range(max(cluster_parts.keys() | queue_parts.keys(), default=0) + 1):
            yield from ["---"] * (part > 0)
            yield from _listed(
                "queues", (scenario_writing.queue_entry(specs[name]) for name in queue_parts.get(part, ()))
            )
            yield "clusters:"
            for name in cluster_parts.get(part, ()):
                fields = scenario_writing.cluster_entry(clusters[name]).items()
                yield from (
                    f"  {' ' if n else '-'} {key}: {flow(value)}" for n, (key, value) in enumerate(fields)
                )
                usable = [node for node in self._offered_nodes(name) if node.usable]
                yield from (
                    f"    {line}"
                    for line in _listed(
                        "nodes", scenario_writing.node_entries(usable, self._kept_labels(usable))
                    )
                )

    def _offered_nodes(self, cluster: str) -> Iterator[Node]:
        """A pool's nodes are left out, since the simulator adds those as it needs them."""
        pools = self._clusters[cluster].record.spec.pools
        for node in self._fleet.nodes.get(cluster, ()):
            if pool_of(pools, node):
                continue
            record = self._fleet.node_records.get((cluster, node.name))
            yield less_cordons(node, record.cordons) if record else node

    def _warnings(self, substitutes: dict[str, QueueSpec], pruned_until: float | None) -> Iterator[str]:
        if pruned_until is not None:
            yield f"retention has pruned jobs that finished by {_time(pruned_until)}, so they are missing"
        if deleted := self._ran_on - self._clusters.keys():
            yield f"jobs ran on clusters that are deleted, and whose nodes are unknown: {_some(deleted)}"
        if deleted := {name for name, queue in substitutes.items() if not queue.parent}:
            yield f"these queues are deleted, and are listed with default settings: {_some(deleted)}"
        if moved := {queue.name for queue in substitutes.values() if queue.parent}:
            yield f"these queues are added for the jobs of one that now has queues below it: {_some(moved)}"
        if self._unplaceable:
            yield f"left out {counted(self._unplaceable, 'job')} that none of today's clusters would take"
        if self._held:
            yield f"left out {counted(self._held, 'held job')}"
        if unknown := sum(not job.replay.complete for job in self._jobs):
            yield f"the runtime is an estimate for {counted(unknown, 'job')} that did not run to an end"


def _linked(job: Job, attempts: Sequence[Attempt], replay: Replay) -> LinkedJob:
    passed_at = attempts[0].admitted_at if attempts else job.finished_at or math.inf
    return LinkedJob(job.id, job.name, job.links, replay.arrival, passed_at, job.state is JobState.FAILED)


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Invalid(
            "",
            f"the scenario would be larger than the limit of {MAX_FILE_BYTES >> 20} MiB; "
            "export a shorter period, with --since and --until",
        )


def _labels_read_by(gang: Gang) -> Iterator[str]:
    yield from gang.domain_labels
    for pods in gang.sets:
        yield from (key for key, _ in pods.shape.filter.selector)
        yield from (ONLY_BY_CLAIM + resource for resource in pods.shape.node_filter.devices)
        yield from (requirement.key for term in pods.shape.filter.affinity for requirement in term)


def _flavor_lines(flavors: Iterable[Flavor]) -> Iterator[str]:
    """Keeps their order. A name that differs from another only in letter case starts a new YAML document."""
    seen: set[str] = set()
    for flavor in flavors:
        if flavor.name.casefold() in seen:
            yield "---"
            seen.clear()
        if not seen:
            yield "flavors:"
        seen.add(flavor.name.casefold())
        yield f"  - {flow(record_entry(flavor))}"


def _split_by_case(names: Iterable[str]) -> dict[int, list[str]]:
    seen: Counter[str] = Counter()
    parts: dict[int, list[str]] = {}
    for name in sorted(names):
        parts.setdefault(seen[name.casefold()], []).append(name)
        seen[name.casefold()] += 1
    return parts


def _listed(key: str, entries: Iterable[Entry]) -> Iterator[str]:
    yield f"{key}:"
    yield from (f"  - {flow(entry)}" for entry in entries)


def _some(names: set[str]) -> str:
    return ", ".join(sorted(names)[:_NAMES_SHOWN]) + (" and more" if len(names) > _NAMES_SHOWN else "")


def _time(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"
