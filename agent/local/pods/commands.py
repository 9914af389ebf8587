"""The further commands that a supervisor runs in its pod, for `exec`. It imports only what loads quickly.

The agent connects to the supervisor's socket, and each message is a line of JSON. The supervisor sends its
process id. The agent may then send a command, with the descriptors of its three standard streams, and is sent
its end. Closing the connection hangs up on the command. A supervisor outlives upgrades of its agent, so these
messages may only gain keys.
"""

from __future__ import annotations

import _socket  # The module `socket` would add a third to the time that a pod takes to start.
import json
import os
import signal
import sys
import time
from contextlib import suppress

from agent.local.pods.limits import PodLimits, confine
from agent.local.records.folder import EXEC_SOCKET

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent.local.pods.launch import Launch
    from agent.local.pods.processes import PodProcesses

_MOST_CONNECTIONS = 200  # `select` takes only descriptors below 1,024, and each may hold four.
_HANG_UP_SECONDS = 3.0  # From SIGHUP to SIGKILL.
_INT_BYTES = 4
_NEVER = float("inf")


class _Connection:
    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(fileno=descriptor)
        self.socket.setblocking(False)
        self.request = b""
        self.streams: list[int] = []
        self.pid: int | None = None

    def send(self, **message: object) -> None:
        with suppress(OSError):
            self.socket.send(json.dumps(message).encode() + b"\n")

    def receive(self) -> bool:
        """Returns False if the agent has hung up."""
        try:
            data, controls, _, _ = self.socket.recvmsg(2**16, _socket.CMSG_SPACE(3 * _INT_BYTES))
        except OSError as error:
            return isinstance(error, BlockingIOError)
        for _, _, packed in controls:
            for start in range(0, len(packed), _INT_BYTES):
                self.streams.append(int.from_bytes(packed[start : start + _INT_BYTES], sys.byteorder))
                os.set_inheritable(self.streams[-1], False)
        self.request += data
        return bool(data)

    def close_streams(self) -> None:
        while self.streams:
            os.close(self.streams.pop())


class PodCommands:
    def __init__(self, launch: Launch, pod: PodProcesses, limits: PodLimits) -> None:
        self._limits = limits
        self._cut_off = False
        self._launch = launch
        self._pod = pod
        self._listener = _listen(launch["folder"], f"{launch['serial']}{EXEC_SOCKET}")
        self._connections: dict[int, _Connection] = {}  # Keyed by descriptor.
        self._kill_at: dict[int, float] = {}  # For the commands that were hung up on, by process id.

    @property
    def inputs(self) -> list[int]:
        return [*([self._listener.fileno()] if self._listener else []), *self._connections]

    @property
    def next_deadline(self) -> float:
        return min(self._kill_at.values(), default=_NEVER)

    def serve(self, ready: list[int]) -> None:
        for descriptor in self._connections.keys() & ready:
            self._read(self._connections[descriptor])
        if self._listener and self._listener.fileno() in ready:
            with suppress(OSError):
                self._accept(self._listener._accept()[0])  # type: ignore[attr-defined]

    def advance(self) -> None:
        """Acts on exits and deadlines. Call it after each `reap`."""
        exits = self._pod.take_command_exits()
        for connection in list(self._connections.values()):
            if connection.pid in exits:
                code = exits[connection.pid]
                # A command may be what made the pod finish, and has then succeeded.
                connection.send(code=code, stopped=self._cut_off or (code != 0 and self._listener is None))
                self._close(connection)
        for pid, kill_at in list(self._kill_at.items()):
            if pid not in exits and time.monotonic() >= kill_at:
                _signal_group(pid, signal.SIGKILL)
            if pid in exits or time.monotonic() >= kill_at:
                del self._kill_at[pid]

    def refuse_more(self, *, cut_off: bool) -> None:
        """The pod has finished or is cut off. A command that started now would miss its SIGTERM."""
        self._cut_off |= cut_off
        if self._listener:
            self._listener.close()
            self._listener = None
        for connection in [each for each in self._connections.values() if each.pid is None]:
            self._close(connection)

    def hang_up_all(self) -> None:
        """The pod's main process has exited. A shell ignores SIGTERM, and would use up the whole grace."""
        for connection in self._connections.values():
            if connection.pid is not None:
                self._hang_up(connection.pid)

    def _accept(self, descriptor: int) -> None:
        connection = self._connections[descriptor] = _Connection(descriptor)
        if len(self._connections) > _MOST_CONNECTIONS:
            connection.send(problem=f"the pod runs {_MOST_CONNECTIONS} commands already, the limit")
            self._close(connection)
        else:
            connection.send(pid=os.getpid())

    def _read(self, connection: _Connection) -> None:
        if not connection.receive():
            if connection.pid is not None:
                self._hang_up(connection.pid)
            self._close(connection)
        elif connection.pid is None and connection.request.endswith(b"\n"):
            try:
                asked = json.loads(connection.request)
                launch = self._launch.copy()
                launch["command"], launch["program"] = asked["command"], asked["command"][0]
                launch["environment"] = {**launch["environment"], **asked["environment"]}
                connection.pid = self._pod.start_command(launch, connection.streams, self._confine)
                connection.close_streams()
            except (OSError, ValueError, KeyError) as error:
                connection.send(problem=f"cannot start the command: {error}")
                self._close(connection)

    def _confine(self, pid: int) -> None:
        confine(pid, self._limits.cgroups, self._limits.cpus)

    def _hang_up(self, pid: int) -> None:
        _signal_group(pid, signal.SIGHUP)
        _signal_group(pid, signal.SIGCONT)
        self._kill_at.setdefault(pid, time.monotonic() + _HANG_UP_SECONDS)

    def _close(self, connection: _Connection) -> None:
        del self._connections[connection.socket.fileno()]
        connection.close_streams()
        connection.socket.close()


def _listen(folder: str, name: str) -> _socket.socket | None:
    """Returns None if the file system takes no sockets, which must not keep the pod from running."""
    try:
        os.chdir(folder)  # A socket's whole path may have only about 100 bytes.
        with suppress(FileNotFoundError):
            os.unlink(name)  # noqa: PTH108
        listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        listener.bind(name)
        os.chmod(name, 0o600)  # noqa: PTH101
        listener.listen(2 * _MOST_CONNECTIONS)
        listener.setblocking(False)
    except OSError:
        return None
    finally:
        os.chdir("/")
    return listener


def _signal_group(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)
