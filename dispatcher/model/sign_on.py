"""Single sign-on: how a dispatcher is registered with its provider, and the people who sign on there."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(frozen=True, slots=True)
class Registration:
    """A public client of an OpenID Connect provider. None of this is secret."""

    issuer: str
    client_id: str
    scopes: tuple[str, ...] = ()  # If empty, those of the usual scopes that the provider supports.


@dataclass(frozen=True, slots=True)
class Person:
    """Someone who has signed on. What they may do is looked up in the fleet at each call."""

    name: str
    owner: str
    groups: tuple[str, ...]
    expires_at: float


def is_loopback_url(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_secure_url(url: object) -> bool:
    """Whether it is https, or http on loopback. Whoever could forge an answer could sign on as anyone."""
    if not isinstance(url, str) or not url.isprintable() or {" ", "\\"} & set(url):
        return False
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return has_host and (parts.scheme == "https" or (parts.scheme == "http" and is_loopback_url(url)))
