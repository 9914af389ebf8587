"""Writing a value as JSON and reading it back. The module `documents` chooses a codec for each type."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pydantic_core

_Value = TypeVar("_Value")

to_json = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False
).encode

ALWAYS_WRITTEN = object()


def quick_json(value: object) -> str:
    """Much faster than `to_json`. It spells some numbers differently, so no digest may use it."""
    return pydantic_core.to_json(value).decode()


@dataclass(frozen=True, kw_only=True)
class Codec(Generic[_Value]):
    dump: Callable[[_Value], Any]
    load: Callable[[Any], _Value]
    omitted: object = ALWAYS_WRITTEN  # The value for which a record leaves the field out.


def list_of(item: Codec[_Value]) -> Codec[tuple[_Value, ...]]:
    return Codec(
        dump=lambda values: list(map(item.dump, values)),
        load=lambda stored: tuple(map(item.load, stored)),
        omitted=(),
    )


def map_of(item: Codec[_Value]) -> Codec[Mapping[str, _Value]]:
    return Codec(
        dump=lambda entries: {name: item.dump(entries[name]) for name in sorted(entries)},
        load=lambda stored: {name: item.load(value) for name, value in stored.items()},
        omitted={},
    )


def or_null(codec: Codec[_Value]) -> Codec[_Value | None]:
    return Codec(
        dump=lambda value: None if value is None else codec.dump(value),
        load=lambda stored: None if stored is None else codec.load(stored),
    )


@dataclass(frozen=True, kw_only=True)
class StoredField:
    attribute: str
    key: str
    codec: Codec[Any]


class Document(Generic[_Value]):
    """A record as a JSON object, with its keys in the order of `fields`.

    An absent key is read as the value that its codec omits. If the codec omits none, the field takes
    the model's default.
    """

    def __init__(self, record: Callable[..., _Value], fields: Iterable[StoredField]) -> None:
        self.record = record
        self._fields = [(field.attribute, field.key, field.codec) for field in fields]
        self._writers = [
            (attribute, key, codec.dump, codec.omitted) for attribute, key, codec in self._fields
        ]
        self._omitted = {
            attribute: codec.omitted
            for attribute, _, codec in self._fields
            if codec.omitted is not ALWAYS_WRITTEN
        }

    def dump(self, record: _Value) -> dict[str, Any]:
        # Most fields are omitted, and testing identity first finds most of those without a comparison.
        return {
            key: dump(value)
            for name, key, dump, omitted in self._writers
            if (value := getattr(record, name)) is not omitted
            and (omitted is ALWAYS_WRITTEN or value != omitted)
        }

    def load(self, stored: dict[str, Any]) -> _Value:
        given = {
            attribute: codec.load(stored[key]) for attribute, key, codec in self._fields if key in stored
        }
        return self.record(**self._omitted | given)
