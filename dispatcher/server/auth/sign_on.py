"""Recognises people by their ID tokens.

A token is checked against keys that are kept in memory, so a call waits for the provider only if it was
signed with a new key. The provider is called on threads that serve nothing else.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial

from joserfc.jwk import KeySet

from dispatcher.api.errors import Unavailable
from dispatcher.model.errors import Refusal
from dispatcher.model.sign_on import Person
from dispatcher.oidc.id_tokens import UnknownSigner, person_of, read_keys, verified_claims
from dispatcher.oidc.provider import Challenge, Provider
from dispatcher.server.runtime.clock import Clock
from dispatcher.server.runtime.config import SignOnConfig

log = logging.getLogger(__name__)

REFETCH_SECONDS = 300.0  # A key that the provider has withdrawn is trusted for at most this long.
FETCH_GAP_SECONDS = 1.0  # The least time between two fetches, however many unknown keys callers bring.
_CACHED_TOKENS = 1024
_BROWSER_THREADS = 4


class SignOn:
    def __init__(self, config: SignOnConfig, clock: Clock) -> None:
        self.config = config
        self._clock = clock
        self._provider = Provider(config.registration, config.ca)
        self._key_thread = ThreadPoolExecutor(1, "sign-on-keys")
        self._browser_threads = ThreadPoolExecutor(_BROWSER_THREADS, "sign-on")
        self._use(KeySet([]))
        self._problem = ""  # Why the last fetch failed.
        self._wanted = asyncio.Event()
        self._next_fetch: asyncio.Future[None] = asyncio.Future()

    async def keep_fetching_keys(self) -> None:
        try:
            while True:
                await self._fetch_keys()
                self._next_fetch.set_result(None)
                self._next_fetch = asyncio.Future()
                self._wanted.clear()
                await asyncio.sleep(FETCH_GAP_SECONDS)
                timer = asyncio.get_running_loop().call_later(REFETCH_SECONDS, self._wanted.set)
                await self._wanted.wait()
                timer.cancel()
        finally:
            self._next_fetch.cancel()
            for threads in (self._key_thread, self._browser_threads):
                threads.shutdown(wait=False, cancel_futures=True)

    async def authenticate(self, id_token: str) -> Person:
        """The person's `expires_at` is by the server's clock, and has yet to be checked."""
        try:
            person = self._verify(id_token)
        except UnknownSigner:
            self._wanted.set()
            await asyncio.shield(self._next_fetch)
            if self._problem:
                raise Unavailable(f"your login cannot be checked, because {self._problem}") from None
            person = self._verify(id_token)
        return replace(person, expires_at=person.expires_at - self._clock.skew())

    async def authorization_url(self, challenge: Challenge) -> str:
        ask = partial(self._provider.authorization_url, challenge, offline=False)
        return await asyncio.wrap_future(self._browser_threads.submit(ask))

    async def redeem(self, challenge: Challenge, query: Mapping[str, str]) -> str:
        """Returns an ID token, which has yet to be checked."""
        grant = await asyncio.wrap_future(
            self._browser_threads.submit(self._provider.redeem, challenge, query)
        )
        return grant.id_token

    async def _fetch_keys(self) -> None:
        """If the provider is down, the keys that are known stay in use."""
        try:
            fetch = self._key_thread.submit(lambda: read_keys(self._provider.keys()))
            self._use(await asyncio.wrap_future(fetch))
        except Refusal as refusal:
            if self._problem != str(refusal):
                log.warning("%s", refusal)
            self._problem = str(refusal)
        else:
            if self._problem:
                log.info("the sign-on provider answers again")
            self._problem = ""

    def _use(self, keys: KeySet) -> None:
        config = self.config

        @lru_cache(_CACHED_TOKENS)
        def verify(id_token: str) -> Person:
            claims = verified_claims(id_token, keys, config.registration, time.time())
            return person_of(claims, config.user_claim, config.groups_claim)

        self._verify = verify
