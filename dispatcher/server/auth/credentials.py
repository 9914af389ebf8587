"""Checks what a caller presents, which is one of our tokens or a person's ID token."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dispatcher.api.errors import Unauthenticated
from dispatcher.model.sign_on import Person
from dispatcher.server.auth.access import Credential
from dispatcher.server.auth.tokens import Tokens
from dispatcher.server.runtime.clock import Clock

if TYPE_CHECKING:  # A dispatcher without single sign-on does not load its libraries.
    from dispatcher.server.auth.sign_on import SignOn

_LOG_IN = "run `dispatcher login`"


class Credentials:
    def __init__(self, tokens: Tokens, sign_on: SignOn | None, clock: Clock) -> None:
        self.tokens = tokens
        self.sign_on = sign_on
        self._clock = clock

    async def authenticate(self, secret: str) -> Credential:
        if not (secret.startswith("ey") and secret.count(".") == 2):  # the form of a signed JSON Web Token
            return await self.tokens.authenticate(secret)
        if self.sign_on is None:
            raise Unauthenticated(
                "this dispatcher has no single sign-on; run `dispatcher logout`, or set DISPATCHER_TOKEN"
            )
        try:
            person = await self.sign_on.authenticate(secret)
        except Unauthenticated as refusal:
            raise Unauthenticated(f"{refusal}; {_LOG_IN}") from None
        self.check_valid(person)
        return person

    def check_valid(self, credential: Credential) -> None:
        """Raises if it has expired or been revoked since it was authenticated."""
        if not isinstance(credential, Person):
            self.tokens.check_valid(credential)
        elif credential.expires_at <= self._clock.now():
            raise Unauthenticated(f"the login has expired; {_LOG_IN}")

    def missing(self) -> Unauthenticated:
        cure = "set DISPATCHER_TOKEN, or send the metadata `authorization: Bearer TOKEN`"
        return Unauthenticated(f"the call has no token; {f'{_LOG_IN}, ' if self.sign_on else ''}{cure}")
