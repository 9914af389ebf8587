"""Formats and parses times as people write them: a date, a time of day, or a duration ago.

A time without a zone is local.
"""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import product

from dispatcher.formats.parsing.durations import parse_duration
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid

_DAYS_AGO = {"today": 0, "yesterday": 1}
_WORDED = re.compile(r"(\d+(?:\.\d+)?) ?(w|week|day|hour|hr|minute|min|second|sec)s?")
_UNIT_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_UNIX_TIME = re.compile(r"[0-9]{10}(\.[0-9]+)?")
_YEAR = re.compile(r"(19[7-9]|2[01][0-9])[0-9]")
_BARE_DATE = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])")

_DATES = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p", "%I%p")
_ZONED_CLOCKS = (*_CLOCKS, *(f"{clock}%z" for clock in _CLOCKS))
_FORMS = (*_DATES, *(f"{date} {clock}" for date, clock in product(_DATES, _ZONED_CLOCKS)))


def time_text(time: float | None) -> str:
    return "" if time is None else f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def parse_time(text: str, now: float) -> float:
    words = " ".join(text.lower().split())
    if words == "now":
        return now
    if _UNIX_TIME.fullmatch(words):
        return float(words)
    if _YEAR.fullmatch(words):
        raise Invalid("", f"{quoted(text)} could be a year or seconds ago; write {words}-01-01 or {words}s")
    if (ago := _duration_ago(text)) is not None:
        return now - ago
    moments = _readings(words.upper(), datetime.fromtimestamp(now))
    if not moments:
        raise Invalid(
            "",
            f"{quoted(text)} is not a date, a time or a duration ago; "
            "write it like 2026-03-01, '2026-03-01 14:30', 14:30 or 2h",
        )
    if len(moments) > 1:
        dates = " or ".join(f"{moment:%Y-%m-%d}" for moment in sorted(moments))
        raise Invalid("", f"{quoted(text)} is ambiguous, as day and month could be either way; write {dates}")
    return _timestamp(moments.pop(), text)


def _duration_ago(text: str) -> float | None:
    span = re.sub(r"(?i)^-| *ago$", "", text.strip())
    if _BARE_DATE.fullmatch(span) or ":" in span:  # Here `14:30:00` is a time of day.
        return None
    if match := _WORDED.fullmatch(span.lower()):
        span = f"{float(match[1]) * _UNIT_SECONDS[match[2][0]]}"
    with suppress(Invalid):
        return parse_duration(span)
    return None


def _readings(text: str, now: datetime) -> set[datetime]:
    text = re.sub(r" ?(UTC|GMT|Z)$", "+00:00", text)
    text = re.sub(r" (?=[AP]M\b|[+-]\d\d:?\d\d$)", "", text)
    day, _, clock = text.partition(" ")
    if day.lower() in _DAYS_AGO:
        text = f"{now - timedelta(days=_DAYS_AGO[day.lower()]):%Y-%m-%d} {clock}".strip()
    elif re.match(r"\d\d?(:|[AP]M)", text):
        text = f"{now:%Y-%m-%d} {text}"
    # `fromisoformat` accepts any character between date and time, so it would read a date's zone as a time.
    if not re.fullmatch(r"\d{4}-\d\d-\d\d[+-].*", text):
        with suppress(ValueError):
            return {datetime.fromisoformat(text)}
    text = re.sub(r"^(\d+)[/.](\d+)[/.]", r"\1-\2-", text).replace(",", "")
    text = re.sub(r"(?<=\d)T(?=\d)", " ", text)
    moments = set()
    for form in _FORMS:
        with suppress(ValueError):
            moments.add(datetime.strptime(text, form))
    return moments


def _timestamp(moment: datetime, text: str) -> float:
    if not 1970 <= moment.year < 9999:
        raise Invalid("", f"{quoted(text)} is out of range; give a year from 1970 to 9998")
    if moment.timestamp() < moment.replace(fold=1).timestamp():
        raise Invalid("", f"{quoted(text)} came twice, as the clocks went back; add a zone, such as +01:00")
    return moment.timestamp()
