"""Finds the control plane's programs, and runs them so that none outlives this process."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager", "kubectl", "helm")

# Our end of stdin closes however this process ends, even by SIGKILL; the program's group then ends itself.
_TETHER = 'exec 3<&0; (read _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


class MissingPrograms(Exception):
    pass


def find_programs() -> dict[str, str]:
    path = os.pathsep.join([str(ROOT / ".tools/kubernetes/bin"), *os.get_exec_path()])
    found = {name: where for name in PROGRAMS if (where := shutil.which(name, path=path))}
    if missing := [name for name in PROGRAMS if name not in found]:
        raise MissingPrograms(
            f"{', '.join(missing)} not found; run scripts/install_control_plane.sh, or put them on PATH"
        )
    return found


def free_ports(count: int) -> list[int]:
    """For programs that cannot be given port 0."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class Daemon:
    """One program, which can be stopped and started again."""

    def __init__(self, name: str, flags: dict[str, object], folder: Path) -> None:
        self._command = [find_programs()[name], *(f"--{flag}={value}" for flag, value in flags.items())]
        self._log = folder / f"{name}.log"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", _TETHER, "sh", *self._command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # It gets no proxy and no real cluster's credentials. GOGC trades memory for CPU time.
                env={"PATH": os.defpath, "GOGC": "400"},
                start_new_session=True,
            )

    def stop(self) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            self._process = None

    def check(self) -> None:
        if self._process and self._process.poll() is not None:
            raise RuntimeError(f"{self._command[0]} exited:\n{self._log.read_text()[-3000:]}")
