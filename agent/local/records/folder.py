"""A folder of durable records, which the agent and its pods' supervisors share.

Supervisors must start in a few milliseconds, so this must not import pathlib, typing or dataclasses.
"""

# ruff: noqa: PTH102, PTH105, PTH108, PTH110, PTH118, PTH120, PTH123, PTH208
from __future__ import annotations

import json
import os
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

VERSION = 1

# The names of the files that belong to a whole attempt.
PLAN = "plan.json"
ENDING = "ending.json"
# The suffixes of the files that belong to one pod. Each follows the pod's serial.
STARTED = ".started.json"
RELEASED = ".released.json"
EXITED = ".exited.json"
WORKSPACE = ".workspace.json"
LOCK = ".lock"
CONTROL_PIPE = ".bell"
EXEC_SOCKET = ".exec"
# The suffix of a log, which follows the pod's name and lies in another folder.
LOG = ".log"

# The commands on a supervisor's control pipe. They must never change, because an agent has to stop the pods
# of an earlier release.
STOP = b"s"
KILL = b"k"


class Folder:
    """Writes are atomic: a record is either complete or absent, whenever its writer dies."""

    def __init__(self, path: str) -> None:
        self.path = path

    def file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def has(self, name: str) -> bool:
        return os.path.exists(self.file(name))

    def names(self) -> list[str]:
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            return []

    def make(self) -> None:
        with suppress(FileExistsError):
            os.mkdir(self.path, 0o700)
        _sync(os.path.dirname(self.path))

    def read(self, name: str) -> dict[str, Any] | None:
        """Raises ValueError if the file is not a record, or was written by a later release."""
        try:
            with open(self.file(name), "rb") as file:
                record = json.load(file)
        except FileNotFoundError:
            return None
        if not isinstance(record, dict) or not isinstance(record.get("version"), int):
            raise ValueError("it has no version")
        if record["version"] > VERSION:
            raise ValueError(f"its version, {record['version']}, is that of a later release")
        return record

    def create(self, name: str, record: Mapping[str, object]) -> bool:
        """Returns False if the record exists already. Of several writers, exactly one succeeds."""
        temporary = self._write_temporary(record)
        try:
            os.link(temporary, self.file(name))
        except FileExistsError:
            return False
        finally:
            os.unlink(temporary)
        _sync(self.path)
        return True

    def replace(self, name: str, record: Mapping[str, object]) -> None:
        os.replace(self._write_temporary(record), self.file(name))
        _sync(self.path)

    def send_command(self, serial: int, command: bytes) -> None:
        """Sends a command to a pod's supervisor, if any. Unlike a signal, it cannot hit a reused pid."""
        with suppress(OSError):
            pipe = os.open(self.file(f"{serial}{CONTROL_PIPE}"), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, command)
            finally:
                os.close(pipe)

    def _write_temporary(self, record: Mapping[str, object]) -> str:
        path = self.file(f"draft-{os.urandom(8).hex()}")
        try:
            with open(path, "x", encoding="ascii") as file:
                file.write(json.dumps({"version": VERSION, **record}) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                os.unlink(path)
            raise
        return path


def serials(names: list[str], suffix: str) -> list[int]:
    """Returns the serials of the pods that have a file with that suffix."""
    stems = (name.removesuffix(suffix) for name in names if name.endswith(suffix))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
