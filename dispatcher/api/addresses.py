"""A dispatcher's addresses and home folder. This module imports no gRPC, so commands start quickly."""

from __future__ import annotations

import ipaddress
import os
import re
from pathlib import Path

from dispatcher.model.errors import Invalid

DEFAULT_ADDRESS = "127.0.0.1:7450"
DEFAULT_WEB_ADDRESS = "127.0.0.1:7451"
DATABASE_VARIABLE = "DISPATCHER_DATABASE"
TOKEN_FILE = "token"  # The name of the admin token's file in the home folder.

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9._-]+)):(?P<port>[0-9]{1,5})")


def home() -> Path:
    return Path(os.environ.get("DISPATCHER_HOME") or "~/.dispatcher").expanduser().absolute()


def trusted_file(address: str) -> Path:
    """Where `certificate trust` keeps the authority that is trusted for that address alone."""
    host, port = split_address(address)
    return home() / "trusted" / f"{host.lower()}_{port}.crt"


def split_address(address: str, field: str = "address") -> tuple[str, int]:
    """The host, without an IPv6 address's brackets, and the port."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match["port"]) > 65_535:
        raise Invalid(field, f"{address!r} is not HOST:PORT; write it like {DEFAULT_ADDRESS} or [::1]:7450")
    return match["ipv6"] or match["host"], int(match["port"])


def check_host(field: str, host: str) -> None:
    """Checks a host's name or IP address, which has no port."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        is_valid = bool(re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}", host))
    else:
        is_valid = "%" not in host and not ipaddress.ip_address(host).is_unspecified
    if not is_valid:
        raise Invalid(field, f"{host[:80]!r} is no host's name or IP address; write it like gpu1 or 10.0.0.5")


def is_loopback(address: str) -> bool:
    """Decides from the text alone, since a name that resolves to loopback now may resolve elsewhere later."""
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
