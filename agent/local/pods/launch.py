"""Starting a pod's supervisor."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from agent.local.records.folder import CONTROL_PIPE, LOCK, Folder
from agent.local.records.locks import take_lock

# Python starts in a third of the time without `site`. The supervisor is imported, not run as a script, so
# that its bytecode is cached.
_BOOT = "import sys; sys.path.append(sys.argv[1]); from agent.local.supervisor import main; main()"
_COMMAND = (sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(Path(__file__).parents[3]))
_NEEDED_BY_PYTHON = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class Identity(TypedDict):
    uid: int
    gid: int
    groups: list[int]


class Limits(TypedDict, total=False):
    """What a pod is held to. Memory without a cgroup is polled, and CPUs without one are pinned."""

    memory: int
    memory_cgroup: str
    millicores: int
    cpu_cgroup: str
    cpus: list[int]


class Launch(TypedDict):
    """A supervisor's instructions. They are sent through a pipe, as the environment may hold secrets."""

    folder: str  # The folder of the attempt's records.
    serial: int
    name: str
    node: str
    command: list[str]
    program: str  # The first word of the command as it was written. Expanded, it may hold private values.
    environment: dict[str, str]
    directories: list[str]  # The pod runs in the first of these that it can enter.
    user: Identity | None
    limits: Limits | None
    grace: float
    deadline: float | None  # When the time limit ends, in seconds since 1970.
    extension: NotRequired[float]  # How much of the time limit was added after submission.
    gpus: list[str]
    gpu_locks: list[int]  # Lock descriptors that the supervisor inherits.


def start_supervisor(launch: Launch, log: Path) -> subprocess.Popen[bytes]:
    """Blocks until the start is recorded, or the supervisor has found that the pod must not run."""
    folder = Folder(launch["folder"])
    # The lock is taken before the fork, so that a live supervisor never looks dead.
    lock = take_lock(folder.file(f"{launch['serial']}{LOCK}"))
    if lock is None:
        raise OSError(f"pod {launch['name']} has a supervisor already")
    try:
        with suppress(FileExistsError):
            os.mkfifo(folder.file(f"{launch['serial']}{CONTROL_PIPE}"), 0o600)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            process = subprocess.Popen(
                (*_COMMAND, launch["name"], str(lock)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd="/",
                env={name: os.environ[name] for name in _NEEDED_BY_PYTHON if name in os.environ},
                pass_fds=(lock, *launch["gpu_locks"]),
                start_new_session=True,
            )
    finally:
        os.close(lock)
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(json.dumps(launch).encode())
    with process.stdout:
        problem = process.stdout.read().decode(errors="replace")
    if problem:
        process.wait()
        raise OSError(f"cannot start pod {launch['name']}: {problem}")
    return process
