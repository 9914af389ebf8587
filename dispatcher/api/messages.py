"""Converts a record to and from the protobuf message whose fields have the same names.

A call may carry many thousands of messages, and touching an empty repeated field costs as much as
touching a full one. So both directions visit only the fields that are set.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, is_dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from dispatcher.api.values import (
    EnumMap,
    amounts_to_proto,
    duration_from_proto,
    duration_to_proto,
    read_each,
    read_map,
    read_resources,
    time_to_proto,
)
from dispatcher.model.errors import Invalid
from dispatcher.model.fields import Seconds, container_of, is_enum, record_fields
from dispatcher.model.resources import Amounts, Capability, Resources, finite_limits

_Record = TypeVar("_Record")
_Message = TypeVar("_Message", bound=Message)

_SCALARS = (str, bytes, int, float, bool)


@dataclass(frozen=True, slots=True, kw_only=True)
class Conversion:
    """How one field's value is written to a message and read from it. `write` may return None to omit it."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


TIME = Conversion(write=time_to_proto, read=lambda time: time.ToNanoseconds() / 10**9)


class MessageMap(Generic[_Record, _Message]):
    """Pairs a record's fields with a message's. A field that is not set takes the model's default.

    Each field is converted according to its type, unless `conversions` has an entry for it. A field that
    only one side has is an error at import, unless `unpaired` lists it.
    """

    def __init__(
        self,
        record: Callable[..., _Record],
        message: type[_Message],
        *,
        unpaired: Collection[str] = (),
        conversions: Mapping[str, Conversion] | None = None,
    ) -> None:
        self._record, self._message = record, message
        descriptors = message.DESCRIPTOR.fields_by_name
        fields = [field for field in record_fields(record) if field.name not in unpaired]
        if odd := {field.name for field in fields} ^ (set(descriptors) - set(unpaired)):
            raise TypeError(
                f"{message.__name__}: {sorted(odd)} must be in both the model and the .proto file"
            )
        self._required = [field.name for field in fields if field.required]
        self._writers: list[tuple[str, Callable[[Any], Any] | None, object]] = []
        self._readers: dict[str, Callable[[Any], Any]] = {}
        for field in fields:
            descriptor = descriptors[field.name]
            # Empty text or an unspecified enum may stand for a default, but False, 0 and [] are values.
            can_be_unset = descriptor.has_presence or field.type is str or is_enum(field.type)
            if field.default and not field.required and not can_be_unset:
                raise TypeError(f"{descriptor.full_name} has a default, so make it `optional` or a message")
            conversion = (conversions or {}).get(field.name) or _conversion(field.type, descriptor, field.key)
            # An empty default need not be written, unless the message can tell it from an unset field.
            unset = None if field.default or descriptor.has_presence else field.default
            write = conversion.write if conversion else None
            self._writers.append((field.name, write, unset))
            if conversion:
                self._readers[field.name] = conversion.read

    def to_proto(self, record: _Record, /, **unpaired: Any) -> _Message:
        """`unpaired` gives the fields that only the message has."""
        for name, write, unset in self._writers:
            if (value := getattr(record, name)) is not unset and value is not None:
                unpaired[name] = write(value) if write else value
        return self._message(**unpaired)

    def from_proto(self, message: _Message) -> _Record:
        return self._record(**self.read_fields(message))

    def read_fields(self, message: _Message) -> dict[str, Any]:
        """The record's arguments. Fields that only the message has are included, without conversion."""
        readers, values = self._readers, {}
        for descriptor, value in message.ListFields():
            name = descriptor.name
            values[name] = readers[name](value) if name in readers else value
        for name in self._required:
            if name not in values:
                empty = getattr(message, name)
                values[name] = readers[name](empty) if name in readers else empty
        return values


def _conversion(annotation: Any, descriptor: Any, key: str) -> Conversion | None:
    """Returns None if protobuf holds the value as it is. `key` names the field in errors."""
    container, item = container_of(annotation)
    if annotation in _SCALARS:
        return None
    if annotation == Seconds:
        return Conversion(write=duration_to_proto, read=lambda value: duration_from_proto(value, key))
    if annotation is Resources:
        return Conversion(write=amounts_to_proto, read=read_resources)
    if annotation == Capability:
        return Conversion(write=finite_limits, read=lambda limits: finite_limits(read_map(limits)))
    if annotation == Amounts:
        return Conversion(write=amounts_to_proto, read=read_map)
    if container is Mapping and item in _SCALARS:
        return Conversion(write=lambda entries: entries or None, read=read_map)
    if container is Mapping:
        return _map(_conversion(item, descriptor.message_type.fields_by_name["value"], ""), key)
    if container and not descriptor.is_repeated:
        # A message such as `Names` wraps the list, so that an empty list differs from an unset one.
        [inner] = descriptor.message_type.fields
        items = _list(container, _conversion(item, inner, ""), key)
        return Conversion(
            write=lambda values: {inner.name: items.write(values)},
            read=lambda wrapper: items.read(getattr(wrapper, inner.name)),
        )
    if container:
        return _list(container, _conversion(item, descriptor, ""), key)
    if is_enum(annotation) and descriptor.enum_type:
        members: EnumMap[Any, Any] = EnumMap(annotation, EnumTypeWrapper(descriptor.enum_type))
        return Conversion(write=members.to_proto, read=lambda number: members.from_proto(number, key))
    if isinstance(annotation, type) and is_dataclass(annotation):
        nested = MessageMap(annotation, GetMessageClass(descriptor.message_type))
        return Conversion(write=nested.to_proto, read=partial(_read_within, key, nested.from_proto))
    raise TypeError(f"{descriptor.full_name} cannot hold a value of the type {annotation}")


def _list(container: Any, item: Conversion | None, key: str) -> Conversion:
    # Iterating over a repeated field ends in a costly exception, which taking a slice avoids.
    if item is None:
        return Conversion(
            write=list if container is tuple else sorted, read=lambda items: container(items[:])
        )
    return Conversion(
        write=lambda values: list(map(item.write, values)),
        read=lambda items: container(read_each(key, items[:], item.read)),
    )


def _map(item: Any, key: str) -> Conversion:
    return Conversion(
        write=lambda entries: {name: item.write(value) for name, value in entries.items()},
        read=lambda entries: {
            name: _read_within(f"{key}.{name}", item.read, entries[name]) for name in sorted(entries)
        },
    )


def _read_within(key: str, read: Callable[[Any], Any], value: Any) -> Any:
    try:
        return read(value)
    except Invalid as error:
        raise (error.within(key) if key else error) from None
