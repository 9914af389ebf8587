"""Times, amounts and enumerations, to and from their protobuf forms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast, overload

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from dispatcher.model.errors import Invalid
from dispatcher.model.fields import camel_case
from dispatcher.model.resources import Amounts, Resources

_NANOS = 10**9
_MAX_INT64 = 2**63 - 1
# The ranges that protobuf gives these types: 10,000 years, and the years 1 to 9999.
_DURATIONS = range(-315_576_000_000, 315_576_000_001)
_TIMES = range(-62_135_596_800, 253_402_300_800)

_Member = TypeVar("_Member", bound=StrEnum)
_Number = TypeVar("_Number", bound=int)
_Value = TypeVar("_Value")
_Message = TypeVar("_Message", bound=Message)


def duration_to_proto(seconds: float | None) -> Duration | None:
    if seconds is None:
        return None
    if not _DURATIONS.start <= seconds < _DURATIONS.stop:
        raise Invalid("", f"a duration of {seconds} seconds is out of range")
    whole, nanos = divmod(round(abs(seconds) * _NANOS), _NANOS)
    return Duration(seconds=whole, nanos=nanos) if seconds >= 0 else Duration(seconds=-whole, nanos=-nanos)


@overload
def read_duration(message: Message, field: str) -> float | None: ...
@overload
def read_duration(message: Message, field: str, default: float) -> float: ...
def read_duration(message: Message, field: str, default: float | None = None) -> float | None:
    """The seconds in a message's Duration field, or the default if it was left out."""
    if not message.HasField(field):
        return default
    return duration_from_proto(getattr(message, field), camel_case(field))


def duration_from_proto(value: Duration, field: str) -> float:
    if value.seconds not in _DURATIONS or abs(value.nanos) >= _NANOS or value.seconds * value.nanos < 0:
        raise Invalid(field, "is not a valid duration; give one of less than 10,000 years")
    return (value.seconds * _NANOS + value.nanos) / _NANOS


def time_to_proto(time: float | None) -> Timestamp | None:
    if time is None:
        return None
    if not _TIMES.start <= time < _TIMES.stop:
        raise Invalid("", f"the time {time} is not in the years 1 to 9999")
    seconds, fraction = divmod(time, 1)
    return Timestamp(seconds=int(seconds), nanos=min(round(fraction * _NANOS), _NANOS - 1))


@overload
def read_time(message: Message, field: str) -> float | None: ...
@overload
def read_time(message: Message, field: str, default: float) -> float: ...
def read_time(message: Message, field: str, default: float | None = None) -> float | None:
    """The time in a message's Timestamp field, or the default if it was left out."""
    if not message.HasField(field):
        return default
    value: Timestamp = getattr(message, field)
    if value.seconds not in _TIMES or not 0 <= value.nanos < _NANOS:
        raise Invalid(camel_case(field), "is not a valid time; give one in the years 1 to 9999")
    return value.seconds + value.nanos / _NANOS


def amounts_to_proto(amounts: Amounts) -> dict[str, int]:
    """Clamps each amount to 64 bits, which the sum over many waiting jobs can exceed."""
    return {name: min(amount, _MAX_INT64) for name, amount in amounts.items()}


def read_map(entries: Mapping[str, _Value]) -> dict[str, _Value]:
    """Sorts the entries, since a protobuf map has a different order in every process."""
    return {key: entries[key] for key in sorted(entries)} if entries else {}


def read_resources(amounts: Amounts) -> Resources:
    """Equal amounts mostly share one object, which saves time in large calls and memory in large fleets."""
    names = sorted(amounts)
    entries = [(name, amounts[name]) for name in names]
    # The names have not been validated yet, so long ones are kept out of the cache.
    return _shared_resources(*entries) if len("".join(names)) < 1_000 else Resources(dict(entries))


@lru_cache(maxsize=4096)
def _shared_resources(*entries: tuple[str, int]) -> Resources:
    return Resources(dict(entries))


def read_each(field: str, messages: Iterable[_Message], read: Callable[[_Message], _Value]) -> list[_Value]:
    """Converts each entry of a repeated field, and adds the entry's index to the path of any error."""
    values: list[_Value] = []
    try:
        for message in messages:
            values.append(read(message))
    except Invalid as error:
        raise error.within(f"{field}[{len(values)}]") from None
    return values


def read_code(codes: type[_Member], text: str) -> _Member:
    """Reads a member of `codes`. A code that a later release added is returned as a plain string."""
    try:
        return codes(text)
    except ValueError:
        return cast(_Member, text)


class EnumMap(Generic[_Member, _Number]):
    """Pairs the members of a model's enumeration with the protobuf values of the same names."""

    def __init__(self, members: type[_Member], wrapper: Any) -> None:
        prefix = wrapper.Name(0).removesuffix("UNSPECIFIED")
        self._members = {n: members[name.removeprefix(prefix)] for name, n in wrapper.items() if n}
        self._numbers: dict[_Member | None, _Number] = {member: n for n, member in self._members.items()}
        self._numbers[None] = wrapper.Value(f"{prefix}UNSPECIFIED")

    def to_proto(self, member: _Member | None) -> _Number:
        return self._numbers[member]

    def from_proto(self, number: _Number, field: str) -> _Member:
        if number not in self._members:
            raise Invalid(field, f"must be one of {', '.join(self._members.values())}")
        return self._members[number]

    def from_optional(self, number: _Number, field: str) -> _Member | None:
        return self.from_proto(number, field) if number else None
