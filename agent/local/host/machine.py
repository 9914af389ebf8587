"""Describes this machine as a node, limited to the CPUs and memory that the agent may use."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from dispatcher.model.flavors import GPU_PRODUCT_LABEL
from dispatcher.model.nodes import DEFAULT_PODS_PER_NODE, Node
from dispatcher.model.resources import CPU, GPU, MEMORY, PODS, Resources


def this_machine(gpus: int, root: Path = Path("/"), *, gpu_product: str = "") -> Node:
    """`root` is the folder that contains proc/ and sys/."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    amounts = {
        CPU: min([1000 * cpus, *_cpu_limits(root)]),
        MEMORY: min([psutil.virtual_memory().total, *_memory_limits(root)]),
        GPU: gpus,
        PODS: max(DEFAULT_PODS_PER_NODE, cpus),
    }
    labels = {GPU_PRODUCT_LABEL: gpu_product} if gpu_product else {}
    return Node(socket.gethostname() or "localhost", Resources(amounts), labels=labels)


def _cpu_limits(root: Path) -> Iterator[int]:
    for group in _control_groups(root, "cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():  # A group with no limit has `max` or -1 here.
            yield max(1, 1000 * int(words[0]) // int(words[1]))


def _memory_limits(root: Path) -> Iterator[int]:
    for group in _control_groups(root, "memory"):
        yield from map(
            int, filter(str.isdecimal, _words(group / "memory.max", group / "memory.limit_in_bytes"))
        )


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yields the folders of this process's control group and its ancestors, in cgroups v1 or v2."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents))


def _words(*files: Path) -> list[str]:
    return [word for file in files for word in _text(file).split()]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
