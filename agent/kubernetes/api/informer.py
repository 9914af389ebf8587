"""Keeps trimmed copies of one kind's objects current, with a paged list and then a watch."""

from __future__ import annotations

import asyncio
import logging
import random
from collections.abc import Callable, Mapping
from typing import Generic, NoReturn, TypeVar

from agent.kubernetes.api.client import METADATA, METADATA_LIST, WHOLE, ApiClient, ApiError
from agent.kubernetes.api.resources import ApiResource
from dispatcher.formats.parsing.raw import Json

log = logging.getLogger(__name__)

Key = tuple[str, str]  # An object's namespace and name.
_Trimmed = TypeVar("_Trimmed")

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0
_EXPIRED = 410


class Informer(Generic[_Trimmed]):
    def __init__(
        self,
        resource: ApiResource,
        trim: Callable[[Json], _Trimmed | None],
        on_change: Callable[[_Trimmed | None, _Trimmed | None], None],
        query: Mapping[str, str] | None = None,
        *,
        namespace: str = "",
        metadata_only: bool = False,
    ) -> None:
        """`trim` returns None for an object to ignore. `on_change` gets the old copy and the new one."""
        self.items: dict[Key, _Trimmed] = {}
        self.current = False
        # Why the copies are not current. It is None during the first list.
        self.problem: Exception | None = None
        self._path = resource.path(namespace)
        self._trim = trim
        self._on_change = on_change
        self._query = query or {}
        self._item_form, self._list_form = (METADATA, METADATA_LIST) if metadata_only else (WHOLE, WHOLE)

    @property
    def forbidden(self) -> bool:
        return isinstance(self.problem, ApiError) and self.problem.code in (401, 403)

    async def run(self, client: ApiClient, on_health: Callable[[], None]) -> NoReturn:
        """Lists again after any failure, since a restarted server may be unable to resume the watch."""
        pause = _FIRST_PAUSE
        while True:
            try:
                version = await self._list(client)
                while True:
                    version = await self._watch(client, version, on_health)
                    pause = _FIRST_PAUSE
            except Exception as error:
                if not (isinstance(error, ApiError) and error.code == _EXPIRED):
                    if self.problem is None:
                        log.warning("cannot watch %s, and still trying: %s", self._path, error)
                    self.current, self.problem = False, error
                    on_health()
            await asyncio.sleep(random.uniform(0.5, 1) * pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _list(self, client: ApiClient) -> str:
        vanished = set(self.items)
        async for page in client.pages(self._path, self._list_form, self._query):
            for obj in page["items"]:
                vanished.discard(key := _key(obj))
                self._put(key, self._trim(obj))
        for key in vanished:
            self._put(key, None)
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, client: ApiClient, version: str, on_health: Callable[[], None]) -> str:
        async with client.watch(self._path, self._item_form, self._query, version) as events:
            if not self.current:
                self.current, self.problem = True, None
                on_health()
            async for event in events:
                obj = event["object"]
                version = obj["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._put(_key(obj), None if event["type"] == "DELETED" else self._trim(obj))
        return version

    def _put(self, key: Key, new: _Trimmed | None) -> None:
        old = self.items.get(key)
        if new != old:
            if new is None:
                del self.items[key]
            else:
                self.items[key] = new
            self._on_change(old, new)


def _key(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]
