"""A pod's processes, as its supervisor holds them. Imports only what starts quickly."""

# ruff: noqa: PTH123, PTH208
from __future__ import annotations

import ctypes
import os
import signal
import sys
import warnings  # noqa: F401 (execvpe imports it, when the pod's user may be unable to read it)
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from agent.local.launch import Launch

_PR_SET_CHILD_SUBREAPER = 36
_NOT_FOUND = 127
_NOT_RUNNABLE = 126


class PodProcesses:
    """The main process leads a process group. It is forked at once, and runs the command at `let_run`."""

    def __init__(self, launch: Launch) -> None:
        self.exit_code: int | None = None
        self.signal_name = ""  # of the signal that ended the main process
        self._has_children = True
        _adopt_orphans()
        # A pipe, not the log itself: `echo >/dev/stderr` would empty a file, and a full disk fail the pod.
        self.output, output_end = os.pipe()
        self._errors, errors_end = os.pipe()
        gate_end, self._gate = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _become_pod(launch, gate_end, output_end, errors_end)
        os.setpgid(self.pid, self.pid)
        for end in (output_end, errors_end, gate_end):
            os.close(end)
        os.set_blocking(self.output, False)

    def let_run(self) -> None:
        """Without this, the main process exits when the supervisor does."""
        os.write(self._gate, b"!")
        os.close(self._gate)

    def reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.pid and self.exit_code is None:
                    code = os.waitstatus_to_exitcode(child[1])
                    self.exit_code = code if code >= 0 else 128 - code
                    self.signal_name = "" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
        except ChildProcessError:
            self._has_children = False

    def why_not_started(self) -> str:
        """Once the main process has exited: empty if it ran the command."""
        return os.read(self._errors, 4096).decode(errors="replace")

    def any_left(self) -> bool:
        """As of the last `reap`."""
        return self._has_children or (sys.platform != "linux" and self._signal_group(0))

    def send(self, number: int) -> None:
        """Signals each process once, also those that have left the group where they can be found."""
        groups = _descendants()
        if sys.platform != "linux" or self.pid in groups.values():  # an empty group's id may be reused
            self._signal_group(number)
        for pid, group in groups.items():
            if group != self.pid:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)

    def _signal_group(self, number: int) -> bool:
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True


def _become_pod(launch: Launch, gate: int, output: int, errors: int) -> NoReturn:
    code = _NOT_RUNNABLE
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        # Ignored signals stay ignored across exec, and Python or `nohup` has ignored some.
        for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGPIPE", "SIGXFSZ"):
            signal.signal(signal.Signals[name], signal.SIG_DFL)
        if not os.read(gate, 1):
            os._exit(code)
        if user := launch["user"]:
            os.fchown(output, user["uid"], user["gid"])  # or it could not open /dev/stdout
            os.setgroups(user["groups"])
            os.setgid(user["gid"])
            os.setuid(user["uid"])
        environment = {**launch["environment"], "PWD": _enter(launch["directories"])}
        os.execvpe(launch["command"][0], launch["command"], environment)
    except (OSError, ValueError) as error:
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
        cause = error.strerror if isinstance(error, OSError) else error
        message = f"cannot run {launch['command'][0][:200]!r}: {cause}".encode()
        os.write(errors, message)
        os.write(2, message + b"\n")
    finally:
        os._exit(code)


def _enter(directories: list[str]) -> str:
    for directory in directories:
        with suppress(OSError):
            os.chdir(directory)
            return directory
    os.chdir("/")
    return "/"


def _adopt_orphans() -> None:
    """Has Linux hand a pod's orphans to this process, so that no daemon escapes it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def _descendants() -> dict[int, int]:
    """The process group of each descendant of this process, where /proc tells."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
            _, parent, group, *_ = file.read().rpartition(b")")[2].split()
            children.setdefault(int(parent), []).append((int(pid), int(group)))
    found: dict[int, int] = {}
    parents = [os.getpid()]
    while parents:
        for child, child_group in children.pop(parents.pop(), ()):
            found[child] = child_group
            parents.append(child)
    return found
