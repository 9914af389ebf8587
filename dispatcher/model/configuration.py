"""The fleet's whole configuration, and what applying a file makes of it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from dispatcher.model.errors import Invalid
from dispatcher.model.fields import record_fields
from dispatcher.model.flavors import merged_flavors
from dispatcher.model.fleet import ClusterSpec, Fleet, QueueSpec, Settings
from dispatcher.model.specs import DEFAULT_QUEUE

# The fields of `Fleet` that are lists of named records, and what each record is called.
ENTRY_KINDS = {"clusters": "cluster", "flavors": "flavor", "channels": "channel", "queues": "queue"}
# A file adds to these, unless it prunes them. It replaces any other setting that it gives.
LISTS = frozenset({*ENTRY_KINDS, "priority_classes"})

_SETTINGS = [field.name for field in record_fields(Settings)]


def whole_fleet(queues: Iterable[QueueSpec], clusters: Iterable[ClusterSpec], settings: Settings) -> Fleet:
    values = {name: getattr(settings, name) for name in _SETTINGS}
    return Fleet(queues=tuple(queues), clusters=tuple(clusters), lists=LISTS, **values)


def settings_of(whole: Fleet) -> Settings:
    return Settings(**{name: getattr(whole, name) for name in _SETTINGS})


def lists_in(fleet: Fleet) -> frozenset[str]:
    return fleet.lists | {name for name in LISTS if getattr(fleet, name)}


def check_lists(field: str, names: Collection[str]) -> None:
    if not LISTS.issuperset(names):
        raise Invalid(field, f"may name only {', '.join(sorted(LISTS))}")


def after_applying(whole: Fleet, entries: Fleet, prune: Collection[str] = ()) -> Fleet:
    """The configuration that results. Each list in `prune` loses what `entries` leaves out."""
    values: dict[str, Any] = {
        name: value for name in _SETTINGS if (value := getattr(entries, name)) is not None
    }
    for name in LISTS:
        known = {} if name in prune else by_name(whole, name)
        if name == "queues" and name in prune:
            known = {DEFAULT_QUEUE: by_name(whole, name)[DEFAULT_QUEUE]}
        merged = {**known, **by_name(entries, name)}
        values[name] = tuple(merged.values()) if name in ENTRY_KINDS else merged
    if "flavors" not in prune:
        values["flavors"] = merged_flavors(whole.flavors, entries.flavors)
    return replace(whole, **values)


def left_out(before: Fleet, after: Fleet, name: str) -> list[str]:
    """The names in one list that only `before` has."""
    kept = by_name(after, name)
    return [each for each in by_name(before, name) if each not in kept]


def by_name(fleet: Fleet, name: str) -> Mapping[str, Any]:
    entries = getattr(fleet, name)
    return {entry.name: entry for entry in entries} if name in ENTRY_KINDS else entries
