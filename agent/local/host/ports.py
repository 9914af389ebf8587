"""Chooses a free MASTER_PORT for each live attempt."""

from __future__ import annotations

import fcntl
import os
import random
import socket
from contextlib import suppress
from pathlib import Path

# This range is below the ephemeral ports, so an outgoing connection cannot take a port before its pod binds
# it.
_PORTS = range(20_000, 29_000)


class Ports:
    """Agents that share a DISPATCHER_HOME avoid each other's ports by locking one byte of a file for each."""

    def __init__(self, locks: Path) -> None:
        self._file = os.open(locks / "ports", os.O_RDWR | os.O_CREAT, 0o600)
        self._ports: dict[str, int] = {}  # Keyed by attempt.

    def close(self) -> None:
        os.close(self._file)

    def choose(self, attempt: str) -> int:
        if attempt not in self._ports:
            taken, first = set(self._ports.values()), random.randrange(len(_PORTS))
            ports = (_PORTS[first - step] for step in range(len(_PORTS)))
            port = next((p for p in ports if p not in taken and _is_free(p) and self._lock(p)), None)
            if port is None:
                raise OSError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free for MASTER_PORT")
            self._ports[attempt] = port
        return self._ports[attempt]

    def keep(self, attempt: str, port: int) -> None:
        """Holds a port that an earlier agent chose."""
        self._ports[attempt] = port
        self._lock(port)

    def release(self, attempt: str) -> None:
        if attempt in self._ports:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, self._ports.pop(attempt))

    def _lock(self, port: int) -> bool:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            return True
        return False


def _is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        # Rank 0 listens on every address, so a port that is in use on any is not free.
        probe.bind(("", port))
        return True
    return False
