"""Splits lists into pages. A page token is the key of the page's last row, so later pages cost no more."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar, cast

from google.protobuf.message import Message

from dispatcher.model.errors import Invalid
from dispatcher.server.runtime.pacing import Pacer

MAX_PAGE_SIZE = 1_000
_PAGE_BYTES = 2**20  # well below the 4 MiB that a client accepts by default

_Message = TypeVar("_Message", bound=Message)


def page_size(requested: int) -> int:
    if requested < 0:
        raise Invalid("pageSize", f"must be 0 or more, not {requested}")
    return min(requested or MAX_PAGE_SIZE, MAX_PAGE_SIZE)


def key_in(page_token: str) -> int | None:
    if page_token and not re.fullmatch(r"[0-9]{1,18}", page_token):
        raise Invalid("pageToken", "is not from this list; give the previous page's `next_page_token`")
    return int(page_token) if page_token else None


def first_page(messages: Iterable[_Message], keys: Sequence[int], size: int) -> tuple[list[_Message], str]:
    """Returns a page and the next page's token. Pass `size` + 1 rows if there are more to follow."""
    page = next(by_bytes(messages), [])[:size]
    return page, str(keys[len(page) - 1]) if len(page) < len(keys) else ""


async def encode_in_parts(pacer: Pacer, parts: Iterable[_Message]) -> _Message:
    """Returns the bytes of one message that merges the parts, which the interceptor sends as they are.

    A long list takes ten times as much memory as a message, and building it at once would hold the loop.
    """
    return cast(_Message, b"".join(await pacer.map(lambda part: part.SerializeToString(), parts)))


def by_bytes(messages: Iterable[_Message]) -> Iterator[list[_Message]]:
    """Groups messages into pages of about 1 MiB."""
    page: list[_Message] = []
    size = 0
    for message in messages:
        page.append(message)
        size += message.ByteSize()
        if size >= _PAGE_BYTES:
            yield page
            page, size = [], 0
    if page:
        yield page
