"""Reads single values. The parsers keep a value's text as it was written, and its field decides its type."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import TypeVar

from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_KEY_LENGTH
from dispatcher.model.text import printable

_Choice = TypeVar("_Choice", bound=StrEnum)

_INTEGER = re.compile(r"([+-]?[0-9]{1,30})(\.0*)?")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Bare(str):
    """A value without quotes, such as `010` or `on`, which one field reads as text and another does not."""

    __slots__ = ()


class Null(Bare):
    """YAML's `null`, `~` or nothing at all."""

    __slots__ = ()


def is_null(value: object) -> bool:
    return value is None or type(value) is Null


def field_name(path: Iterable[str | int]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:MAX_KEY_LENGTH]}" for step in path)
    return printable("".join(steps).removeprefix("."))


def described(value: object) -> str:
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    return "nothing" if is_null(value) else quoted(str(value).lower() if type(value) is bool else str(value))


def suggestion(word: str, known: Iterable[str]) -> str:
    """Advice for an unknown word: the nearest known word, or else the list of them."""
    by_lower_case = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(word[:100].lower(), by_lower_case, n=1, cutoff=0.7):
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    return f"use one of {', '.join(sorted(by_lower_case.values())[:30])}"


def text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    raise Invalid("", f"must be text, not {described(value)}; put it in quotes")


def integer(value: object) -> int:
    if type(value) is int:
        return value
    if isinstance(value, str | float) and (match := _INTEGER.fullmatch(str(value))):
        return int(match[1])
    raise Invalid("", f"must be a whole number such as 4, not {described(value)}")


def number(value: object) -> float:
    if isinstance(value, str | int | float) and _NUMBER.fullmatch(str(value)):
        result = float(str(value))
        if math.isfinite(result):
            return result
    raise Invalid("", f"must be a number such as 2 or 0.5, not {described(value)}")


def boolean(value: object) -> bool:
    if isinstance(value, str | bool) and (word := str(value).lower()) in BOOLEANS:
        return BOOLEANS[word]
    raise Invalid("", f"must be true or false, not {described(value)}")


def choice(choices: type[_Choice], value: object) -> _Choice:
    word = text(value)
    try:
        return choices(word)
    except ValueError:
        raise Invalid("", f"{quoted(word)} is unknown; {suggestion(word, map(str, choices))}") from None
