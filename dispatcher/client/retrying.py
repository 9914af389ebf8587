"""Decides which address a call tries next, and when it gives up."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import grpc

from dispatcher.api.connection import Endpoint, Login
from dispatcher.api.errors import Unavailable, refusal_from_error, was_answered
from dispatcher.model.errors import Refusal

CALL_SECONDS = 300  # Far more than any call takes. Keepalive pings notice a dead dispatcher much sooner.

_PAUSE_SECONDS = 0.2
_TAKEOVER_SECONDS = 15
_MAX_REFUSALS = 16  # A transfer's threads share their tries, and an expiry ends the streams of them all.
# The codes on which a call is retried. CANCELLED is one, because a dispatcher that is shutting down cancels
# its unfinished calls.
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.DEADLINE_EXCEEDED)

_Channel = TypeVar("_Channel")


class Routes(Generic[_Channel]):
    """A channel to each endpoint, opened when it is first needed. Calls stay with the one that answers."""

    def __init__(self, endpoints: Sequence[Endpoint], open_channel: Callable[[Endpoint], _Channel]) -> None:
        self.endpoints = endpoints
        self.preferred = 0
        self._open_channel = open_channel
        self._channels: dict[Endpoint, _Channel] = {}

    def channel(self, endpoint: Endpoint) -> _Channel:
        if endpoint not in self._channels:
            self._channels[endpoint] = self._open_channel(endpoint)
        return self._channels[endpoint]

    async def renew_login(self) -> None:
        """Renews it on another thread if it is due. Otherwise the next call would, on the event loop."""
        import asyncio

        if (login := self.endpoints[0].login) and login.is_due():
            await asyncio.to_thread(login.id_token)

    def take_channels(self) -> list[_Channel]:
        channels, self._channels = self._channels, {}
        return list(channels.values())


class Retry(Generic[_Channel]):
    """The tries of one call. It tries every endpoint at least once, and goes on in turn for `seconds`."""

    def __init__(self, routes: Routes[_Channel], seconds: float) -> None:
        self._routes = routes
        self._index = routes.preferred
        self.restart(seconds)

    @property
    def endpoint(self) -> Endpoint:
        return self._routes.endpoints[self._index]

    @property
    def channel(self) -> _Channel:
        return self._routes.channel(self.endpoint)

    def restart(self, seconds: float) -> None:
        self.failures = 0
        self._seconds = seconds
        self._failing_since = 0.0
        self._refusals = 0  # How often the login was refused.
        self._refused_since = 0.0
        self._errors: dict[Endpoint, grpc.RpcError] = {}  # The last error from each endpoint.

    def pause_after(
        self, error: grpc.RpcError, reword: Callable[[Refusal], Refusal] = lambda refusal: refusal
    ) -> float:
        """How long to wait before the next try. Raises if there should be none."""
        if error.code() is grpc.StatusCode.UNAUTHENTICATED and self.endpoint.login:
            return self._pause_for_login(self.endpoint.login, error)
        if error.code() not in _TRANSIENT:
            raise reword(refusal_from_error(error)) from None
        if not self.failures:
            self._failing_since = time.monotonic()
        self.failures += 1
        self._errors[self.endpoint] = error
        endpoints = self._routes.endpoints
        self._index = self._routes.preferred = (self._index + 1) % len(endpoints)
        if self.failures % len(endpoints):
            return 0
        if time.monotonic() >= self._failing_since + self._patience():
            raise self._unavailable() from None
        return _PAUSE_SECONDS

    def _pause_for_login(self, login: Login, error: grpc.RpcError) -> float:
        """A refused login is renewed for the next try. A provider that is down is awaited like a server."""
        self._refusals += 1
        if self._refusals == 1:
            self._refused_since = time.monotonic()
            if not login.note_refusal():
                raise refusal_from_error(error) from None
        if isinstance(login.problem, Unavailable) and time.monotonic() < self._refused_since + self._seconds:
            return 1
        if login.problem or self._refusals > _MAX_REFUSALS:
            raise login.problem or refusal_from_error(error) from None
        return 0

    def _patience(self) -> float:
        """How long to keep trying.

        If one of several endpoints answers but does not serve, it is a standby, so allow it time to take
        over.
        """
        standby = len(self._errors) > 1 and any(map(was_answered, self._errors.values()))
        return max(self._seconds, _TAKEOVER_SECONDS) if standby and self._seconds else self._seconds

    def _unavailable(self) -> Unavailable:
        for endpoint, error in self._errors.items():
            if was_answered(error):
                return Unavailable(
                    f"the dispatcher at {endpoint.address} cannot take calls now: {error.details()}"
                )
        tried = ", ".join(
            f"{endpoint.address} ({endpoint.explain(error.details() or error.code().name)})"
            for endpoint, error in self._errors.items()
        )
        return Unavailable(
            f"no dispatcher answers at {tried}. Check DISPATCHER_ADDRESS, or start one with `dispatcher up`"
        )
