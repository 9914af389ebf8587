"""Words an event as a message. Users' text in it stays text, wherever the message is shown."""

from __future__ import annotations

import re
from collections.abc import Callable

from dispatcher.model.notifications import Event
from dispatcher.model.text import printable
from dispatcher.model.wording import joined

_BREAK = "\u200b"  # A space of no width. It keeps a pattern from being recognised, and is not seen.
_ENDINGS = {"Succeeded": "succeeded", "Failed": "failed", "Cancelled": "was cancelled"}
_MEANINGLESS_IN_CHAT = re.compile(r"[^\W_](?:[^\W_]|[ .,()-]|: |(?<=[^\W_])_(?=[^\W_]))*")
_IN_CODE = str.maketrans({"`": "'", "@": f"@{_BREAK}", "<": "\u2039", ">": "\u203a", "\\": "\u29f5"})


def as_plain_text(text: str) -> str:
    """For a destination that interprets nothing."""
    return printable(text)


def as_mail_text(text: str) -> str:
    """A mail reader would decode `=?utf-8?...?=` in a subject, into anything at all."""
    return printable(text).replace("=?", f"={_BREAK}?")


def as_chat_text(text: str) -> str:
    """Chat services find markdown, links and mentions even in plain text, and none of them in a code span.

    Some do not know code spans, and Apprise looks for mentions inside them, so those are broken up as well.
    """
    if _MEANINGLESS_IN_CHAT.fullmatch(text):
        return text
    return text and f"`{printable(text).translate(_IN_CODE)}`"


def message_for(event: Event, as_text: Callable[[str], str]) -> tuple[str, str]:
    """Returns the title and the body. The body repeats the title, since some services show no title."""
    subject = f"{'Sweep' if event.copies else 'Job'} {as_text(event.name)}"
    evicted = "had copies evicted" if event.copies else "was evicted"
    title = f"{subject} {_ENDINGS.get(event.state, evicted)}"
    lines = [
        title,
        ", ".join(f"{count:,} {state.lower()}" for state, count in event.copies.items() if count),
        joined(event.reason, as_text(event.message)),
        f"Submitted by {as_text(event.user)} to the queue {as_text(event.queue)}.",
        f"For more, run: dispatcher {'sweep' if event.copies else 'show'} {event.id}",
    ]
    return title, "\n".join(filter(None, lines))
