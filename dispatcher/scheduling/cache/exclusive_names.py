"""The exclusive resources that jobs have asked for. Each takes a row of every node table, so they are few."""

from __future__ import annotations

import zlib
from dataclasses import replace

from dispatcher.model.exclusive import HOST_PORT, ONE_PER_NODE, is_exclusive
from dispatcher.model.resources import Resources
from dispatcher.model.specs import JobSpec, Terms

MOST_NAMED = 16  # for host ports, and as many for anti-affinities
_GROUPS = 16
_GROUP = f"{ONE_PER_NODE}group-"


class ExclusiveNames:
    def __init__(self) -> None:
        self.requested: frozenset[str] = frozenset()  # by any job since the engine was built
        self._named: dict[str, set[str]] = {HOST_PORT: set(), ONE_PER_NODE: set()}
        self._last: Terms | None = None

    def add(self, terms: Terms) -> bool:
        """Notes what a job requests. Returns whether any of it is new."""
        if terms is self._last:
            return False
        self._last = terms
        new = {name for pods in terms.gang.sets for name in pods.shape.requests if is_exclusive(name)}
        if new <= self.requested:
            return False
        self.requested |= new
        for name in new.difference(_GROUP_NAMES):
            self._named_like(name).add(name)
        return True

    def bounded(self, spec: JobSpec) -> JobSpec:
        """Returns the job with each name that comes after the limit replaced by that of a group.

        The same name always falls in the same group, so pods that conflict are still kept apart. The price is
        that some which do not conflict are kept apart too.
        """
        if not any(is_exclusive(name) for pods in spec.pod_sets for name in pods.requests):
            return spec
        sets = (
            replace(pods, requests=Resources({self._bounded_name(k): n for k, n in pods.requests.items()}))
            for pods in spec.pod_sets
        )
        return replace(spec, pod_sets=tuple(sets))

    def _bounded_name(self, name: str) -> str:
        if not is_exclusive(name) or name in _GROUP_NAMES:
            return name
        named, group = self._named_like(name), _GROUP_NAMES[zlib.crc32(name.encode()) % _GROUPS]
        # A job from before a restart may hold this name as its group, although there is room for names again.
        if len(named) < MOST_NAMED and group not in self.requested:
            named.add(name)
        return name if name in named else group

    def _named_like(self, name: str) -> set[str]:
        return self._named[HOST_PORT if name.startswith(HOST_PORT) else ONE_PER_NODE]


_GROUP_NAMES = [f"{_GROUP}{number}" for number in range(_GROUPS)]
