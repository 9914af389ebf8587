"""Checks ID tokens, and reads who they stand for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, ClaimError, ExpiredTokenError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet, import_key

from dispatcher.api.errors import Unauthenticated
from dispatcher.model.checks import check_claimed_name, quoted
from dispatcher.model.decisions import SYSTEM
from dispatcher.model.errors import Invalid
from dispatcher.model.owners import person_owner
from dispatcher.model.sign_on import Person, Registration

# Only algorithms with public keys are listed. With any other, whoever can check a token can make one.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_REGISTRY = jws.JWSRegistry(algorithms=[*_ALGORITHMS, "EdDSA", "Ed25519"], strict_check_header=False)
_SKEW_SECONDS = 60  # How far the provider's clock may be ahead.
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class UnknownSigner(Unauthenticated):
    """None of the keys made this signature. The provider may have a newer one."""


def read_keys(published: Mapping[str, Any]) -> KeySet:
    """Leaves out the keys that cannot be read, since the provider may not be signing with those."""
    keys, listed = [], published.get("keys")
    for key in listed if isinstance(listed, list) else ():
        with suppress(*_MALFORMED):
            if key.get("use", "sig") == "sig":
                keys.append(import_key(key))
    return KeySet(keys)


def unverified_claims(id_token: str) -> dict[str, Any]:
    try:
        return {**json.loads(jws.extract_compact(id_token.encode(), registry=_REGISTRY).payload)}
    except _MALFORMED:
        raise Unauthenticated("the ID token is malformed") from None


def verified_claims(id_token: str, keys: KeySet, registration: Registration, now: float) -> dict[str, Any]:
    """A token that has expired within the last minute still passes, so the caller must also check `exp`."""
    # The claims come first, so that a token which is no good anyway causes no call to the provider.
    claims = unverified_claims(id_token)
    _check_claims(claims, registration, now)
    try:
        jws.deserialize_compact(id_token, keys, registry=_REGISTRY)
    except (InvalidKeyIdError, BadSignatureError):
        raise UnknownSigner("the ID token's signature is not the provider's") from None
    except _MALFORMED:
        raise Unauthenticated("the ID token's signature is of a kind that is not accepted") from None
    return claims


def _check_claims(claims: dict[str, Any], registration: Registration, now: float) -> None:
    issuer, client_id = registration.issuer.rstrip("/"), registration.client_id
    rules = jwt.JWTClaimsRegistry(
        int(now),
        _SKEW_SECONDS,
        iss={"essential": True, "values": [issuer, f"{issuer}/"]},
        aud={"essential": True, "value": client_id},
        azp={"value": client_id},
        sub={"essential": True},
        exp={"essential": True},
    )
    try:
        rules.validate(claims)
    except ExpiredTokenError:
        raise Unauthenticated("the login has expired") from None
    except ClaimError as error:
        faults = {
            "iss": f"is not from the issuer {issuer}",
            **dict.fromkeys(("aud", "azp"), f"is for another audience than the client {client_id}"),
            **dict.fromkeys(("iat", "nbf"), "is not valid yet, so a clock is wrong"),
        }
        fault = faults.get(error.claim, f"has no valid claim {error.claim}")
        raise Unauthenticated(f"the ID token {fault}") from None
    except _MALFORMED:
        raise Unauthenticated("the ID token is malformed") from None


def person_of(claims: Mapping[str, Any], user_claim: str, groups_claim: str) -> Person:
    """Without a `user_claim`, a person is named by their email address, or else by their subject."""
    user_claim = user_claim or ("email" if claims.get("email") else "sub")
    name = _claim(claims, user_claim)
    if not isinstance(name, str):
        raise Unauthenticated(f"the ID token has no claim {user_claim}, which --oidc-user-claim names")
    if user_claim == "email" and claims.get("email_verified", True) not in (True, "true"):
        raise Unauthenticated(f"the provider has not verified the address {quoted(name)}")
    try:
        check_claimed_name(user_claim, name)
    except Invalid as error:
        raise Unauthenticated(f"the ID token's {error}") from None
    if name == SYSTEM:
        raise Unauthenticated(f"the audit uses the name {SYSTEM!r} for the dispatcher itself")
    groups = _claim(claims, groups_claim)
    return Person(
        name=name,
        owner=person_owner(claims["iss"], claims["sub"]),
        groups=tuple(filter(_is_name, groups if isinstance(groups, list) else [groups])),
        expires_at=float(claims["exp"]),
    )


def _is_name(group: object) -> bool:
    return isinstance(group, str) and group.isprintable()


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """A name with dots is a path, such as `realm_access.roles`, unless a claim has that very name."""
    found: Any = claims
    for key in [name] if name in claims else name.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    return found
