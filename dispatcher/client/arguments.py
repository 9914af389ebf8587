"""Holds callers' values to their annotations. Protobuf would name no field, or split text into letters."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from dispatcher.api.values import as_in_files
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import Amounts, Resources

_SCALARS: dict[type, tuple[type, str]] = {
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),  # which a string enumeration is too
}


def check_type(field: str, value: Any, expected: Any) -> None:
    """Raises `Invalid` for the innermost field that is not as `expected`, a type of the model's."""
    if type(value) is expected and expected in _SCALARS:
        return
    expected = Amounts if expected is Resources else expected
    kind, parts = get_origin(expected) or expected, get_args(expected)
    if kind is UnionType:
        if value is not None:
            check_type(field, value, next(part for part in parts if part is not NoneType))
    elif kind is Mapping:
        _require(isinstance(value, Mapping), field, "a mapping", value)
        for key, item in value.items():
            _require(isinstance(key, str), field, "a mapping with text for keys", value)
            check_type(f"{field}.{key}", item, parts[1])
    elif kind in (tuple, frozenset):
        is_list = isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)
        _require(is_list, field, "a list or a tuple", value)
        for index, item in enumerate(value):
            check_type(f"{field}[{index}]", item, parts[0])
    elif is_dataclass(kind):
        _check_record(field, value, kind)
    else:
        accepted, words = next(entry for scalar, entry in _SCALARS.items() if issubclass(kind, scalar))
        _require(
            isinstance(value, accepted) and isinstance(value, bool) == (kind is bool), field, words, value
        )


def several(given: Any) -> Iterable[Any]:
    """For an argument that is one thing or a list of them."""
    return given if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def wrong_type(field: str, wanted: str, value: object) -> Invalid:
    return Invalid(field, f"must be {wanted}, not {reprlib.repr(value)}")


def _require(holds: bool, field: str, wanted: str, value: object) -> None:
    if not holds:
        raise wrong_type(field, wanted, value)


def _check_record(field: str, record: object, kind: Any) -> None:
    _require(isinstance(record, kind), field, f"a {kind.__name__}", record)
    for name, written, expected, default in _fields_of(kind):
        if (value := getattr(record, name)) is not default:
            check_type(f"{field}.{written}" if field else written, value, expected)


@cache
def _fields_of(kind: Any) -> list[tuple[str, str, Any, object]]:
    hints = get_type_hints(kind)
    return [(each.name, as_in_files(each.name), hints[each.name], each.default) for each in fields(kind)]
