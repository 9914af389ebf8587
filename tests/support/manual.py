"""Reads the manual's pages, and types their commands as a reader would."""

import os
import re
import shlex
import subprocess
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.live import PATIENCE

ROOT = Path(__file__).parents[2]

_STEP = re.compile(r"^( *)```sh\n(.*?)^\1```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
_ONLY_LOOKS = re.compile(r"dispatcher (audit|clusters|queues|why)\b")


def read(path):
    return (ROOT / path).read_text("utf-8")


@dataclass(frozen=True)
class Step:
    """An `sh` block, and the lines of the `text` block that directly follows it, if any."""

    commands: str
    shown: list[str]

    def missing_from(self, output):
        """The lines that the page shows and the output lacks. Spacing may differ, and `…` is any text."""
        lines, missing = [" ".join(line.split()) for line in output.splitlines()], []
        for shown in self.shown:
            pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("…")))
            if found := [line for line in lines if re.fullmatch(pattern, line)]:
                lines.remove(found[0])
            else:
                missing.append(shown)
        return missing


def steps(path):
    return [Step(commands, shown.splitlines()) for _, commands, shown in _STEP.findall(read(path))]


class Terminal:
    """A shell that keeps its variables from one step to the next."""

    def __init__(self, folder, environment):
        self._folder = folder
        path = os.pathsep.join([sysconfig.get_path("scripts"), environment["PATH"]])
        self.environment = {**environment, "PATH": path}

    def follow(self, step, replacing=None):
        """Runs a step's commands, and checks that they succeed and print what the page shows."""
        commands = step.commands
        for old, new in (replacing or {}).items():
            assert old in commands
            commands = commands.replace(old, new)
        output = self.type(commands)
        # The page assumes that the dispatcher has acted by the time that a person has typed the next command.
        last, give_up_at = commands.splitlines()[-1], time.monotonic() + PATIENCE
        while step.missing_from(output) and _ONLY_LOOKS.match(last) and time.monotonic() < give_up_at:
            output = self.type(last)
        assert step.missing_from(output) == [], output
        return output

    def type(self, commands):
        saved = self._folder / "variables"
        done = subprocess.run(
            ["bash", "-aeo", "pipefail", "-c", f"{commands}\nenv -0 > {shlex.quote(str(saved))}"],
            cwd=self._folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert done.returncode == 0, f"{commands}\n{done.stdout}"
        self.environment = dict(each.split("=", 1) for each in saved.read_text().split("\0") if each)
        return done.stdout
