"""The calls to an OpenID Connect provider. They block, so a server makes them on other threads."""

from __future__ import annotations

import os
import secrets
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.requests_client import OAuth2Session
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from dispatcher.api.errors import Unauthenticated, Unavailable
from dispatcher.model.errors import Conflict
from dispatcher.model.sign_on import Registration, is_loopback_url, is_secure_url
from dispatcher.oidc.id_tokens import unverified_claims

_PATIENCE_SECONDS = 10
_OFFLINE = "offline_access"  # This scope asks for a refresh token.
_USUAL_SCOPES = ("email", "profile", "groups", _OFFLINE)
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_POLL_SECONDS = 5  # RFC 8628's default interval, and what `slow_down` adds to it.


class ProviderRefusal(Unauthenticated):
    """The provider answered with an OAuth error."""

    def __init__(self, code: object, description: object = None) -> None:
        details = f" ({str(description)[:200]})" if description else ""
        super().__init__(f"the sign-on provider refused with {str(code)[:50]}{details}")
        self.code = code


def _random() -> str:
    return secrets.token_urlsafe(32)


@dataclass(frozen=True, slots=True)
class Challenge:
    """The secrets of one sign-on in a browser, which tie the provider's answer to whoever asked."""

    redirect_uri: str
    state: str = field(default_factory=_random, repr=False)
    nonce: str = field(default_factory=_random, repr=False)
    verifier: str = field(default_factory=_random, repr=False)

    def is_answered_by(self, query: Mapping[str, str]) -> bool:
        return secrets.compare_digest(query.get("state", "").encode(errors="replace"), self.state.encode())


@dataclass(frozen=True, slots=True)
class Grant:
    id_token: str = field(repr=False)
    refresh_token: str = field(repr=False)  # Empty if the provider gave none.


