"""Checks callers' values against the model's annotations.

Left to protobuf, a wrong type would give an error that names no field, and text given for a list would be
split into letters.
"""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import is_dataclass
from functools import cache, partial
from numbers import Integral, Real
from typing import Any

from dispatcher.model.errors import Invalid
from dispatcher.model.fields import RecordField, Seconds, container_of, record_fields, without_none
from dispatcher.model.resources import Amounts, Capability, Resources

_Check = Callable[[str, Any], None]

_SCALARS: dict[type, tuple[type, str]] = {
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),  # A StrEnum counts as text too.
}


def check_type(field: str, value: Any, expected: Any) -> None:
    """Raises `Invalid` for the innermost field whose value does not have the type `expected`."""
    _checker(expected)(field, value)


def several(given: Any) -> Iterable[Any]:
    """The items of an argument that may be either one value or a list of them."""
    return given if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def wrong_type(field: str, wanted: str, value: object) -> Invalid:
    return Invalid(field, f"must be {wanted}, not {reprlib.repr(value)}")


def _require(holds: bool, field: str, wanted: str, value: object) -> None:
    if not holds:
        raise wrong_type(field, wanted, value)


@cache
def _checker(expected: Any) -> _Check:
    """Builds the check for a type. It is cached, since a submission may hold many thousands of specs."""
    if (plain := without_none(expected)) is not expected:
        check = _checker(plain)
        return lambda field, value: None if value is None else check(field, value)
    if expected in (Resources, Amounts, Capability):
        return partial(_check_mapping, int)
    container, item = container_of(expected)
    if container:
        return partial(_check_mapping if container is Mapping else _check_list, item)
    if isinstance(expected, type) and is_dataclass(expected):
        return partial(_check_record, expected, record_fields(expected))
    return partial(_check_scalar, float if expected == Seconds else expected)


def _check_scalar(kind: type, field: str, value: object) -> None:
    accepted, words = next(entry for scalar, entry in _SCALARS.items() if issubclass(kind, scalar))
    _require(isinstance(value, accepted) and isinstance(value, bool) == (kind is bool), field, words, value)


def _check_mapping(expected: Any, field: str, value: Any) -> None:
    _require(isinstance(value, Mapping), field, "a mapping", value)
    for key, item in value.items():
        _require(isinstance(key, str), field, "a mapping with text for keys", value)
        if not _is_plainly(item, expected):
            check_type(f"{field}.{key}", item, expected)


def _check_list(expected: Any, field: str, value: Any) -> None:
    if type(value) is not tuple:
        is_list = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
        _require(is_list, field, "a list or a tuple", value)
    for index, item in enumerate(value):
        if not _is_plainly(item, expected):
            check_type(f"{field}[{index}]", item, expected)


def _check_record(expected: Any, members: tuple[RecordField, ...], field: str, record: object) -> None:
    if not isinstance(record, expected):
        raise wrong_type(field, f"a {expected.__name__}", record)
    for member in members:
        value = getattr(record, member.name)
        if value is member.default or _is_plainly(value, member.type) or (value is None and member.optional):
            continue
        check_type(f"{field}.{member.key}" if field else member.key, value, member.type)


def _is_plainly(value: object, expected: Any) -> bool:
    return type(value) is expected and expected in _SCALARS
