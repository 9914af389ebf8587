"""What `apply --diff` prints."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from dispatcher.model.fleet_diff import ADD, CHANGE, DELETE, FleetChange

_SIGNS = {ADD: "+", CHANGE: "~", DELETE: "-"}


def change_lines(changes: Sequence[FleetChange]) -> Iterator[str]:
    for change in changes:
        yield f"{_SIGNS[change.action]} {change.kind} {change.name}".rstrip()
        yield from (f"    {line}" for line in change.field_lines())


def change_json(change: FleetChange) -> dict[str, Any]:
    fields = [{"field": f.field, "before": _value(f.before), "after": _value(f.after)} for f in change.fields]
    return {"kind": change.kind, "name": change.name, "action": change.action, "fields": fields}


def _value(text: str | None) -> Any:
    from dispatcher.formats.scenario_writing import as_one_value

    return text and as_one_value(f"value: {text}")["value"]
