"""Durations: seconds, or parts with units such as `90s`, `1h30m` and `2d`, or Slurm's `2-12:00:00`."""

from __future__ import annotations

import re
from decimal import Decimal

from dispatcher.formats.parsing.scalars import described
from dispatcher.model.checks import check_duration
from dispatcher.model.errors import Invalid

_UNITS = tuple(map(Decimal, ("86400", "3600", "60", "1", "0.001")))
_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_SECONDS = re.compile(rf"{_NUMBER}(?:[eE][+-]?[0-9]{{1,3}})?")
# Each unit may appear once, largest first, so that `1m30m` is refused. So is `M`, which might mean months.
_PARTS = re.compile(" ?".join(rf"(?:({_NUMBER}) ?{unit})?" for unit in ("[dD]", "[hH]", "m", "[sS]", "ms")))
# Slurm's `1:30` means a minute and a half, where most people would mean hours, so that form is refused.
_CLOCK = re.compile(r"(?:([0-9]{1,9})-|(?=.*:.*:))([0-9]{1,9}):([0-5][0-9])(?::([0-5][0-9]))?")


def parse_duration(value: object) -> float:
    text = str(value).strip() if isinstance(value, str | int | float) else ""
    if _SECONDS.fullmatch(text):
        seconds = float(text)
    elif text and (match := _PARTS.fullmatch(text) or _CLOCK.fullmatch(text)):
        parts = zip(match.groups(), _UNITS, strict=False)
        seconds = float(sum(Decimal(count) * unit for count, unit in parts if count))
    elif text.startswith("-"):
        raise Invalid("", f"{described(value)} is negative; a duration is 0 or more")
    else:
        raise Invalid("", f"{described(value)} is not a duration; write seconds, or 90s, 5m, 1h30m or 2d")
    check_duration("", seconds)
    return seconds
