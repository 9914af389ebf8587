"""How clients and agents reach a dispatcher: the environment, the token, TLS and channel options."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import grpc

from dispatcher.api.addresses import (
    DEFAULT_ADDRESS,
    TOKEN_FILE,
    home,
    is_loopback,
    split_address,
    trusted_file,
)
from dispatcher.api.errors import Unauthenticated
from dispatcher.model.errors import Invalid, Refusal

MAX_REQUEST_BYTES = 64 * 2**20


def _keepalive(every_ms: int, patience_ms: int) -> tuple[tuple[str, int], ...]:
    return (
        ("grpc.keepalive_time_ms", every_ms),
        ("grpc.keepalive_timeout_ms", patience_ms),
        ("grpc.http2.ping_timeout_ms", patience_ms),
        ("grpc.http2.max_pings_without_data", 0),  # A watch can be quiet for days.
    )


SERVER_OPTIONS = (
    *_keepalive(10_000, 20_000),
    # The default is longer, and would make the server end streams for the clients' pings.
    ("grpc.http2.min_ping_interval_without_data_ms", 2_000),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_metadata_size", 2**16),  # An ID token lists a person's groups, and there may be hundreds.
    ("grpc.so_reuseport", 0),  # Otherwise a second server could share the port without an error.
)
_CHANNEL_OPTIONS = (
    # These are short, so that a client leaves a frozen leader soon after its standby has taken over.
    *_keepalive(4_000, 8_000),
    ("grpc.max_send_message_length", MAX_REQUEST_BYTES),
    ("grpc.max_receive_message_length", -1),
    ("grpc.min_reconnect_backoff_ms", 3_000),  # Despite its name, this is how long connecting may take.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A new channel connects at once, and does not inherit an earlier channel's backoff.
    ("grpc.use_local_subchannel_pool", 1),
)
_SWITCH = {
    "1": True,
    "true": True,
    "yes": True,
    "on": True,
    "": False,
    "0": False,
    "false": False,
    "no": False,
    "off": False,
}


class Login(Protocol):
    """What `dispatcher login` has saved, if anything. Only clients have one; an agent has only its token."""

    problem: Refusal | None  # Why it could not be renewed the last time.

    def id_token(self) -> str:
        """Empty if nobody is logged in. If the login is due, this first asks the provider to renew it."""

    def is_due(self) -> bool: ...

    def note_refusal(self) -> bool:
        """Makes the login due. Returns False if nobody is logged in."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """One address of a dispatcher, and how to talk to it."""

    address: str
    tls: bool
    ca: bytes | None = field(repr=False)  # None means gRPC's default roots.
    token: str = field(repr=False)
    login: Login | None = field(default=None, repr=False, compare=False)

    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The metadata for a call.

        The token in the home folder is read each time, since a dispatcher that starts for the first time may
        only just have written it.
        """
        token = self.token or (self.login.id_token() if self.login else "")
        token = token or (_home_token() if is_loopback(self.address) else "")
        if not re.fullmatch(r"[!-~]*", token):
            raise Unauthenticated(
                "the token has characters that no token has; set DISPATCHER_TOKEN to a valid one"
            )
        return (("authorization", f"Bearer {token}"),) if token else ()

    def channel(self) -> grpc.Channel:
        if self.tls:
            return grpc.secure_channel(self._target(), grpc.ssl_channel_credentials(self.ca), self._options())
        return grpc.insecure_channel(self._target(), self._options())

    def async_channel(self) -> grpc.aio.Channel:
        if self.tls:
            return grpc.aio.secure_channel(
                self._target(), grpc.ssl_channel_credentials(self.ca), self._options()
            )
        return grpc.aio.insecure_channel(self._target(), self._options())

    def explain(self, details: str) -> str:
        """Rewords gRPC's description of a failed connection as a cause and, if there is one, a fix."""
        if "http1.x server" in details:
            return "it is a web server, perhaps the dashboard; commands use the port of --listen"
        if not details.startswith("failed to connect"):
            return details
        if "certificate has expired" in details:
            return "its certificate has expired; renew it"
        if untrusted := re.search(r"CERTIFICATE_VERIFY_FAILED(?:: ([a-z -]+))?", details):
            why = f" ({untrusted[1]})" if untrusted[1] else ""
            cure = "set DISPATCHER_CA to its signer's certificate, or run `dispatcher certificate trust`"
            return f"its certificate is not trusted{why}; {cure}"
        if "Hostname Verification" in details:
            host, _ = split_address(self.address)
            return f"its certificate is not for {host}; put a name that it lists in DISPATCHER_ADDRESS"
        if "WRONG_VERSION_NUMBER" in details:
            cure = "unset DISPATCHER_CA" if self.ca else "set DISPATCHER_INSECURE=1"
            if self.ca and self.ca == _trusted(self.address):
                cure = f"delete {trusted_file(self.address)}"
            return f"it does not speak TLS; if that is meant, {cure}"
        if not self.tls and re.search("Socket closed|reset by peer", details):
            return "it hung up; if it uses TLS, set DISPATCHER_CA"
        return details.rpartition(": ")[2]

    def _target(self) -> str:
        return f"dns:///{self.address}"

    def _options(self) -> list[tuple[str, int]]:
        return [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not is_loopback(self.address)))]


def find_endpoints(
    address: str | Sequence[str] | None = None,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    insecure: bool | None = None,
) -> list[Endpoint]:
    """The endpoints to try in turn. An argument that is left out comes from its DISPATCHER_ variable.

    With a CA, all use TLS. Without one, only loopback is plaintext, unless `insecure` says that all are.
    An address that was trusted with `certificate trust` has a CA of its own, if neither is given.
    """
    if address is None:
        address = os.environ.get("DISPATCHER_ADDRESS", "")
    addresses = (address if isinstance(address, str) else " ".join(address)).replace(",", " ").split()
    for each in addresses:
        split_address(each, "DISPATCHER_ADDRESS")
    if token is None:
        token = os.environ.get("DISPATCHER_TOKEN", "")
    if insecure is None:
        insecure = _switch("DISPATCHER_INSECURE")
    roots = _read_ca(os.environ.get("DISPATCHER_CA", "") if ca is None else ca)
    endpoints = []
    for each in addresses or [DEFAULT_ADDRESS]:
        its_roots = roots if roots or insecure else _trusted(each)
        tls = its_roots is not None or not (insecure or is_loopback(each))
        endpoints.append(Endpoint(address=each, tls=tls, ca=its_roots, token=token.strip()))
    return endpoints


def _trusted(address: str) -> bytes | None:
    try:
        return trusted_file(address).read_bytes()
    except (OSError, RuntimeError):  # It was never trusted, or this user has no home.
        return None


def _switch(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value not in _SWITCH:
        raise Invalid(variable, f"{value!r} is neither true nor false; set it to 1 or 0")
    return _SWITCH[value]


def _read_ca(path: str | os.PathLike[str]) -> bytes | None:
    if not path:
        return None
    try:
        roots = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise Invalid("DISPATCHER_CA", f"cannot read {path}: {error.strerror}") from None
    if b"-----BEGIN CERTIFICATE-----" not in roots:
        raise Invalid("DISPATCHER_CA", f"{path} holds no certificate; give a PEM file")
    return roots


def _home_token() -> str:
    try:
        return (home() / TOKEN_FILE).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError:
        # The home is another user's, or no dispatcher has started yet. The call's own error will say which.
        return ""
