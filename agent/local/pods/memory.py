"""Measures the memory of a pod's processes, from /proc. Supervisors import this, so it imports little.

Only anonymous and shared memory counts, since the kernel can drop the pages of files when it needs room.
"""

# ruff: noqa: PTH123
from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection


def memory_bound(pids: Collection[int]) -> int:
    """This is quick, but counts a page once for each process that shares it, as forked workers do."""
    return sum(_resident(pid) for pid in pids)


def memory_of(pids: Collection[int]) -> int:
    """Counts each page once. For several processes that takes time in proportion to their size."""
    if len(pids) == 1:
        return memory_bound(pids)
    return sum(_add_up(pid, "smaps_rollup", (b"Pss_Anon:", b"Pss_Shmem:")) or _resident(pid) for pid in pids)


def _resident(pid: int) -> int:
    return _add_up(pid, "status", (b"RssAnon:", b"RssShmem:"))


def _add_up(pid: int, name: str, keys: tuple[bytes, ...]) -> int:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return sum(1024 * int(line.split()[1]) for line in file if line.startswith(keys))
    except OSError:
        return 0