class Provider:
    def __init__(self, registration: Registration, ca: Path | None = None) -> None:
        self.registration = registration
        # requests would use only the roots that it ships, and so not an organization's own.
        roots = ca or os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile
        self._options: dict[str, Any] = {
            "timeout": _PATIENCE_SECONDS,
            "verify": str(roots) if roots else True,
        }
        self._metadata: dict[str, Any] = {}

    def keys(self) -> dict[str, Any]:
        """Its public keys, as a JSON Web Key Set. Its configuration is read anew too."""
        self._discover()
        return self._get(self._endpoint("jwks_uri"))

    def authorization_url(self, challenge: Challenge, *, offline: bool) -> str:
        scopes = self._scopes(offline=offline)
        # OpenID Connect has a provider ignore `offline_access` unless the person is asked for consent.
        prompt: dict[str, Any] = {"prompt": "consent"} if _OFFLINE in scopes else {}
        with self._session() as session:
            url, _ = session.create_authorization_url(
                self._endpoint("authorization_endpoint"),
                state=challenge.state,
                code_verifier=challenge.verifier,
                nonce=challenge.nonce,
                redirect_uri=challenge.redirect_uri,
                scope=scopes,
                **prompt,
            )
        return str(url)

    def redeem(self, challenge: Challenge, query: Mapping[str, str]) -> Grant:
        """Exchanges the code in the query with which the browser came back."""
        if not challenge.is_answered_by(query):
            raise Unauthenticated("the provider's answer is for another sign-on; try again")
        if not query.get("code"):
            raise ProviderRefusal(query.get("error", "no code"), query.get("error_description"))
        grant = self._grant(
            "authorization_code",
            code=query["code"],
            code_verifier=challenge.verifier,
            redirect_uri=challenge.redirect_uri,
        )
        if unverified_claims(grant.id_token).get("nonce") != challenge.nonce:
            raise Unauthenticated("the provider's ID token is for another sign-on; try again")
        return grant

    def has_device_flow(self) -> bool:
        return "device_authorization_endpoint" in self._configuration()

    def device_flow(self, show: Callable[[str, str], None]) -> Grant:
        """Calls `show` with an address and a code, and returns once the person has confirmed them."""
        verifier = _random()  # Keycloak wants PKCE here too, if it wants it of the client at all.
        with self._session() as session:
            request = {
                "client_id": self.registration.client_id,
                "scope": " ".join(self._scopes(offline=True)),
                "code_challenge": create_s256_code_challenge(verifier),
                "code_challenge_method": "S256",
            }
            url = self._endpoint("device_authorization_endpoint")
            answer = session.request("POST", url, withhold_token=True, data=request, **self._options).json()
            if "error" in answer:
                raise ProviderRefusal(answer["error"], answer.get("error_description"))
            address = answer.get("verification_uri_complete") or answer["verification_uri"]
            user_code, device_code = answer["user_code"], answer["device_code"]
            interval = max(float(answer.get("interval", _POLL_SECONDS)), 0.1)
            give_up_at = time.monotonic() + float(answer["expires_in"])
        show(str(address), str(user_code))
        while time.monotonic() < give_up_at:
            time.sleep(interval)
            try:
                return self._grant(_DEVICE_GRANT, device_code=device_code, code_verifier=verifier)
            except Unavailable:
                interval += _POLL_SECONDS
            except ProviderRefusal as refusal:
                if refusal.code not in ("authorization_pending", "slow_down"):
                    raise
                interval += _POLL_SECONDS * (refusal.code == "slow_down")
        raise Unauthenticated("the code expired before anyone confirmed it; try again")

    def refresh(self, refresh_token: str) -> Grant:
        grant = self._grant("refresh_token", refresh_token=refresh_token)
        return Grant(grant.id_token, grant.refresh_token or refresh_token)

    def revoke(self, refresh_token: str) -> None:
        """Does nothing if the provider has no way to revoke."""
        if "revocation_endpoint" in self._configuration():
            with self._session() as session:
                url = self._endpoint("revocation_endpoint")
                session.revoke_token(url, refresh_token, "refresh_token", **self._options).raise_for_status()

    def _grant(self, grant_type: str, **fields: Any) -> Grant:
        with self._session() as session:
            url = self._endpoint("token_endpoint")
            answer = session.fetch_token(url, grant_type=grant_type, **fields, **self._options)
        if not isinstance(answer.get("id_token"), str):
            raise Unauthenticated("the sign-on provider gave no ID token")
        return Grant(answer["id_token"], str(answer.get("refresh_token") or ""))

    def _scopes(self, *, offline: bool) -> list[str]:
        # Some providers refuse a scope that they do not know.
        supported = self._configuration().get("scopes_supported") or _USUAL_SCOPES
        wanted = self.registration.scopes or [scope for scope in _USUAL_SCOPES if scope in supported]
        return [scope for scope in dict.fromkeys(["openid", *wanted]) if offline or scope != _OFFLINE]

    def _endpoint(self, name: str) -> str:
        url = self._configuration().get(name)
        if not is_secure_url(url):
            raise Conflict(f"the sign-on provider {self.registration.issuer} has no https {name}")
        return str(url)

    def _configuration(self) -> dict[str, Any]:
        if not self._metadata:
            self._discover()
        return self._metadata

    def _discover(self) -> None:
        issuer = self.registration.issuer.rstrip("/")
        if not is_secure_url(issuer):
            raise Conflict(f"the sign-on provider's address {issuer[:200]!r} is not an https URL")
        metadata = self._get(f"{issuer}/.well-known/openid-configuration")
        if (own := str(metadata.get("issuer"))).rstrip("/") != issuer:
            raise Conflict(
                f"the sign-on provider at {issuer} calls itself {own[:200]!r}; give that as --oidc-issuer"
            )
        self._metadata = metadata

    def _get(self, url: str) -> dict[str, Any]:
        with self._session() as session:
            response = session.request("GET", url, withhold_token=True, **self._options)
            response.raise_for_status()
            if not is_secure_url(response.url):
                raise ValueError("a redirect left https")
            return {**response.json()}

    @contextmanager
    def _session(self) -> Iterator[OAuth2Session]:
        """Turns whatever goes wrong in the block into a refusal."""
        issuer = self.registration.issuer
        try:
            with OAuth2Session(self.registration.client_id, code_challenge_method="S256") as session:
                session.trust_env = not is_loopback_url(issuer)  # A proxy cannot reach our loopback.
                yield session
        except AuthlibBaseError as error:
            if error.error not in ("server_error", "temporarily_unavailable"):
                raise ProviderRefusal(error.error, error.description) from None
            raise Unavailable(f"the sign-on provider {issuer} has failed with {error.error}") from None
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as error:
            raise Unavailable(f"the sign-on provider {issuer} {_describe(error)}") from None


def _describe(error: Exception) -> str:
    if isinstance(error, requests.exceptions.SSLError):
        return "has a certificate that is not trusted; give its signer's as --oidc-ca, or in SSL_CERT_FILE"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"answers with the status {error.response.status_code}"
    if isinstance(error, requests.Timeout | requests.ConnectionError):
        return "does not answer"
    return "does not answer as an OpenID Connect provider would"
