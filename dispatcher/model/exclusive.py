"""Exclusive resources, of which every node has exactly one: host ports, and places under an anti-affinity.

A pod requests them like any other resource, so placement, growth, preemption and reservations all respect
them. No node lists them as allocatable, and they count in no queue's share.
"""

from __future__ import annotations

import re
import zlib

from dispatcher.model.resources import Amounts

HOST_PORT = "host-port-"
ONE_PER_NODE = "one-per-node:"
_PREFIXES = (HOST_PORT, ONE_PER_NODE)
_LONGEST_SELECTOR = 100


def is_exclusive(resource: str) -> bool:
    return resource.startswith(_PREFIXES)


def without_exclusive(amounts: Amounts) -> dict[str, int]:
    return {name: amount for name, amount in amounts.items() if not name.startswith(_PREFIXES)}


def host_port(port: int, protocol: str) -> str:
    return f"{HOST_PORT}{port}" + ("" if protocol in ("", "TCP") else f"-{_plain(protocol.lower())}")


def one_per_node(selector: str) -> str:
    """The resource of the pods that keep away from those which the selector describes."""
    words = _plain(selector)
    return ONE_PER_NODE + (words if words == selector else f"{words}-{zlib.crc32(selector.encode()):08x}")


def _plain(text: str) -> str:
    """In a resource's name, `/` would mean a device and `@` a flavor."""
    return re.sub(r"[^\w.:,!+-]", ".", text[:_LONGEST_SELECTOR], flags=re.ASCII)
