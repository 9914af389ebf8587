"""The rules for single values, such as names and durations, whether they come from a file or the API.

Each check raises `Invalid`, and names the field as files spell it. So do those of whole records, which are in
`job_checks.py` and `fleet_checks.py`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from dispatcher.model import limits
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import Toleration
from dispatcher.model.resources import (
    MAX_AMOUNT,
    Amounts,
    format_amount,
)

_Entry = TypeVar("_Entry")

# The range is combining accents, since macOS stores a letter and its accent apart.
_NAME = re.compile(r"\w[\w.@\u0300-\u036f-]*")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_KEY = re.compile(rf"[^\s=]{{1,{limits.MAX_KEY_LENGTH}}}")
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

# One call may repeat a few names thousands of times, so their checks are cached. Only names that pass are
# kept, and those are short, so the cache stays small.
_remembered = lru_cache(maxsize=4096)


def quoted(text: str) -> str:
    """Quotes a user's text for a message, shortened and with control characters escaped."""
    return repr(text) if len(text) <= 70 else f"{text[:60]!r}..."


@_remembered
def check_name(field: str, name: str) -> None:
    """Checks the name of a cluster, queue, flavor, pod set or token. It must be safe as a file name."""
    if not _NAME.fullmatch(name):
        raise Invalid(
            field,
            f"{quoted(name)} is not a valid name; use letters, digits, '_', '-', '.' and '@', "
            "without spaces, and start with a letter or a digit",
        )
    if len(name.encode()) > limits.MAX_NAME_BYTES:
        raise Invalid(field, f"{quoted(name)} is too long; the limit is {limits.MAX_NAME_BYTES} bytes")


def check_text(field: str, text: str, most_bytes: int = limits.MAX_VALUE_BYTES) -> int:
    """Checks the text, and returns its size in bytes."""
    if found := _NOT_TEXT.search(text):
        raise Invalid(field, f"holds {found[0]!r}, which is not a character of text; remove it")
    size = len(text.encode())
    if size > most_bytes:
        raise Invalid(field, f"is {size:,} bytes long; shorten it to the limit of {most_bytes:,}")
    return size


def check_priority(field: str, priority: int) -> None:
    check_range(field, priority, limits.MIN_PRIORITY, limits.MAX_PRIORITY)


def check_range(field: str, number: float, least: float, most: float) -> None:
    if not least <= number <= most:  # This form of the comparison refuses NaN too.
        raise Invalid(field, f"must be between {least:,} and {most:,}, not {number}")


def check_duration(field: str, seconds: float | None, *, zero: bool = True) -> None:
    if seconds is None:
        return
    if not 0 <= seconds <= limits.MAX_DURATION:
        raise Invalid(field, f"must be a duration of 0 to {limits.MAX_DURATION // 86_400:,} days")
    if not (seconds or zero):
        raise Invalid(field, "must be longer than 0; leave it out for the default")


def check_tolerations(tolerations: Sequence[Toleration]) -> None:
    check_size("tolerations", tolerations)
    for index, toleration in enumerate(tolerations):
        if toleration.key:
            check_key(f"tolerations[{index}].key", toleration.key)
        check_text(f"tolerations[{index}].value", toleration.value or "")


def check_amounts(field: str, amounts: Amounts) -> None:
    check_size(field, amounts, limits.MAX_RESOURCES)
    for resource, amount in amounts.items():
        check_key(field, resource)
        if not 0 <= amount <= MAX_AMOUNT:
            raise Invalid(
                f"{field}.{resource}", f"must be between 0 and {format_amount(resource, MAX_AMOUNT)}"
            )


def check_labels(field: str, labels: Mapping[str, str]) -> None:
    check_size(field, labels)
    for key, value in labels.items():
        check_key(field, key)
        check_text(f"{field}.{key}", value)


@_remembered
def check_key(field: str, key: str) -> None:
    if not (_KEY.fullmatch(key) and key.isprintable()):
        raise Invalid(
            field,
            f"{quoted(key)} is not a valid name; use 1 to {limits.MAX_KEY_LENGTH} printable characters, "
            "without spaces or '='",
        )


def check_claimed_name(field: str, name: str) -> None:
    """Checks a name that a sign-on provider gives to a person or a group, such as `/ml/Vision Team`."""
    if not (0 < len(name) <= 255 and name.isprintable() and name == name.strip()):
        raise Invalid(
            field,
            f"{quoted(name)} is not a valid name; use 1 to 255 printable characters, without outer spaces",
        )


def check_long_name(field: str, name: str) -> None:
    if len(name) > limits.MAX_LONG_NAME_LENGTH:
        raise Invalid(field, f"is too long; the limit is {limits.MAX_LONG_NAME_LENGTH} characters")
    if not name or not name.isprintable() or "/" in name or name[0] in "-. " or name[-1] == " ":
        raise Invalid(
            field,
            f"{quoted(name)} is not a valid name; start with a letter or a digit, "
            "and use no '/', control character or trailing space",
        )


def check_namespace(field: str, name: str) -> None:
    if not _NAMESPACE.fullmatch(name):
        raise Invalid(
            field, f"{quoted(name)} is not a valid namespace; use up to 63 lower-case letters, digits and '-'"
        )


def check_names(field: str, names: Sequence[str], check: Callable[[str, str], None]) -> None:
    check_size(field, names)
    for index, name in enumerate(names):
        check(f"{field}[{index}]", name)


def check_size(field: str, entries: Collection[object], most: int = limits.MAX_ENTRIES) -> None:
    if len(entries) > most:
        raise Invalid(field, f"has {len(entries):,} entries; the limit is {most:,}")


def check_each(field: str, entries: Iterable[_Entry], check: Callable[[_Entry], None]) -> None:
    for index, entry in enumerate(entries):
        try:
            check(entry)
        except Invalid as error:
            raise error.within(f"{field}[{index}]") from None


def check_unique(field: str, names: Iterable[str]) -> None:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        # Names become file names, and some file systems ignore letter case.
        earlier = first.setdefault(name.casefold(), index)
        if earlier != index:
            raise Invalid(
                f"{field}[{index}].name",
                f"{quoted(name)} repeats the name of {field}[{earlier}]; give each a name of its own",
            )
