"""The detached process that runs one pod, so that the agent may die at any moment.

The supervisor holds the pod's lock for its whole life. It records the start just before the command runs, and
the exit once no process is left. Without the agent, it enforces the pod's limits and the grace period, and
stops the whole gang when its pod fails.

It also starts the commands of `exec`, so that they get all that the pod got, and end with it.

It reads a `Launch` on stdin. It closes stdout once the start is recorded, or writes there why it could not
start. Its stderr is the pod's log, and its last argument is the lock's descriptor.

It imports only what loads quickly. Its module path must not change, because an agent that is still running
after an upgrade starts it by that name.
"""

from __future__ import annotations

import json
import os
import select
import signal
import sys
import time
from contextlib import suppress

from agent.local.pods.commands import PodCommands
from agent.local.pods.limits import PodLimits
from agent.local.pods.processes import PodProcesses
from agent.local.records.folder import (
    CONTROL_PIPE,
    ENDING,
    EXITED,
    KILL,
    PLAN,
    RELEASED,
    STARTED,
    STOP,
    Folder,
    serials,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from agent.local.pods.launch import Launch

_NEVER = float("inf")
_LEFTOVER_GRACE = 2.0  # The grace for processes that remain after the main process has exited by itself.
# Once the main process is gone, the others are polled, since their exits may send no SIGCHLD here.
_RECHECK_SECONDS = 0.05
_FULL_DISK_PAUSE = 1.0
_SHUTDOWN_SECONDS = 0.5
_PIPE_BYTES = 2**20  # The most that a pipe can hold.


def main() -> None:
    try:
        launch: Launch = json.load(sys.stdin.buffer)
    except ValueError:
        sys.exit(1)  # The agent died while it wrote the launch. The next agent will start the pod.
    for descriptor in (int(sys.argv[-1]), *launch["gpu_locks"]):
        os.set_inheritable(descriptor, False)
    try:
        supervisor = _Supervisor(launch)
        if not supervisor.record_start():
            return
    except OSError as error:
        os.write(1, str(error).encode(errors="replace"))
        sys.exit(1)
    supervisor.run()
    os._exit(0)  # The agent is waiting for this exit, and there is nothing to clean up.


class _Supervisor:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._serial = launch["serial"]
        self._folder = Folder(launch["folder"])
        # The pipe is opened before the records are read, so that a stop is always seen in one or the other.
        self._control_pipe = os.open(self._folder.file(f"{self._serial}{CONTROL_PIPE}"), os.O_RDWR)
        self._pod = PodProcesses(launch)
        self._limits = PodLimits(launch.get("limits"))  # An agent from before an upgrade sends none.
        self._out_of_memory = ""
        self._signals = _signals_as_bytes()
        self._inputs = [self._control_pipe, self._signals, self._pod.output]
        deadline = launch["deadline"]
        self._limit_at = _NEVER if deadline is None else time.monotonic() + deadline - time.time()
        self._extension = launch.get("extension", 0)
        self._kill_at = _NEVER
        self._exit: dict[str, object] | None = None
        self._unrecorded: dict[str, Mapping[str, object]] = {}

    def record_start(self) -> bool:
        """Returns False if the pod must not run, because it is no longer wanted or has run before."""
        if self._folder.has(ENDING) or self._released() or self._folder.has(f"{self._serial}{STARTED}"):
            return False
        self._limits.apply(self._pod.pid)
        self._commands = PodCommands(self._launch, self._pod, self._limits)
        record = {"pid": self._pod.pid, "time": time.time(), "gpus": self._launch["gpus"], "extendable": True}
        limits = {"cgroups": self._limits.cgroups, "cpus": self._limits.cpus}
        return self._folder.create(f"{self._serial}{STARTED}", record | limits)

    def run(self) -> None:
        self._pod.let_run()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        while (exit_record := self._advance()) is None:
            self._wait()
        self._copy_output()
        self._limits.remove()
        for descriptor in self._launch["gpu_locks"]:
            os.close(descriptor)
        for name, record in {**self._unrecorded, f"{self._serial}{EXITED}": exit_record}.items():
            while not self._try_to_record(name, record):
                time.sleep(_FULL_DISK_PAUSE)

    def _advance(self) -> Mapping[str, object] | None:
        """Acts on exits and deadlines. Returns the exit record once nothing of the pod is left."""
        self._pod.reap()
        if self._exit is None and (
            self._pod.exit_code is not None or time.monotonic() >= self._limits.check_at
        ):
            self._check_memory()
        self._commands.advance()
        if self._exit is None and self._pod.exit_code is not None:
            self._note_exit()
        if self._exit is not None and not self._pod.any_left():
            return self._exit
        if time.monotonic() >= self._limit_at:
            self._take_extension()
        if time.monotonic() >= self._limit_at:
            self._fail_gang("TimeLimit", "it reached its time limit")
            self._stop(self._launch["grace"])
        if time.monotonic() >= self._kill_at:
            self._pod.send(signal.SIGKILL)
        return None

    def _take_extension(self) -> None:
        with suppress(OSError, ValueError):
            extension = (self._folder.read(PLAN) or {}).get("extension", 0)
            if extension > self._extension:
                self._limit_at += extension - self._extension
                self._extension = extension

    def _wait(self) -> None:
        pause = min(self._limit_at, self._kill_at, self._limits.check_at, self._commands.next_deadline)
        pause -= time.monotonic()
        if self._exit is not None or time.monotonic() >= self._kill_at:
            pause = _RECHECK_SECONDS
        inputs = self._inputs + self._commands.inputs
        ready, _, _ = select.select(inputs, [], [], None if pause == _NEVER else max(0, pause))
        self._commands.serve(ready)
        if self._pod.output in ready:
            self._copy_output()
        if self._signals in ready:
            self._read_signals()
        if self._control_pipe in ready:
            self._stop(0 if KILL in os.read(self._control_pipe, 4096) else self._launch["grace"])

    def _read_signals(self) -> None:
        if set(os.read(self._signals, 4096)) != {signal.SIGCHLD}:
            name = self._launch["name"]
            message = f"the supervisor of pod {name} was told to terminate, as when the machine shuts down"
            self._fail_gang("Lost", message, disrupted=True)
            self._stop(self._launch["grace"])

    def _check_memory(self) -> None:
        """A pod that is over its memory gets no grace, in which it could go on to fill the machine."""
        if not self._out_of_memory and (problem := self._limits.why_out_of_memory()):
            self._out_of_memory = problem
            self._pod.send(signal.SIGKILL)
            self._fail_gang("OutOfMemory", f"pod {self._launch['name']} {problem}")
            self._stop(0)

    def _note_exit(self) -> None:
        if self._pod.exit_code == 128 + signal.SIGTERM and self._kill_at == _NEVER:
            # A shutdown signals every process in turn, and may have reached the pod before its supervisor.
            time.sleep(_SHUTDOWN_SECONDS)
            if select.select([self._signals], [], [], 0)[0]:
                self._read_signals()
        code, stopped = self._pod.exit_code, self._kill_at != _NEVER
        message = self._pod.why_not_started()
        if stopped:
            message = self._out_of_memory or "was stopped"
        elif self._pod.signal_name:
            message = f"was ended by {self._pod.signal_name}"
        self._exit = {"code": code, "stopped": stopped, "message": message}
        self._commands.hang_up_all()
        if not stopped:
            if code:
                what = message or f"exited with code {code}"
                self._fail_gang("PodFailed", f"pod {self._launch['name']} {what}")
            self._stop(min(self._launch["grace"], _LEFTOVER_GRACE))

    def _stop(self, grace: float) -> None:
        self._commands.refuse_more(cut_off=self._exit is None)
        if self._kill_at == _NEVER and self._pod.any_left():
            self._pod.send(signal.SIGTERM)
            self._pod.send(signal.SIGCONT)  # A suspended process could not use its grace period.
        self._limit_at = _NEVER
        self._kill_at = min(self._kill_at, time.monotonic() + grace)

    def _fail_gang(self, reason: str, message: str, *, disrupted: bool = False) -> None:
        """Records the attempt's failure and stops all its pods, unless this pod is being stopped already."""
        if self._kill_at != _NEVER or self._released():
            return
        # The first ending stands, so this names the node of the pod that failed first. An agent from before
        # an upgrade names no node.
        nodes = [self._launch["node"]] if reason == "PodFailed" and "node" in self._launch else []
        ending = {
            "outcome": "failed",
            "reason": reason,
            "message": message,
            "nodes": nodes,
            "disrupted": disrupted,
        }
        if not self._try_to_record(ENDING, ending):
            self._unrecorded[ENDING] = ending
        for serial in serials(self._folder.names(), CONTROL_PIPE):
            self._folder.send_command(serial, STOP)

    def _released(self) -> bool:
        return self._folder.has(f"{self._serial}{RELEASED}")

    def _try_to_record(self, name: str, record: Mapping[str, object]) -> bool:
        """Returns False if the write failed and is worth retrying."""
        try:
            self._folder.create(name, record)
        except OSError as error:
            # If the folder was deleted, nobody will read the record.
            return isinstance(error, FileNotFoundError)
        return True

    def _copy_output(self) -> None:
        # An empty pipe is no error. A full disk is ignored too, since the pod's work matters more than its
        # log.
        with suppress(OSError):
            if output := os.read(self._pod.output, _PIPE_BYTES):
                os.write(2, output)
            elif self._pod.output in self._inputs:
                self._inputs.remove(self._pod.output)


def _signals_as_bytes() -> int:
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return readable
