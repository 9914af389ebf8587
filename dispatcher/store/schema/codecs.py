"""Parts from which `documents` says how each value is kept as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")

to_json = json.JSONEncoder(
    separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False
).encode


_ALWAYS_WRITTEN = object()


@dataclass(frozen=True)
class Codec(Generic[_Value]):
    dump: Callable[[_Value], Any]
    load: Callable[[Any], _Value]
    empty: object = _ALWAYS_WRITTEN  # the value that a record leaves out


def optional(codec: Codec[_Value]) -> Codec[Any]:
    """For a field of a record that may be None."""
    return Codec(codec.dump, codec.load, empty=None)


def many(codec: Codec[_Value]) -> Codec[tuple[_Value, ...]]:
    return Codec(
        lambda values: list(map(codec.dump, values)), lambda stored: tuple(map(codec.load, stored)), empty=()
    )


def code(codes: Callable[[str], _Value]) -> Codec[_Value]:
    """A member of a StrEnum, by its value."""
    return Codec(str, codes)


class Record(Generic[_Value]):
    """An object, from `attribute=(stored name, codec)`.

    Only what is empty is left out, so a later change of default does not change what was stored.
    A number, flag or record that is absent was added since, and takes the model's default.
    """

    def __init__(self, build: Callable[..., _Value], /, **fields: tuple[str, Codec[Any]]) -> None:
        self.build = build
        self.attributes = list(fields)
        self.codec = Codec(self.dump, self.load)
        self._fields = [(attribute, name, codec) for attribute, (name, codec) in fields.items()]
        self._values = attrgetter(*fields)
        self._writers = [(name, codec.dump, codec.empty) for name, codec in fields.values()]
        self._empty = {a: codec.empty for a, _, codec in self._fields if codec.empty is not _ALWAYS_WRITTEN}

    def dump(self, value: _Value) -> dict[str, Any]:
        # Most fields are empty, and most of those are the very object, which is quick to see.
        return {
            name: dump(field)
            for (name, dump, empty), field in zip(self._writers, self._values(value), strict=True)
            if field is not empty and (empty is _ALWAYS_WRITTEN or field != empty)
        }

    def load(self, stored: dict[str, Any]) -> _Value:
        given = {
            attribute: codec.load(stored[name]) for attribute, name, codec in self._fields if name in stored
        }
        return self.build(**self._empty | given)
