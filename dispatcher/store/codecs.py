"""Parts from which `documents` says how each value is kept as JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")

to_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode


@dataclass(frozen=True)
class Codec(Generic[_Value]):
    dump: Callable[[_Value], Any]
    load: Callable[[Any], _Value]


def optional(codec: Codec[_Value]) -> Codec[_Value | None]:
    return Codec(
        lambda value: None if value is None else codec.dump(value),
        lambda stored: None if stored is None else codec.load(stored),
    )


def many(codec: Codec[_Value]) -> Codec[tuple[_Value, ...]]:
    return Codec(lambda values: list(map(codec.dump, values)), lambda stored: tuple(map(codec.load, stored)))


def code(codes: Callable[[str], _Value]) -> Codec[_Value]:
    """A member of a StrEnum, by its value."""
    return Codec(str, codes)


class Record(Generic[_Value]):
    """An object, from `attribute=(stored name, codec)`.

    Every field is written, so a later change of default does not change what was stored. A field
    that is absent was added since, and takes its default.
    """

    def __init__(self, build: Callable[..., _Value], /, **fields: tuple[str, Codec[Any]]) -> None:
        self.build = build
        self._fields = [(attribute, name, codec) for attribute, (name, codec) in fields.items()]

    @property
    def attributes(self) -> Iterable[str]:
        return [attribute for attribute, _, _ in self._fields]

    @property
    def codec(self) -> Codec[_Value]:
        return Codec(self.dump, self.load)

    def dump(self, value: _Value) -> dict[str, Any]:
        return {name: codec.dump(getattr(value, attribute)) for attribute, name, codec in self._fields}

    def load(self, stored: dict[str, Any]) -> _Value:
        return self.build(
            **{
                attribute: codec.load(stored[name])
                for attribute, name, codec in self._fields
                if name in stored
            }
        )
