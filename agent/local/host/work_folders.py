"""The private folders that pods work in. Every function here blocks.

Each lies inside a folder of the agent's own, so that a pod of another account cannot swap it for a link.
"""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import uuid
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from agent.local.pods.launch import Identity
from dispatcher.model.files import OUTPUTS_LIMIT
from dispatcher.transfer.folders import SafeFolder
from dispatcher.transfer.receiving import Receiver
from dispatcher.transfer.scanning import Scan
from dispatcher.transfer.sending import Sender
from dispatcher.transfer.transport import Transport

_SHARED = "/var/tmp"  # Unlike /tmp, it is on a disk and outlasts a reboot.


def choose(own: Path, user: Identity | None) -> str:
    """Names the agent's folder for one pod. Another account cannot reach anything in DISPATCHER_HOME."""
    parent = Path(os.environ.get("TMPDIR") or _SHARED) if user else own
    return str(parent.resolve() / f"dispatcher-{uuid.uuid4().hex}")


def inside(path: str) -> Path:
    """The folder that the pod works in."""
    return Path(path, "work")


def fill(path: str, transport: Transport, attempt: str, pod: str, user: Identity | None) -> None:
    """Makes the folder, with the job's upload and what the pod of this name saved last."""
    work = inside(path)
    try:
        Path(path).parent.mkdir(mode=0o700, exist_ok=True)
        Path(path).mkdir(mode=0o700)
        work.mkdir(mode=0o700)
        with (
            closing(Receiver(transport, attempt=attempt, pod=pod)) as receiver,
            SafeFolder(str(work)) as folder,
        ):
            folder.write(receiver.index, receiver.content)
            if receiver.saved_by:  # Otherwise a power cut could truncate a checkpoint, which is then saved.
                folder.sync(receiver.index)
        if user:
            for each in (work, *(work / entry.path for entry in receiver.index)):
                os.chown(each, user["uid"], user["gid"], follow_symlinks=False)
            Path(path).chmod(0o711)  # Only now can the pod's account get in.
            if not can_enter(str(work), user):
                raise OSError(f"its account may not enter {Path(path).parent}; give the agent another TMPDIR")
    except BaseException:
        delete(path)
        raise


def save(
    path: str, transport: Transport, attempt: str, pod: str, outputs: Sequence[str], uid: int | None
) -> dict[str, str]:
    """Returns what was left out, with the reasons."""
    with SafeFolder(str(inside(path))) as folder, Sender(transport, attempt, pod) as sender:
        scan = Scan(folder, owner=uid, keep_times=True)
        scan.add(outputs, OUTPUTS_LIMIT)
        scan.send(sender)
    return scan.left_out


def delete(path: str) -> None:
    with suppress(OSError):  # What is half deleted must never be taken for the pod's folder.
        inside(path).rename(Path(path, "deleted"))
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if Path(path).exists():
        # The pod has left folders that are nested too deeply for Python, or that their owner may not change.
        commands = [("chmod", "-R", "u+rwX", path)] if os.geteuid() else []
        for command in (*commands, ("rm", "-rf", path)):
            with suppress(OSError):
                subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def can_enter(directory: str, user: Identity | None) -> bool:
    try:
        path = Path(directory).resolve(strict=True)
        if not (path.is_dir() and user):
            return path.is_dir() and os.access(path, os.X_OK)
        return all(_may_search(each, user) for each in (path, *path.parents))
    except PermissionError:  # NFS may keep root out of a home that its owner can enter.
        return user is not None
    except (OSError, RuntimeError):  # The second is for a circle of links.
        return False


def _may_search(path: Path, user: Identity) -> bool:
    status = path.stat()
    if status.st_uid == user["uid"]:
        return bool(status.st_mode & stat.S_IXUSR)
    in_group = status.st_gid in (user["gid"], *user["groups"])
    if status.st_mode & (stat.S_IXGRP if in_group else stat.S_IXOTH):
        return True
    # An access control list may let in someone whom the mode leaves out.
    return hasattr(os, "listxattr") and "system.posix_acl_access" in os.listxattr(path)
