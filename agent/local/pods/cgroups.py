"""A pod's control groups, in cgroups v2 or v1. Supervisors import this, so it imports little.

In v2 a pod has one cgroup for both controllers. In v1 it has one in each controller's hierarchy.
"""

# ruff: noqa: PTH102, PTH106, PTH110, PTH118, PTH123
from __future__ import annotations

import errno
import os
import signal
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_PERIOD = 100_000  # The kernel's default, in microseconds.
_LEAST_QUOTA = 1_000  # The kernel refuses less.
_PATIENCE_SECONDS = 2.0


class Cgroup:
    def __init__(self, path: str) -> None:
        self.path = path

    @property
    def is_v2(self) -> bool:
        return os.path.exists(os.path.join(self.path, "cgroup.controllers"))

    def make(self) -> None:
        with suppress(FileExistsError):
            os.mkdir(self.path)

    def limit_memory(self, most: int) -> None:
        """Swap is forbidden too, or a pod over its limit would slow down instead of ending."""
        if self.is_v2:
            self.write("memory.max", most)
            optional = {"memory.swap.max": 0, "memory.oom.group": 1}
        else:
            self.write("memory.limit_in_bytes", most)
            # A v1 cgroup inherits a disabled OOM killer, under which the pod would hang.
            optional = {"memory.memsw.limit_in_bytes": most, "memory.swappiness": 0, "memory.oom_control": 0}
        for name, value in optional.items():
            with suppress(OSError):  # These depend on the kernel's version and options.
                self.write(name, value)

    def limit_cpu(self, millicores: int) -> None:
        """The quota caps the pod at its request, and the weight divides busy CPUs by request."""
        quota = max(_LEAST_QUOTA, millicores * _PERIOD // 1000)
        if self.is_v2:
            self.write("cpu.weight", min(max(1, millicores // 10), 10_000))
            self.write("cpu.max", f"{quota} {_PERIOD}")
            return
        self.write("cpu.shares", min(max(2, millicores * 1024 // 1000), 262_144))
        try:
            self.write("cpu.cfs_quota_us", quota)
        except OSError as error:
            if error.errno != errno.EINVAL:  # v1 refuses a quota above its parent's, which then applies.
                raise

    def add(self, pid: int) -> None:
        self.write("cgroup.procs", pid)

    def pids(self) -> list[int]:
        # A process of another PID namespace is listed as 0, which as a target would mean our own group.
        return [pid for pid in map(int, self.words("cgroup.procs")) if pid]

    def oom_kills(self) -> int:
        words = self.words("memory.events") or self.words("memory.oom_control")
        return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0

    def peak_memory(self) -> int | None:
        """Returns None for v2 before Linux 5.19."""
        words = self.words("memory.peak") or self.words("memory.max_usage_in_bytes")
        return int(words[0]) if words else None

    def write(self, name: str, value: object) -> None:
        path = os.path.join(self.path, name)
        descriptor = os.open(path, os.O_WRONLY)
        try:
            os.write(descriptor, str(value).encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            os.close(descriptor)

    def words(self, name: str) -> list[str]:
        try:
            with open(os.path.join(self.path, name)) as file:
                return file.read().split()
        except OSError:
            return []


def join_cgroups(paths: Iterable[str], pid: int) -> None:
    for path in paths:
        Cgroup(path).add(pid)


def remove_cgroups(paths: Iterable[str]) -> None:
    """Kills what is left in them, such as a command that was started beside the pod, and removes them."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    for path in paths:
        while not _try_to_remove(path) and time.monotonic() < give_up_at:
            for pid in Cgroup(path).pids():
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.01)


def _try_to_remove(path: str) -> bool:
    """Returns False if another try may help."""
    try:
        os.rmdir(path)
    except OSError as error:
        return error.errno != errno.EBUSY
    return True
