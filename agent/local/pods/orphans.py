"""Kills the processes of a pod whose supervisor has died."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

from agent.local.pods.cgroups import remove_cgroups
from agent.local.pods.environment import POD_ID, pod_id
from agent.local.pods.processes import MAIN_PID
from agent.local.records.attempt_record import PodStart

_PATIENCE_SECONDS = 2.0
# Linux gives its boot time in whole seconds, so a process's start time is inexact.
_SAME_MOMENT_SECONDS = 2.0
_UNREADABLE = (psutil.Error, OSError)


def kill_orphans(attempt: str, starts: Mapping[int, PodStart]) -> None:
    """Blocks until none of the pods' processes is left, or raises TimeoutError."""
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while orphans := _find(attempt, starts):
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"process {orphans[0].pid} of a lost pod will not die")
        for process in orphans:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
    remove_cgroups(path for start in starts.values() for path in start.cgroups)


def _find(attempt: str, starts: Mapping[int, PodStart]) -> list[psutil.Process]:
    """Returns every process in a session that contains a process known to be a pod's.

    A recorded pid may have been reused, so a process must match by start time too, or by its variables.
    """
    main_pids = {pod_id(attempt, serial): str(start.pid) for serial, start in starts.items()}
    started_at = {start.pid: start.time for start in starts.values()}
    members: dict[int, list[psutil.Process]] = {}
    ours: set[int] = set()
    for pid in psutil.pids():
        with suppress(*_UNREADABLE):
            process, session = psutil.Process(pid), os.getsid(pid)
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            members.setdefault(session, []).append(process)
            is_main = (
                pid in started_at and abs(process.create_time() - started_at[pid]) < _SAME_MOMENT_SECONDS
            )
            if is_main or _has_variables(process.environ(), main_pids):
                ours.add(session)
    return [process for session in ours for process in members[session]]


def _has_variables(variables: Mapping[str, str], main_pids: Mapping[str, str]) -> bool:
    """Another agent on the machine may have an attempt of the same id, so the main process must match too.

    A pod that the first release started has only its id.
    """
    main_pid = main_pids.get(variables.get(POD_ID, ""))
    return main_pid is not None and variables.get(MAIN_PID, main_pid) == main_pid
