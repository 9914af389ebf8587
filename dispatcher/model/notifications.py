"""Notifications: the channels that an admin defines, and what a job asks to have sent to them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dispatcher.model.errors import Invalid
from dispatcher.model.secrets import SECRET_NAME

MAX_CHANNELS = 1_000
MAX_NOTIFY_IN_JOB = 16
EVICTED = "Evicted"
MASK = "***"

SECRET_REFERENCE = re.compile(rf"\$\(({SECRET_NAME.pattern})\)")


class NotifyWhen(StrEnum):
    ENDED = "ended"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    EVICTED = "evicted"


@dataclass(frozen=True, slots=True)
class Notify:
    channel: str
    when: NotifyWhen = NotifyWhen.ENDED


@dataclass(frozen=True, slots=True)
class Channel:
    name: str
    url: str  # An Apprise URL, in which `$(NAME)` stands for a secret.
    owner: str = ""  # Whose secrets those are. The server sets it when the channel is applied.
    masked_url: str = ""  # The URL with `MASK` for any credential that it spells out, set likewise.

    def shown(self) -> Channel:
        """The channel as a file has it, without any credential."""
        return Channel(self.name, self.masked_url or self.url)

    @property
    def secrets(self) -> list[str]:
        return sorted(set(SECRET_REFERENCE.findall(self.url)))


@dataclass(frozen=True, slots=True)
class Event:
    """What a message is about. A webhook is sent these fields under their names, so those never change."""

    time: float
    state: str  # A job's or a sweep's final state, or `EVICTED`.
    id: str
    name: str
    user: str
    queue: str
    reason: str = ""
    message: str = ""
    copies: Mapping[str, int] = field(default_factory=dict)  # Only for a sweep: how many, by state.


def parse_notify(text: str) -> Notify:
    """Reads `CHANNEL` or `CHANNEL:WHEN`, which is how flags and annotations write it."""
    channel, colon, when = text.partition(":")
    try:
        return Notify(channel, NotifyWhen(when.lower())) if colon else Notify(channel)
    except ValueError:
        raise Invalid(
            "", f"write CHANNEL or CHANNEL:WHEN, where WHEN is one of {', '.join(NotifyWhen)}"
        ) from None


def notify_text(notify: Iterable[Notify]) -> str:
    return ", ".join(f"{each.channel} when {each.when}" for each in notify)
