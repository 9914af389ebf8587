"""Holds callers' values to their annotations. Protobuf would name no field, or split text into letters."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from dispatcher.api.values import as_in_files
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import Amounts, Resources

_Check = Callable[[str, Any], None]

_SCALARS: dict[type, tuple[type, str]] = {
    bool: (bool, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),  # which a string enumeration is too
}


def check_type(field: str, value: Any, expected: Any) -> None:
    """Raises `Invalid` for the innermost field that is not as `expected`, a type of the model's."""
    _checker(expected)(field, value)


def several(given: Any) -> Iterable[Any]:
    """For an argument that is one thing or a list of them."""
    return given if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]


def wrong_type(field: str, wanted: str, value: object) -> Invalid:
    return Invalid(field, f"must be {wanted}, not {reprlib.repr(value)}")


def _require(holds: bool, field: str, wanted: str, value: object) -> None:
    if not holds:
        raise wrong_type(field, wanted, value)


@cache
def _checker(expected: Any) -> _Check:
    """Built once for each type, since a submission may hold many thousands of specs."""
    expected = Amounts if expected is Resources else expected
    kind, parts = get_origin(expected) or expected, get_args(expected)
    if kind is UnionType:
        check = _checker(next(part for part in parts if part is not NoneType))
        return lambda field, value: None if value is None else check(field, value)
    if kind is Mapping:
        return partial(_check_mapping, parts[1])
    if kind in (tuple, frozenset):
        return partial(_check_list, parts[0])
    if is_dataclass(kind):
        hints = get_type_hints(kind)
        members = [(f.name, as_in_files(f.name), hints[f.name], f.default) for f in fields(kind)]
        return partial(_check_record, kind, members)
    return partial(_check_scalar, kind)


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


def _check_record(kind: Any, members: list[tuple[str, str, Any, object]], field: str, record: object) -> None:
    if not isinstance(record, kind):
        raise wrong_type(field, f"a {kind.__name__}", record)
    for name, written, expected, default in members:
        if (value := getattr(record, name)) is not default and not _is_plainly(value, expected):
            check_type(f"{field}.{written}" if field else written, value, expected)


def _is_plainly(value: object, expected: Any) -> bool:
    return type(value) is expected and expected in _SCALARS
