"""What a page is given for one request: the caller, checked query parameters, and a way to render."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from aiohttp import web

from dispatcher.model.checks import check_text, quoted
from dispatcher.model.errors import Invalid
from dispatcher.server.auth.access import Caller
from dispatcher.web.auth.sessions import SERVER, Session
from dispatcher.web.queue_history import QueueHistory
from dispatcher.web.rendering import render

QUEUE_HISTORY = web.AppKey("history", QueueHistory)

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Slice(Generic[_Item]):
    """One page of a list that is all in memory."""

    items: Sequence[_Item]
    number: int  # the first page is 1
    pages: int
    total: int


class PageContext:
    def __init__(self, request: web.Request, caller: Caller, session: Session) -> None:
        self.request = request
        self.caller = caller
        self.session = session
        self.server = request.app[SERVER]
        self.leader = self.server.leader

    def text(self, name: str) -> str:
        text = self.request.query.get(name, "").strip()
        check_text(name, text)
        return text

    def choice(self, name: str, choices: Collection[str], default: str = "") -> str:
        text = self.text(name)
        if text and text not in choices:
            raise Invalid(name, f"{quoted(text)} is not known here; give one of: {', '.join(choices)}")
        return text or default

    def resource(self, present: Sequence[str], default: str = "") -> tuple[str, list[str]]:
        """Returns the chosen resource, and those to offer. A choice outlasts the nodes that had it."""
        chosen = self.text("resource") or default
        return chosen, [*present, chosen] if chosen and chosen not in present else list(present)

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text and not re.fullmatch(r"[1-9][0-9]{0,17}", text):
            raise Invalid(name, f"{quoted(text)} is not a whole number from 1")
        return int(text) if text else None

    def slice(self, items: Sequence[_Item], size: int) -> Slice[_Item]:
        """Returns the requested page of the list, or the last page if the list has shrunk below it."""
        pages = max(1, -(-len(items) // size))
        number = min(self.number("page") or 1, pages)
        return Slice(items[(number - 1) * size : number * size], number=number, pages=pages, total=len(items))

    async def page(self, template: str, status: int = 200, /, **values: object) -> web.Response:
        """Renders the template on another thread, so `values` must hold nothing that the engine changes."""
        values.update(viewer=self.caller, now=self.leader.clock.now())
        return await asyncio.to_thread(render, self.request, template, status, **values)
