"""The committed queues and settings, for checking a call before it reaches the engine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property

from dispatcher.model.changes import Changes
from dispatcher.model.fleet import QueueSpec, Settings
from dispatcher.model.sign_on import Person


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

    def queues_of(self, person: Person) -> frozenset[str] | None:
        """The queues that the person may use, or None if they are an admin."""
        if not set(self.settings.admin_groups).isdisjoint(person.groups):
            return None
        keys = [("user", _user_key(person.name)), *(("group", group) for group in person.groups)]
        return self.with_descendants({queue for key in keys for queue in self._listing.get(key, ())})

    @cached_property
    def _listing(self) -> Mapping[tuple[str, str], list[str]]:
        """The queues that list each user and each group."""
        listing = defaultdict(list)
        for queue in self.queues.values():
            for user in queue.users:
                listing["user", _user_key(user)].append(queue.name)
            for group in queue.groups:
                listing["group", group].append(queue.name)
        return listing


def _user_key(name: str) -> str:
    """Email addresses match in any letter case. Beyond ASCII, two people's names could fold into one."""
    return name.lower() if "@" in name and name.isascii() else name
