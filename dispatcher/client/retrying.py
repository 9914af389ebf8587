"""Decides which address a call tries next, and when it gives up."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import grpc

from dispatcher.api.connection import Endpoint
from dispatcher.api.errors import Unavailable, refusal_from_error, was_answered
from dispatcher.model.errors import Refusal

CALL_SECONDS = 300  # Far more than any call takes. Keepalive pings notice a dead dispatcher much sooner.

_PAUSE_SECONDS = 0.2
_TAKEOVER_SECONDS = 15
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
        self._errors: dict[Endpoint, grpc.RpcError] = {}  # The last error from each endpoint.

    def pause_after(
        self, error: grpc.RpcError, reword: Callable[[Refusal], Refusal] = lambda refusal: refusal
    ) -> float:
        """How long to wait before the next try. Raises if there should be none."""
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
