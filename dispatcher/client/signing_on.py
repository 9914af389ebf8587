"""The steps of `dispatcher login` and `logout` that do not involve the person."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import grpc

from dispatcher.api.connection import find_endpoints
from dispatcher.api.errors import Unauthenticated
from dispatcher.api.views import Identity
from dispatcher.client.blocking import Client
from dispatcher.client.calls import access_calls
from dispatcher.client.logins import LoginFile, SavedLogin
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.model.sign_on import Registration

if TYPE_CHECKING:
    from dispatcher.oidc.provider import Grant


def find_registration(retry_for: float) -> Registration:
    # The call needs no token. One is given so that a saved login, which may be damaged, is not read.
    with Client(token="none", retry_for=retry_for) as client:
        try:
            registration = client._send(access_calls.registration())
        except Refusal as refusal:
            if grpc.StatusCode.UNIMPLEMENTED.name not in str(refusal):
                raise
            registration = None
    if registration is None:
        raise Conflict(
            "this dispatcher has no single sign-on; set DISPATCHER_TOKEN to a token, "
            "or ask an admin to start it with --oidc-issuer"
        )
    return registration


def log_in(registration: Registration, grant: Grant, retry_for: float) -> Identity:
    """Saves the login, once the dispatcher has accepted it."""
    with Client(token=grant.id_token, retry_for=retry_for) as client:
        try:
            identity = client.whoami()
        except Unauthenticated as refusal:
            raise Unauthenticated(str(refusal).removesuffix("; run `dispatcher login`")) from None
    file = _file()
    with file.locked():
        file.delete()
        file.write(SavedLogin.of(registration, grant))
    return identity


def log_out() -> tuple[bool, Refusal | None]:
    """Returns whether there was a login, and why the provider could not be told to end it."""
    file, saved = _file(), None
    if not file.exists():
        return False, None
    with file.locked():
        with suppress(Unauthenticated):  # It is damaged.
            saved = file.read()
        file.delete()
    if saved and saved.refresh_token:
        from dispatcher.oidc.provider import Provider

        try:
            Provider(saved.registration).revoke(saved.refresh_token)
        except Refusal as refusal:
            return True, refusal
    return True, None


def _file() -> LoginFile:
    return LoginFile([endpoint.address for endpoint in find_endpoints()])
