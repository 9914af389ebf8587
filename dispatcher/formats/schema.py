"""Builds pydantic types for files from the model's fields, and rewords pydantic's errors for users."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any, Required, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    FailFast,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from dispatcher.formats.parsing import scalars
from dispatcher.formats.parsing.durations import parse_duration
from dispatcher.formats.parsing.quantities import parse_limit, parse_quantity
from dispatcher.formats.parsing.scalars import Null, described, field_name, is_null, suggestion
from dispatcher.formats.pods import TolerationOperator, toleration
from dispatcher.model.errors import Invalid
from dispatcher.model.fields import Seconds, container_of, is_enum, record_fields
from dispatcher.model.nodes import Effect, Toleration
from dispatcher.model.notifications import Channel, Notify, parse_notify
from dispatcher.model.resources import CPU, GPU, MEMORY, PODS, Amounts, Capability, Resources, finite_limits

_Value = TypeVar("_Value")

_CAMEL_CASE = ConfigDict(alias_generator=to_camel)
_NULL_TYPES = frozenset({type(None), Null})
_WELL_KNOWN_RESOURCES = frozenset({CPU, MEMORY, PODS, GPU})


def read_with(read: Callable[[Any], object]) -> PlainValidator:
    return PlainValidator(_reporting(read))


def built_with(build: Callable[[Any], object]) -> AfterValidator:
    return AfterValidator(_reporting(build))


def keys_for(record: type, *, without: Collection[str] = ()) -> dict[str, Any]:
    """The type of each key with which a file gives one of the record's fields, by the field's name."""
    keys: dict[str, Any] = {}
    for field in record_fields(record):
        if field.name not in without:
            key = file_type(field.type)
            keys[field.name] = Required[key] if field.required else key
    return keys


def entry_of(keys: Mapping[str, Any], *validators: BeforeValidator | AfterValidator) -> Any:
    """The type of a mapping with these keys, in camel case. It is read as a dict of those given."""
    entry: Any = TypedDict("Entry", dict(keys), total=False)  # type: ignore[misc]
    return Annotated[with_config(_CAMEL_CASE)(entry), *validators, _known_keys(keys)]


def list_of(item: Any) -> Any:
    return Annotated[tuple[item, ...], FailFast()]


def file_type(annotation: Any) -> Any:
    if annotation in _FILE_TYPES:
        return _FILE_TYPES[annotation]
    container, item = container_of(annotation)
    if container is Mapping:
        values = TypeAdapter[Any](file_type(item))
        read = partial(
            _mapping, lambda _, value: validated(values, {} if is_null(value) else value), "{name: ...}"
        )
        return Annotated[Any, read_with(read)]
    if container:
        items = list_of(file_type(item))
        return items if container is tuple else Annotated[items, built_with(container)]
    if is_enum(annotation):
        return Annotated[annotation, read_with(partial(scalars.choice, annotation))]
    return entry_of(keys_for(annotation), built_with(lambda entry: annotation(**entry)))


def _known_keys(names: Collection[str]) -> BeforeValidator:
    """Refuses unknown keys. A key without a value counts as left out."""
    known = frozenset(map(to_camel, names))

    def given(value: object) -> object:
        if not isinstance(value, dict):
            raise Invalid("", f"must be a mapping of keys to values, not {described(value)}")
        if not known.issuperset(value):
            key = str(next(key for key in value if key not in known))
            raise Invalid(field_name([key]), f"unknown key; {suggestion(key, known)}")
        if _NULL_TYPES.isdisjoint(map(type, value.values())):
            return value
        return {key: item for key, item in value.items() if not is_null(item)}

    return BeforeValidator(_reporting(given))


def validated(schema: TypeAdapter[Any], value: object) -> Any:
    """Validates a value, and raises `Invalid` for its first error."""
    try:
        return schema.validate_python(value)
    except ValidationError as errors:
        error = errors.errors(include_url=False)[0]
    path = field_name(error["loc"])
    if error["type"] == "value_error":
        fault: Invalid = error["ctx"]["error"].args[0]
        raise fault.within(path) if path else fault
    if error["type"] == "missing":
        raise Invalid(path, "is required; add it")
    if error["type"] == "tuple_type":
        raise Invalid(path, f"must be a list such as [a, b], not {described(error['input'])}")
    raise Invalid(path, error["msg"])


def _reporting(function: Callable[[Any], object]) -> Callable[[Any], object]:
    def report(value: object) -> object:
        try:
            return function(value)
        except Invalid as fault:
            raise ValueError(fault) from None  # Pydantic adds the field's path only to a ValueError.

    return report


def _mapping(read: Callable[[str, object], _Value], example: str, value: object) -> dict[str, _Value]:
    if not isinstance(value, Mapping):
        raise Invalid("", f"must be a mapping such as {example}, not {described(value)}")
    result = {}
    for key, item in value.items():
        name = scalars.text(key)
        try:
            result[name] = read(name, item)
        except Invalid as fault:
            raise fault.within(field_name([name])) from None
    return result


def _amounts(parse: Callable[[str, object], int]) -> PlainValidator:
    def amount(resource: str, value: object) -> int:
        if resource not in _WELL_KNOWN_RESOURCES and resource.lower() in _WELL_KNOWN_RESOURCES:
            raise Invalid("", f"letter case matters in a resource's name; write {resource.lower()!r}")
        return parse(resource, value)

    return read_with(partial(_mapping, amount, "{cpu: 2, memory: 4Gi}"))


def _toleration(entry: dict[str, Any]) -> Toleration:
    operator = entry.get("operator", TolerationOperator.EQUAL)
    return toleration(
        key=entry.get("key", ""), operator=operator, value=entry.get("value", ""), effect=entry.get("effect")
    )


Text = Annotated[str, read_with(scalars.text)]
Integer = Annotated[int, read_with(scalars.integer)]
Duration = Annotated[float, read_with(parse_duration)]
Quantities = Annotated[dict[str, int], _amounts(parse_quantity)]
TextByName = Annotated[
    dict[str, str], read_with(partial(_mapping, lambda _, value: scalars.text(value), "{name: value}"))
]

_FILE_TYPES: dict[object, Any] = {
    str: Text,
    int: Integer,
    float: Annotated[float, read_with(scalars.number)],
    bool: Annotated[bool, read_with(scalars.boolean)],
    Seconds: Duration,
    Amounts: Quantities,
    Capability: Annotated[dict[str, int], _amounts(parse_limit), built_with(finite_limits)],
    Resources: Annotated[Quantities, built_with(Resources)],
    Mapping[str, str]: TextByName,
    Mapping[str, int]: Annotated[
        dict[str, int], read_with(partial(_mapping, lambda _, value: scalars.integer(value), "{name: 10}"))
    ],
}
# A file writes a toleration as Kubernetes does, with an operator.
_FILE_TYPES[Toleration] = entry_of(
    {"key": Text, "operator": file_type(TolerationOperator), "value": Text, "effect": file_type(Effect)},
    built_with(_toleration),
)
_FILE_TYPES[Channel] = entry_of(
    keys_for(Channel, without=("owner", "masked_url")), built_with(lambda entry: Channel(**entry))
)
# An entry of `notify` may also be written as a flag's value is.
_FILE_TYPES[Notify] = Annotated[
    file_type(Notify),
    BeforeValidator(
        _reporting(lambda value: asdict(parse_notify(value)) if isinstance(value, str) else value)
    ),
]
