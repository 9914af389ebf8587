"""The model's values as files write them. It is not in `formats`, since the engine's audit needs it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from typing import Any

from dispatcher.model.fields import Seconds, container_of, record_fields
from dispatcher.model.nodes import Toleration
from dispatcher.model.resources import CPU, Amounts, Capability, Resources, counts_bytes

Entry = dict[str, Any]

# Text that every YAML reader takes as text even without quotes.
PLAIN = re.compile(
    r"(?!(?i:null|true|false|yes|no|on|off)$)[A-Za-z][\w./-]*|[0-9]+[KMGTP]i|([0-9]+[dhms])+", re.ASCII
)
_EXACT_IN_A_FLOAT = 10**15


def flow(value: object) -> str:
    """The value as YAML on one line, using only printable characters."""
    if isinstance(value, str):
        return str(value) if PLAIN.fullmatch(value) else f'"{"".join(map(_escaped, value))}"'
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{flow(key)}: {flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    return repr(value).lower().removesuffix(".0")


def without_empty(**fields: object) -> Entry:
    return {key: value for key, value in fields.items() if value}


def record_entry(
    record: Any, *, always: Collection[str] = (), without: Collection[str] = (), units: bool = False
) -> Entry:
    """The record's fields that differ from their defaults, and those in `always`, as a file writes them."""
    return {
        field.key: written(value, field.type, units=units)
        for field in record_fields(record.__class__)
        if field.name not in without
        and ((value := getattr(record, field.name)) != field.default or field.name in always)
    }


def written(value: Any, annotation: Any, *, units: bool = False) -> Any:
    """With `units`, a duration is written as people do, such as `1h30m`, and otherwise as seconds."""
    if value is None:
        return None
    if annotation in (Amounts, Capability, Resources):
        return quantities(value)
    if annotation is Toleration:
        operator = "Exists" if value.value is None else ""
        return without_empty(key=value.key, operator=operator, value=value.value, effect=value.effect)
    if units and annotation == Seconds:
        return _duration(value)
    container, item = container_of(annotation)
    if container is Mapping:
        return {name: written(each, item, units=units) for name, each in value.items()}
    if container:
        return [written(each, item, units=units) for each in (value if container is tuple else sorted(value))]
    return record_entry(value, units=units) if is_dataclass(value) else value


def quantities(amounts: Amounts) -> Entry:
    return {resource: _quantity(resource, amount) for resource, amount in amounts.items()}


def _quantity(resource: str, amount: int) -> str | float:
    """The amount as an exact quantity. `format_amount` would round it."""
    if resource == CPU:
        return amount / 1000 if amount < _EXACT_IN_A_FLOAT else f"{amount}m"
    if counts_bytes(resource) and amount:
        for power, suffix in zip(range(50, 0, -10), "PTGMK", strict=True):
            if amount % 2**power == 0:
                return f"{amount >> power}{suffix}i"
    return amount


def _duration(seconds: float) -> str | float:
    """The exact duration. `duration_text` would round it."""
    if seconds % 1 or not seconds:
        return seconds
    minutes, rest = divmod(int(seconds), 60)
    parts = ((minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s"))
    return "".join(f"{count}{unit}" for count, unit in parts if count)


def _escaped(letter: str) -> str:
    if not letter.isprintable():
        return f"\\U{ord(letter):08x}"
    return f"\\{letter}" if letter in '"\\' else letter
