"""The differences between two configurations, field by field, for `apply --diff` and the audit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from dispatcher.model.configuration import ENTRY_KINDS, by_name, settings_of
from dispatcher.model.fields import record_fields
from dispatcher.model.fleet import Fleet
from dispatcher.model.notation import flow, written
from dispatcher.model.notifications import Channel

SETTINGS = "settings"
ADD, CHANGE, DELETE = "add", "change", "delete"


@dataclass(frozen=True, slots=True)
class FieldChange:
    """`field` is a path, such as `capability.cpu`. The values are YAML, and None if the field is not set."""

    field: str
    before: str | None = None
    after: str | None = None

    def __str__(self) -> str:
        return f"{self.field}: {self.before or '(none)'} -> {self.after or '(none)'}"


@dataclass(frozen=True, slots=True)
class FleetChange:
    """One entry that is added, changed or deleted. A new or deleted one lists no field that is a default."""

    kind: str  # `cluster`, `flavor`, `channel`, `queue` or `settings`
    name: str  # It is empty for the settings.
    action: str  # `add`, `change` or `delete`
    fields: tuple[FieldChange, ...] = ()

    def field_lines(self) -> list[str]:
        if self.action == CHANGE:
            return list(map(str, self.fields))
        return [f"{each.field}: {each.before or each.after}" for each in self.fields]


def fleet_changes(before: Fleet, after: Fleet) -> list[FleetChange]:
    changes = []
    for name, kind in ENTRY_KINDS.items():
        old, new = by_name(before, name), by_name(after, name)
        changes += [_change(kind, old.get(key), entry) for key, entry in new.items() if old.get(key) != entry]
        changes += [_change(kind, entry, None) for key, entry in old.items() if key not in new]
    plain = (replace(settings_of(each), flavors=(), channels=()) for each in (before, after))
    # A node has the first flavor that it matches, so their order is a setting too.
    orders = ([flavor.name for flavor in each.flavors] for each in (before, after))
    if fields := (*_changed_fields(*plain), *_reordered("flavors", *orders)):
        changes.append(FleetChange(SETTINGS, "", CHANGE, fields))
    return [change for change in changes if change.fields or change.action != CHANGE]


def _change(kind: str, old: Any, new: Any) -> FleetChange:
    if old and new:
        compare = _changed_channel if isinstance(new, Channel) else _changed_fields
        return FleetChange(kind, new.name, CHANGE, tuple(compare(old, new)))
    record: Any = entry.shown() if isinstance(entry := old or new, Channel) else entry
    values = {
        field.key: flow(written(value, field.type, units=True))
        for field in record_fields(record.__class__)
        if field.name != "name" and (value := getattr(record, field.name)) != field.default
    }
    fields = (FieldChange(key, *((text, None) if old else (None, text))) for key, text in values.items())
    return FleetChange(kind, record.name, DELETE if old else ADD, tuple(fields))


def _changed_channel(old: Channel, new: Channel) -> Iterator[FieldChange]:
    if old.url != new.url:
        yield FieldChange("url", flow(old.shown().url), flow(new.shown().url))
    yield from _differences("secretsOf", old.owner or None, new.owner or None)


def _changed_fields(old: Any, new: Any) -> Iterator[FieldChange]:
    for field in record_fields(old.__class__):
        before, after = getattr(old, field.name), getattr(new, field.name)
        if before != after:
            values = (
                None if each == "" else written(each, field.type, units=True) for each in (before, after)
            )
            yield from _differences(field.key, *values)


def _differences(path: str, before: Any, after: Any) -> Iterator[FieldChange]:
    if before == after:
        return
    if _is_named_list(before) and _is_named_list(after):
        before, after = ({entry["name"]: entry for entry in each} for each in (before, after))
        yield from _reordered(path, list(before), list(after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted({*before, *after}):
            yield from _differences(f"{path}.{key}", before.get(key), after.get(key))
    else:
        yield FieldChange(path, *(None if each is None else flow(each) for each in (before, after)))


def _is_named_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(entry, dict) and "name" in entry for entry in value)


def _reordered(path: str, before: list[str], after: list[str]) -> Iterator[FieldChange]:
    """Shows both orders, unless names were only removed, or added at the end."""
    kept = [name for name in before if name in after]
    if after[: len(kept)] != kept:
        yield FieldChange(path, flow(before), flow(after))
