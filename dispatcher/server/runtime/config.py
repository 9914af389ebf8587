"""How a dispatcher is set up, and the rule for which addresses it may listen on."""

from __future__ import annotations

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from dispatcher.api.addresses import is_loopback, split_address
from dispatcher.model.checks import check_claimed_name
from dispatcher.model.errors import Invalid
from dispatcher.model.sign_on import Registration, is_secure_url


@dataclass(frozen=True, slots=True)
class SignOnConfig:
    registration: Registration
    user_claim: str = ""  # empty means `email`, or `sub` for a person without one
    groups_claim: str = "groups"
    ca: Path | None = None  # the signer of the provider's certificate; None means the system's roots

    def __post_init__(self) -> None:
        issuer = self.registration.issuer
        if not is_secure_url(issuer) or "?" in issuer or "#" in issuer or "/.well-known/" in issuer:
            raise Invalid(
                "--oidc-issuer",
                "must be the provider's https URL, with no query or /.well-known/; http will do on loopback",
            )
        check_claimed_name("--oidc-client-id", self.registration.client_id)
        if self.ca:
            try:
                ssl.create_default_context(cafile=self.ca)
            except OSError:
                raise Invalid("--oidc-ca", f"{self.ca} holds no certificate; give a PEM file") from None


@dataclass(frozen=True, slots=True)
class ServerConfig:
    home: Path
    listen: str
    database: str | None = field(default=None, repr=False)  # None means SQLite in the home folder
    insecure: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
    retention: float | None = None  # seconds for which a finished job is kept; None: for ever
    files: str | None = None  # a folder or s3://BUCKET/PREFIX; None means a folder in the home
    may_stand_by: bool = True
    heartbeat_seconds: float = 2.5  # an agent leaves a frozen leader after four missed heartbeats
    key_file: Path | None = None  # None means the file `key` in the home folder
    forget_key: str = ""  # the id of a lost key, whose secrets are deleted at the start
    sign_on: SignOnConfig | None = None

    @property
    def key_path(self) -> Path:
        return self.key_file or self.home / "key"

    @property
    def silence_seconds(self) -> float:
        """How long an agent may send nothing before its stream is ended."""
        return 8 * self.heartbeat_seconds

    @property
    def files_in_s3(self) -> bool:
        return (self.files or "").lower().startswith("s3://")

    def check_address(self, flag: str, address: str) -> None:
        split_address(address, flag)
        if not (is_loopback(address) or self.tls_cert or self.insecure):
            raise Invalid(
                flag,
                f"{address} is not a loopback address, so tokens would cross the network in the clear; "
                "give --tls-cert and --tls-key, or --insecure. `dispatcher certificate create` makes both",
            )

    def tls_context(self) -> ssl.SSLContext | None:
        """Returns None without TLS. Raises `Invalid` unless the certificate and the key belong together."""
        if self.tls_cert is None and self.tls_key is None:
            return None
        if self.tls_cert is None or self.tls_key is None:
            raise Invalid("--tls-cert", "goes with --tls-key; give both")
        if self.insecure:
            raise Invalid("--insecure", "contradicts --tls-cert; give one or the other")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise Invalid(
                "--tls-cert",
                f"cannot use {self.tls_cert} with the key {self.tls_key} ({error.strerror}); "
                "give a PEM certificate and its unencrypted PEM key",
            ) from None
        return context
