"""Converts Kubernetes objects to plain JSON, and reads that JSON with errors that name the field."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from dispatcher.formats.parsing import scalars
from dispatcher.formats.parsing.scalars import BOOLEANS, Bare, Null, described, field_name
from dispatcher.formats.parsing.yaml_events import TOO_DEEP
from dispatcher.model.checks import check_text
from dispatcher.model.errors import Invalid
from dispatcher.model.job_checks import check_job_text
from dispatcher.model.limits import MAX_JOB_TEXT_BYTES, MAX_NESTING

Json = dict[str, Any]
Path = tuple[str | int, ...]
_Value = TypeVar("_Value")

_OCTAL = re.compile(r"[+-]?0o?[0-7]{1,21}")  # As in `defaultMode: 0644`.
_HEXADECIMAL = re.compile(r"0x[0-9a-fA-F]{1,16}")
_DECIMAL = re.compile(r"[+-]?[0-9]{1,19}")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[+-]?\.(inf|nan)", re.IGNORECASE)

# Kubernetes takes text under these keys, wherever they are. So `args: [010, on]` must stay as it was typed.
_SPARK_SETTINGS = ("sparkConf", "hadoopConf")
_TEXT_KEYS = frozenset(
    {"name", "image", "command", "args", "labels", "annotations", "nodeSelector"}
    | {*_SPARK_SETTINGS, "sparkVersion", "coreRequest", "coreLimit", "memoryOverheadFactor"}
)
# It also takes text under these keys, but only within the given parent key or kind.
_TEXT_KEYS_WITHIN = {
    "env": {"value"},
    "tolerations": {"key", "value"},
    "matchExpressions": {"values"},
    "selector": {"matchLabels"},
    "metadata": {"namespace", "generateName"},
    "resources": {"requests", "limits"},
    "resourcesPerNode": {"requests", "limits"},
    "ConfigMap": {"data"},
    "Secret": {"data", "stringData"},
}


_TEXT_MAPPINGS = frozenset(
    {"labels", "annotations", "nodeSelector", "matchLabels", "requests", "limits", "data", "stringData"}
).union(_SPARK_SETTINGS)
_CONTAINERS = (dict, list, tuple)


class Field:
    """A value in a JSON object, with its path. An absent or null value reads as empty, as in Kubernetes."""

    __slots__ = ("_key", "_parent", "value")

    def __init__(self, value: Any, parent: Field | None = None, key: str | int = "") -> None:
        self.value = value
        self._parent = parent
        self._key = key

    def __getitem__(self, key: str) -> Field:
        return Field(self.mapping().get(key), self, key)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __iter__(self) -> Iterator[Field]:
        if not isinstance(self.value, list | None):
            raise self.invalid(f"must be a list, not {described(self.value)}")
        return (Field(item, self, index) for index, item in enumerate(self.value or ()))

    @property
    def path(self) -> Path:
        return () if self._parent is None else (*self._parent.path, self._key)

    @property
    def name(self) -> str:
        return field_name(self.path)

    def at(self, path: str) -> Field:
        """The field at the end of several keys, such as `spec.template`."""
        field = self
        for key in path.split("."):
            field = field[key]
        return field

    def each(self, path: str) -> list[Field]:
        """The fields at the end of several keys, where `*` stands for each item of a list."""
        fields = [self]
        for key in path.split("."):
            fields = [child for field in fields if field for child in (field if key == "*" else [field[key]])]
        return fields

    def lineage(self) -> list[Field]:
        """The fields from the top down to this one."""
        return [self] if self._parent is None else [*self._parent.lineage(), self]

    def remove(self) -> None:
        if self._parent is not None:
            self._parent.mapping().pop(str(self._key), None)

    def mapping(self) -> Json:
        if isinstance(self.value, dict):
            return self.value
        if self.value is None:
            return {}
        raise self.invalid(f"must be a mapping of keys to values, not {described(self.value)}")

    def items(self) -> list[tuple[str, Field]]:
        return [(key, Field(value, self, key)) for key, value in self.mapping().items()]

    def read(self, parse: Callable[[Any], _Value]) -> _Value:
        try:
            return parse(self.value)
        except Invalid as fault:
            raise (fault.within(self.name) if self.name else fault) from None

    def text(self) -> str:
        return "" if self.value is None else self.read(scalars.text)

    def flag(self) -> bool:
        return self.value is not None and self.read(scalars.boolean)

    def count(self, default: int) -> int:
        count = default if self.value is None else self.read(scalars.integer)
        if not 0 <= count < 2**31:
            raise self.invalid(f"must be between 0 and {2**31 - 1:,}, not {count}")
        return count

    def invalid(self, problem: str) -> Invalid:
        return Invalid(self.name, problem)


def json_text(value: object) -> str:
    """A part of a document as JSON text. Unquoted values get the types that kubectl would give them."""
    try:
        size = len(json.dumps(value, default=str, skipkeys=True, ensure_ascii=False, separators=(",", ":")))
    except (RecursionError, ValueError):
        raise Invalid("", TOO_DEEP) from None
    check_job_text(size)  # This is checked before the slower work, since aliases can make a short file large.
    return json.dumps(_typed(Field(value), "", False, 0), ensure_ascii=False, separators=(",", ":"))


def parse_json(text: str) -> Json:
    """Parses JSON that a client sent, under the same limits as a file."""
    check_text("", text, MAX_JOB_TEXT_BYTES)
    try:
        value = json.loads(text)
    except RecursionError:
        raise Invalid("", TOO_DEEP) from None
    except ValueError as error:
        raise Invalid("", f"is not valid JSON: {error}") from None
    return Field(_typed(Field(value), "", False, 0)).mapping()


def mappings_in(value: Any) -> Iterator[Json]:
    """Every mapping in a JSON value, at any depth."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _typed(field: Field, key: str, as_text: bool, depth: int) -> object:
    """Gives each unquoted value in the field its type. `key` is the nearest key above the field."""
    value = field.value
    if not isinstance(value, _CONTAINERS):
        return field.read(_text if as_text else _scalar)
    if depth >= MAX_NESTING:
        raise Invalid("", TOO_DEEP)
    if not isinstance(value, dict):
        return [
            _typed(Field(item, field, index), key, as_text, depth + 1) for index, item in enumerate(value)
        ]
    all_text = as_text and key in _TEXT_MAPPINGS
    text_keys = _TEXT_KEYS_WITHIN.get(str(value.get("kind")) if "apiVersion" in value else key, ())
    result = {}
    for name, item in field.items():
        wanted = (all_text or name in _TEXT_KEYS or name in text_keys) and type(item.value) is not Null
        result[Field(name, field, name).read(_text)] = _typed(item, name, wanted, depth + 1)
    return result


def _text(value: object) -> str | None:
    if value is None:
        return None
    text = scalars.text(value)
    check_text("", text, MAX_JOB_TEXT_BYTES)
    return text


def _scalar(value: object) -> object:
    if type(value) is Null:
        return None
    if type(value) is Bare:
        value = _unquoted(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise Invalid("", "is not a finite number; if it is text, put it in quotes")
    return value if isinstance(value, int | float) else _text(value)


def _unquoted(text: str) -> object:
    if text.lower() in BOOLEANS and (text.islower() or text.isupper() or text.istitle()):
        return BOOLEANS[text.lower()]
    for pattern, base in ((_OCTAL, 8), (_HEXADECIMAL, 16), (_DECIMAL, 10)):
        if pattern.fullmatch(text):
            return int(text, base)
    if _FLOAT.fullmatch(text):
        return float(text)
    return math.nan if _NOT_FINITE.fullmatch(text) else text
