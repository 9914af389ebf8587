"""Finds the address and the interface by which the pods on other machines reach this one."""

from __future__ import annotations

import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from dispatcher.api.addresses import split_address

_LOOPBACK = "127.0.0.1"
# Left alone, Gloo announces what the host's name resolves to, which on Debian and Ubuntu is loopback.
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


def default_address(dispatcher: str) -> str:
    """The address from which it reaches the dispatcher or, if that runs here, that of its default route."""
    with suppress(OSError):
        family, kind, _, _, target = socket.getaddrinfo(*split_address(dispatcher), type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # This only looks up the route, and sends nothing.
            address: str = probe.getsockname()[0]
        if not ipaddress.ip_address(address).is_loopback:
            return address
    # A lab's own network may have no default route, and any of its addresses is then better than loopback.
    interfaces, default, stats = psutil.net_if_addrs(), _default_interface(), psutil.net_if_stats()
    addresses = (
        each.address
        for name in sorted(interfaces, key=lambda name: name != default)
        for each in interfaces[name]
        if each.family == socket.AF_INET and name in stats and stats[name].isup
    )
    return next((each for each in addresses if not ipaddress.ip_address(each).is_loopback), _LOOPBACK)


def interface_variables(address: str) -> dict[str, str]:
    """Returns the variables that make PyTorch use that address's interface. The agent's own come first."""
    with suppress(OSError):
        resolved = {entry[4][0] for entry in socket.getaddrinfo(address, None)}
        for interface, addresses in psutil.net_if_addrs().items():
            if any(each.address in resolved for each in addresses):
                return {name: os.environ.get(name, interface) for name in _INTERFACE_VARIABLES}
    return {}


def _default_interface() -> str:
    with suppress(OSError):
        routes = (line.split() for line in Path("/proc/net/route").read_text().splitlines())
        return next((route[0] for route in routes if route[1] == "00000000"), "")
    return ""
