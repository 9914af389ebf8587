"""The connections to an API server, which are replaced when the client's certificate is."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

_STREAM_BUFFER_BYTES = 2**16


class Transport:
    """A connection keeps the certificate that opened it, and the server checks that at each request."""

    def __init__(self, configuration: Configuration, *, for_streams: bool) -> None:
        self._configuration = configuration
        self._open = _for_streams if for_streams else _for_calls
        self._certificate = _version(configuration)
        self._current = self._open(configuration)
        self._users = {self._current: 0}

    @asynccontextmanager
    async def using(self) -> AsyncIterator[RESTClientObject]:
        """Requests that are under way finish on the earlier connections, which are then closed."""
        if (certificate := _version(self._configuration)) != self._certificate:
            self._current = self._open(self._configuration)
            self._certificate, self._users[self._current] = certificate, 0
        self._users[pool := self._current] += 1
        try:
            yield pool
        finally:
            self._users[pool] -= 1
            idle = [each for each, users in self._users.items() if not users and each is not self._current]
            for each in idle:
                del self._users[each]
            for each in idle:
                await each.close()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._users))


def _version(configuration: Configuration) -> tuple[str, int] | None:
    """A plugin's new certificate is put in a new file, and a kubeconfig's own file may be rewritten."""
    path = configuration.cert_file
    return (path, Path(path).stat().st_mtime_ns) if path else None


def _for_calls(configuration: Configuration) -> RESTClientObject:
    """Each watch keeps a connection, so with a limit the watches of many namespaces could take all."""
    return RESTClientObject(configuration, maxsize=0)


def _for_streams(configuration: Configuration) -> RESTClientObject:
    """Streams get their own connections, so that calls never wait for one, and buffers for slow readers."""
    transport = RESTClientObject(configuration, maxsize=0)
    connector = transport.pool_manager.connector
    transport.pool_manager.detach()
    transport.pool_manager = aiohttp.ClientSession(
        connector=connector, trust_env=configuration.trust_env, read_bufsize=_STREAM_BUFFER_BYTES
    )
    return transport
