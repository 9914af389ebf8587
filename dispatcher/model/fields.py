"""The fields of a record, read from its annotations.

A record is one of the model's dataclasses or named tuples, such as `JobSpec` or `QueueSpec`. Its class
is the one list of its fields. Each form that it takes is derived from that list, by a module that
says once for each type how a value is written there:

    files      dispatcher.formats.schema, and dispatcher.model.notation
    protobuf   dispatcher.api.messages
    database   dispatcher.store.schema.documents

A field may be `str`, `int`, `float`, `bool`, `Seconds`, `Amounts`, `Capability`, `Resources`, a
`StrEnum`, another record, or a `tuple[X, ...]`, `frozenset[str]` or `Mapping[str, X]` of these. Any may be
`| None`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, dataclass
from enum import StrEnum
from functools import cache
from itertools import repeat
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

_Record = TypeVar("_Record")

Seconds = Annotated[float, "a duration"]  # Files write it as `90s` or `2h`, and protobuf as a Duration.


@dataclass(frozen=True, slots=True)
class RecordField:
    name: str
    key: str  # The name as files and error messages spell it.
    type: Any  # The annotation, without `| None`.
    optional: bool  # Whether the annotation allows None.
    default: Any  # MISSING if the field is required.

    @property
    def required(self) -> bool:
        return self.default is MISSING


@cache
def record_fields(record: Any) -> tuple[RecordField, ...]:
    """The fields of a record's class, in the order of their declaration."""
    if dataclasses.is_dataclass(record):
        defaults = {
            field.name: field.default if field.default_factory is MISSING else field.default_factory()
            for field in dataclasses.fields(record)
        }
    else:
        defaults = record._field_defaults
    found = []
    for name, annotation in get_type_hints(record, include_extras=True).items():
        plain = without_none(annotation)
        found.append(
            RecordField(
                name=name,
                key=camel_case(name),
                type=plain,
                optional=plain is not annotation,
                default=defaults.get(name, MISSING),
            )
        )
    return tuple(found)


def without_none(annotation: Any) -> Any:
    """`X` for the annotation `X | None`. Any other annotation is returned as it is."""
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    [plain] = (part for part in get_args(annotation) if part is not NoneType)
    return plain


def container_of(annotation: Any) -> tuple[Any, Any]:
    """`tuple`, `frozenset` or `Mapping`, and the type of its values. Both are None for any other type."""
    container, parts = get_origin(annotation), get_args(annotation)
    if container in (None, Annotated):
        return None, None
    return container, parts[0] if container is tuple else parts[-1]


def is_enum(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, StrEnum)


def camel_case(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def from_columns(record: Callable[..., _Record], /, **columns: Iterable[Any]) -> Iterator[_Record]:
    """Builds many records from one column of values for each field, matched by name.

    This is much faster than a call with keywords for each record, which matters when there are millions.
    A keyword-only field that has no column gets its default.
    """
    built = map(record, *[columns.pop(name) for name in vars(record)["__match_args__"]])
    for name, values in columns.items():
        built = map(_with_field, built, repeat(name), values)
    return built


def _with_field(record: _Record, name: str, value: object) -> _Record:
    object.__setattr__(record, name, value)  # The record may be frozen, but nobody has seen it yet.
    return record
