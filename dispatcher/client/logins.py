"""The login that `dispatcher login` saves, and its renewal. Any number of processes may share one."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING
from urllib.parse import quote

from dispatcher.api.addresses import home
from dispatcher.api.connection import Endpoint
from dispatcher.api.errors import Unauthenticated
from dispatcher.model.errors import Refusal
from dispatcher.model.sign_on import Registration

if TYPE_CHECKING:  # Most commands never renew a login, and so need not load these libraries.
    from dispatcher.oidc.provider import Grant

_MARGIN_SECONDS = 60  # A login is renewed this long before it expires, or halfway if it is short.
_RETRY_SECONDS = 2


@dataclass(frozen=True, slots=True)
class SavedLogin:
    issuer: str
    client_id: str
    id_token: str = field(repr=False)
    refresh_token: str = field(repr=False)
    renew_at: float  # By this machine's clock, which need not agree with the provider's.

    @classmethod
    def of(cls, registration: Registration, grant: Grant) -> SavedLogin:
        from dispatcher.oidc.id_tokens import unverified_claims

        claims, now = unverified_claims(grant.id_token), time.time()
        try:
            lifetime = float(claims["exp"]) - float(claims.get("iat", now))
        except (KeyError, TypeError, ValueError):
            raise Unauthenticated("the ID token does not say when it expires") from None
        renew_at = now + max(lifetime - _MARGIN_SECONDS, lifetime / 2)
        return cls(registration.issuer, registration.client_id, grant.id_token, grant.refresh_token, renew_at)

    @property
    def registration(self) -> Registration:
        return Registration(self.issuer, self.client_id)


class LoginFile:
    """The file of one dispatcher's login. It is named for an address, so no other dispatcher is sent it."""

    def __init__(self, addresses: Sequence[str]) -> None:
        """Several addresses are a leader and its standbys, which share a login."""
        self._folder = home() / "logins"
        self._paths = [self._folder / f"{quote(each.lower(), safe=':')}.json" for each in addresses]

    def read(self) -> SavedLogin | None:
        for path in self._paths:
            try:
                text = path.read_bytes()
            except OSError:  # Nobody is logged in, or the home is another user's.
                continue
            with suppress(ValueError, TypeError):
                saved = SavedLogin(**json.loads(text))
                if all(isinstance(v, float if k == "renew_at" else str) for k, v in asdict(saved).items()):
                    return saved
            raise Unauthenticated(f"the login in {path} is damaged; run `dispatcher login`")
        return None

    def write(self, login: SavedLogin) -> None:
        from dispatcher.api.private_files import replace_file

        path = next((path for path in self._paths if path.exists()), self._paths[0])
        replace_file(path, json.dumps(asdict(login)).encode())

    def exists(self) -> bool:
        return any(path.exists() for path in self._paths)

    def delete(self) -> None:
        for path in self._paths:
            path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this to change the file. A provider may end a login whose refresh token is used twice."""
        import fcntl

        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (self._folder / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield


class RenewingLogin:
    """A client's `Login`. It reads the file for each call, so it follows `login` and `logout`.

    If it cannot renew the ID token, it gives the old one, which may still be good. `problem` is for the case
    that the dispatcher then refuses that.
    """

    def __init__(self, file: LoginFile) -> None:
        self.problem: Refusal | None = None
        self._file = file
        self._current = ""  # The ID token that the other fields are about.
        self._refused = False
        self._retry_at = 0.0

    def id_token(self) -> str:
        if self.is_due():
            try:
                self._renew(self._current)
            except (Refusal, OSError) as error:
                self.problem, self._retry_at = _as_problem(error), time.monotonic() + _RETRY_SECONDS
        return saved.id_token if (saved := self._read()) else ""

    def is_due(self) -> bool:
        saved = self._read()
        is_old = saved is not None and (self._refused or time.time() >= saved.renew_at)
        return is_old and time.monotonic() >= self._retry_at

    def note_refusal(self) -> bool:
        self._refused = True
        return self._read() is not None

    def _read(self) -> SavedLogin | None:
        saved = self._file.read()
        if (id_token := saved.id_token if saved else "") != self._current:
            self._current, self._refused, self._retry_at, self.problem = id_token, False, 0, None
        return saved

    def _renew(self, old_id_token: str) -> None:
        from dispatcher.oidc.provider import Provider

        with self._file.locked():
            saved = self._file.read()
            if saved is None or saved.id_token != old_id_token:  # Another process or thread was quicker.
                return
            if not saved.refresh_token:
                raise Unauthenticated("the provider gave no refresh token")
            grant = Provider(saved.registration).refresh(saved.refresh_token)
            self._file.write(SavedLogin.of(saved.registration, grant))
            self._refused, self.problem = False, None


def _as_problem(error: Refusal | OSError) -> Refusal:
    if isinstance(error, Unauthenticated):
        return Unauthenticated(f"the login has ended, because {error}; run `dispatcher login`")
    kind = type(error) if isinstance(error, Refusal) else Unauthenticated
    return kind(f"the login cannot be renewed: {error}")


def with_login(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """A token that was given comes before the login, and the login before the token in the home folder."""
    login = RenewingLogin(LoginFile([endpoint.address for endpoint in endpoints]))
    return [endpoint if endpoint.token else replace(endpoint, login=login) for endpoint in endpoints]
