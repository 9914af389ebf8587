"""Finds the agent's own cgroups, and whether it may make its pods' cgroups below them."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from agent.local.pods.cgroups import Cgroup

# In v2, a cgroup that gives controllers to its children may hold no process, so the agent moves to this one.
AGENT_LEAF = "dispatcher-agent"
_LIMIT_FILES = {"memory": ("memory.max", "memory.limit_in_bytes"), "cpu": ("cpu.max", "cpu.cfs_quota_us")}
_MOVES = 5  # How often processes are moved out of a cgroup, since one may fork meanwhile.


def parent_cgroup(controller: str, proc: Path = Path("/proc/self")) -> Cgroup:
    """Returns the cgroup below which pods can be limited by that controller, or raises OSError."""
    own = next(_own_cgroups(controller, proc), None)
    if own is None:
        raise OSError(f"no cgroup of this process has the {controller} controller")
    parent = Cgroup(str(own.parent if own.name == AGENT_LEAF and Cgroup(str(own)).is_v2 else own))
    if parent.is_v2:
        _enable_for_children(parent, controller)
    _try_a_child(parent, controller)
    return parent


def _own_cgroups(controller: str, proc: Path) -> Iterator[Path]:
    """A controller is in v2 only if no v1 hierarchy has it."""
    lines = (line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines())
    paths = {name: PurePosixPath(path) for _, names, path in lines for name in names.split(",")}
    own = paths.get(controller) or paths.get("")
    for line in (proc / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, filesystem = line.partition(" - ")
        (root, place), (kind, *_, options) = mount.split()[3:5], filesystem.split()
        in_v1 = kind == "cgroup" and controller in options.split(",")
        # A container may see only its own part of the hierarchy, which the mount's root names.
        if own and (in_v1 if controller in paths else kind == "cgroup2") and own.is_relative_to(root):
            yield Path(place) / own.relative_to(root)


def _enable_for_children(parent: Cgroup, controller: str) -> None:
    if controller not in parent.words("cgroup.controllers"):
        raise OSError(f"{parent.path} has not been given the {controller} controller")
    leaf = Cgroup(f"{parent.path}/{AGENT_LEAF}")
    # The root cgroup, which alone has no type, may hold processes.
    for _ in range(_MOVES if parent.words("cgroup.type") else 0):
        for pid in parent.pids():
            leaf.make()
            with suppress(ProcessLookupError):
                leaf.add(pid)
    try:
        parent.write("cgroup.subtree_control", f"+{controller}")
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise OSError(f"{parent.path} holds processes that cannot be moved") from None
        raise


def _try_a_child(parent: Cgroup, controller: str) -> None:
    child = Path(parent.path, f"dispatcher-probe-{os.urandom(4).hex()}")
    child.mkdir()
    try:
        if not any((child / name).exists() for name in _LIMIT_FILES[controller]):
            raise OSError(f"this kernel's cgroups cannot limit {controller}")
    finally:
        child.rmdir()
