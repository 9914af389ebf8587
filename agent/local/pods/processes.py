"""Starts, signals and reaps a pod's processes for its supervisor. It imports only what loads quickly."""

# ruff: noqa: PTH123, PTH208
from __future__ import annotations

import ctypes
import os
import signal
import sys
import warnings  # noqa: F401 (execvpe imports it late, and the pod's user may be unable to read it)
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from agent.local.pods.launch import Launch

MAIN_PID = "DISPATCHER_POD_PID"

_PR_SET_CHILD_SUBREAPER = 36
_NOT_FOUND = 127
_NOT_RUNNABLE = 126


class PodProcesses:
    """The main process leads a process group. It is forked at once, and runs the command at `let_run`."""

    def __init__(self, launch: Launch) -> None:
        self.exit_code: int | None = None
        self.signal_name = ""  # The signal that ended the main process, if one did.
        self._has_children = True
        self._commands: dict[int, int | None] = {}  # The exit code of each further command, by its id.
        _adopt_orphans()
        # Output goes through a pipe, not straight to the log. Otherwise `echo >/dev/stderr` would truncate
        # the log, and a full disk would fail the pod.
        self.output, output_end = os.pipe()
        self._errors, errors_end = os.pipe()
        gate_end, self._gate = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            streams = [os.open(os.devnull, os.O_RDONLY), output_end, output_end]
            _become_pod(launch, gate_end, streams, errors=errors_end)
        os.setpgid(self.pid, self.pid)
        for end in (output_end, errors_end, gate_end):
            os.close(end)
        os.set_blocking(self.output, False)

    def let_run(self) -> None:
        """Lets the main process run its command. Until then, it exits if the supervisor does."""
        os.write(self._gate, b"!")
        os.close(self._gate)

    def start_command(self, launch: Launch, streams: list[int], confine: Callable[[int], None]) -> int:
        """Starts a further command as the main one was started, but in a session of its own."""
        gate_end, gate = os.pipe()
        try:
            if (pid := os.fork()) == 0:
                os.close(gate)
                _become_pod(launch, gate_end, streams, main_pid=self.pid)
            confine(pid)
            os.write(gate, b"!")
        finally:
            os.close(gate)
            os.close(gate_end)
        self._commands[pid] = None
        return pid

    def take_command_exits(self) -> dict[int, int]:
        exits = {pid: code for pid, code in self._commands.items() if code is not None}
        for pid in exits:
            del self._commands[pid]
        return exits

    def reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(child[1])
                if child[0] in self._commands:
                    self._commands[child[0]] = code if code >= 0 else 128 - code
                elif child[0] == self.pid and self.exit_code is None:
                    self.exit_code = code if code >= 0 else 128 - code
                    self.signal_name = "" if code >= 0 else f"signal {-code} ({signal.strsignal(-code)})"
        except ChildProcessError:
            self._has_children = False

    def why_not_started(self) -> str:
        """Returns why the command could not be run, or nothing. Call it after the main process exits."""
        return os.read(self._errors, 4096).decode(errors="replace")

    def any_left(self) -> bool:
        """Whether any of the pod's processes was alive at the last `reap`."""
        return self._has_children or (sys.platform != "linux" and self._signal_group(0))

    def send(self, number: int) -> None:
        """Signals each process once. On Linux, that includes those that have left the process group."""
        groups = descendants()
        # The id of an empty group may have been reused.
        if sys.platform != "linux" or self.pid in groups.values():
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


def _become_pod(
    launch: Launch, gate: int, streams: list[int], errors: int | None = None, main_pid: int | None = None
) -> NoReturn:
    """`main_pid` is given for a further command. `errors` is also told why the command could not be run."""
    code = _NOT_RUNNABLE
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        # Ignored signals stay ignored across exec, and Python or `nohup` has ignored some of these.
        for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGPIPE", "SIGXFSZ"):
            signal.signal(signal.Signals[name], signal.SIG_DFL)
        if main_pid:
            os.setsid()
            if os.isatty(0):
                _take_terminal()
        if not os.read(gate, 1):
            os._exit(code)
        if user := launch["user"]:
            # Otherwise the pod's user could not open /dev/stdout.
            for number in (0, 1, 2) if main_pid else (1,):
                os.fchown(number, user["uid"], user["gid"])
                if os.isatty(number):
                    os.fchmod(number, 0o600)  # The user's group may have other people in it.
            os.setgroups(user["groups"])
            os.setgid(user["gid"])
            os.setuid(user["uid"])
        environment = {
            **launch["environment"],
            "PWD": _enter(launch["directories"]),
            MAIN_PID: str(main_pid or os.getpid()),
        }
        os.execvpe(launch["command"][0], launch["command"], environment)
    except (OSError, ValueError) as error:
        code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
        cause = error.strerror if isinstance(error, OSError) else error
        program = launch.get("program") or launch["command"][0]  # An agent from before an upgrade sends none.
        message = f"cannot run {program[:200]!r}: {cause}".encode()
        if errors is not None:
            os.write(errors, message)
        os.write(2, message + b"\n")
    finally:
        os._exit(code)


def _take_terminal() -> None:
    """Makes standard input this session's terminal, so that Ctrl-C and job control work."""
    import fcntl
    import termios

    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _enter(directories: list[str]) -> str:
    for directory in directories:
        with suppress(OSError):
            os.chdir(directory)
            return directory
    os.chdir("/")
    return "/"


def _adopt_orphans() -> None:
    """Makes this process a subreaper on Linux, so that a pod's daemons stay its descendants."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def descendants() -> dict[int, int]:
    """Returns the process group of each descendant of this process. It finds none without /proc."""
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
