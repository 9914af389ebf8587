"""Writes a fleet file that `apply` reads back as the same fleet."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dispatcher.model.configuration import ENTRY_KINDS, LISTS, lists_in
from dispatcher.model.fields import record_fields
from dispatcher.model.fleet import Fleet
from dispatcher.model.notation import Entry, flow, written

_WIDTH = 100


def fleet_document(fleet: Fleet) -> Entry:
    """Entries leave out their defaults. An empty list is written only if the fleet has it, for `--prune`."""
    absent = {"nodes", "lists", *(LISTS - lists_in(fleet))}
    fields = sorted(record_fields(Fleet), key=lambda field: _place(field.name))
    return {
        field.key: written(value, field.type, units=True)
        for field in fields
        if field.name not in absent and (value := getattr(fleet, field.name)) is not None
    }


def fleet_lines(fleet: Fleet) -> list[str]:
    """Each field of an entry has a line of its own, so that a change to it is one line of a diff."""
    return list(_lines(fleet_document(fleet), "", expand=True))


def _place(name: str) -> int:
    """The settings come first, since the lists may be long."""
    return list(ENTRY_KINDS).index(name) if name in ENTRY_KINDS else -1


def _lines(mapping: Entry, indent: str, *, expand: bool = False) -> Iterator[str]:
    for key, value in mapping.items():
        start = f"{indent}{flow(key)}:"
        line = f"{start} {flow(value)}"
        if not (value and isinstance(value, dict | list) and (expand or len(line) > _WIDTH)):
            yield line
            continue
        yield start
        if isinstance(value, dict):
            yield from _lines(value, f"{indent}  ")
        else:
            yield from (line for item in value for line in _item_lines(item, f"{indent}  "))


def _item_lines(item: Any, indent: str) -> list[str]:
    first, *rest = _lines(item, f"{indent}  ") if item and isinstance(item, dict) else [flow(item)]
    return [f"{indent}- {first.lstrip()}", *rest]
