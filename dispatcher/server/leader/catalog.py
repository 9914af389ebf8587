"""The committed queues and settings, for checking a call before it reaches the engine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from dispatcher.model.changes import Changes
from dispatcher.model.fleet import QueueSpec, Settings


class Catalog:
    """A catalog is immutable, so any thread may read it. A commit that changes it makes a new one."""

    def __init__(self, queues: Iterable[QueueSpec], settings: Settings) -> None:
        self.queues: Mapping[str, QueueSpec] = {queue.name: queue for queue in queues}
        self.settings = settings
        self._children: dict[str, list[str]] = defaultdict(list)
        for queue in self.queues.values():
            self._children[queue.parent].append(queue.name)

    def after(self, changes: Changes) -> Catalog:
        if not changes.queues and changes.settings is None:
            return self
        queues = {**self.queues, **changes.queues}
        return Catalog(filter(None, queues.values()), changes.settings or self.settings)

    def takes_jobs(self, name: str) -> bool:
        return name in self.queues and not self._children.get(name)

    def with_descendants(self, names: Iterable[str]) -> frozenset[str]:
        found = list(names)
        for name in found:
            found += self._children.get(name, ())
        return frozenset(found)
