"""What the demos share: a temporary DISPATCHER_HOME, commands printed as they run, and a clean exit."""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from dispatcher.client import Client

_PATIENCE_SECONDS = 60


class Harness:
    def __init__(self, stack: ExitStack, folder: Path, more_programs: list[Path]) -> None:
        self.stack = stack
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatcher-demo-")))
        self.log = self.home / "log"  # The dispatcher and the agents all log here.
        self.log.touch()
        self._folder = folder
        self._variables = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *map(str, more_programs), os.defpath]),
            "HOME": str(self.home),
            "DISPATCHER_HOME": str(self.home),
        }

    def start_dispatcher(self, command: str) -> None:
        output = self.start(f"{command} --listen 127.0.0.1:0 --web 127.0.0.1:0 -o json")
        wait_until(lambda: output.read_text().endswith("\n"), "the dispatcher")
        address = self._variables["DISPATCHER_ADDRESS"] = json.loads(output.read_text())["address"]
        self.client = self.stack.enter_context(Client(address, (self.home / "token").read_text(), ca=""))

    def start(self, command: str, **variables: str) -> Path:
        """Runs a command until the demo ends, and returns the file that receives its output."""
        output = Path(tempfile.mkdtemp(dir=self.home)) / "output"
        with output.open("w") as stdout, self.log.open("a") as stderr:
            process = subprocess.Popen(
                shlex.split(command),
                cwd=self._folder,
                env=self._variables | variables,
                stdout=stdout,
                stderr=stderr,
            )
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return output

    def run(self, command: str) -> None:
        print(f"\n$ {command}", flush=True)
        subprocess.run(["sh", "-c", command], env=self._variables, cwd=self._folder, check=True)

    def await_state(self, job: str, *states: str) -> None:
        wait_until(lambda: self.client.get(job).state in states, f"{job} to be {' or '.join(states)}")


@contextmanager
def open_harness(folder: Path, *more_programs: Path) -> Iterator[Harness]:
    """Commands run in `folder`. If a step does not happen, the demo shows the log and exits with 1."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with ExitStack() as stack:
        harness = Harness(stack, folder, list(more_programs))
        try:
            yield harness
        except (TimeoutError, subprocess.CalledProcessError) as error:
            sys.exit(f"{harness.log.read_text()}Error: {error}")


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def wait_until(condition: Callable[[], object], what: str) -> None:
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > give_up_at:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
