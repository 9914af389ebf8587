"""Collecting logs, from a backend or from a dispatcher."""

import asyncio
from collections import defaultdict
from contextlib import aclosing

from dispatcher.model.logs import LogCursor, LogRequest
from dispatcher.server.auth.access import Caller
from tests.support.assignments import until


class Collected:
    """Reads in the background. Awaiting it waits for the end, and raises what the reading did."""

    def __init__(self):
        self.chunks = []
        self.whole = self._task = None

    @classmethod
    def from_backend(cls, backend, attempt, **request):
        self = cls()

        async def send(output):
            self.chunks.append(output)

        async def read():
            self.whole = await backend.logs.read(LogRequest(attempt, **request), send)

        self._task = asyncio.create_task(read())
        return self

    @classmethod
    def from_chunks(cls, chunks):
        self = cls()

        async def read():
            async with aclosing(chunks):
                async for chunk in chunks:
                    self.chunks.append(chunk)

        self._task = asyncio.create_task(read())
        return self

    def __await__(self):
        yield from asyncio.wait_for(self._task, 30).__await__()
        return self

    async def leave(self):
        self._task.cancel()
        await asyncio.wait([self._task])

    @property
    def logs(self):
        found = defaultdict(bytes)
        for chunk in self.chunks:
            if chunk.data:
                found[chunk.pod] += chunk.data
        return dict(found)

    @property
    def notes(self):
        return [chunk.note for chunk in self.chunks if chunk.note]

    @property
    def positions(self):
        return {chunk.pod: chunk.position for chunk in self.chunks if chunk.data}

    @property
    def cursor(self):
        cursor = LogCursor()
        for chunk in self.chunks:
            cursor.advance(chunk)
        return cursor

    async def has(self, logs, leave=False):
        await until(lambda: self.logs == logs or self._task.done())
        assert self.logs == logs, await self
        if leave:
            await self.leave()


async def chunks_for(service, job, query, api=None):
    """As the dispatcher gives them to the holder of a token, which is by default the admin's."""
    token = await service.server.tokens.authenticate((api or service.admin).token)
    caller = Caller(token, None if token.scope.admin else frozenset(token.scope.queues))
    async with aclosing(service.server.logs.read(caller, job, query)) as chunks:
        async for chunk in chunks:
            yield chunk


def numbered(first, last):
    """As `seq` prints them."""
    return b"".join(b"%d\n" % number for number in range(first, last + 1))
