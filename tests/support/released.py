"""The code of earlier releases, taken from git and run in subprocesses."""

import compileall
import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.kubernetes_fleet import KubernetesFleet
from tests.support.live import PATIENCE
from tests.support.missing import give_up

# Every test in tests/compatibility runs against each of these commits.
RELEASES = [
    "1c9efc8",
]

_ROOT = Path(__file__).parents[2]
_SCRIPTS = _ROOT / "tests/compatibility/scripts"


@dataclass(frozen=True)
class Version:
    """A folder that holds the packages `dispatcher` and `agent`."""

    folder: Path

    def command(self, module, *arguments):
        """Like `python -m`, for a module of this version or one in tests/compatibility/scripts."""
        return (sys.executable, str(_SCRIPTS / "launch.py"), str(self.folder), module, *map(str, arguments))

    def run(self, script, *arguments, environment=None):
        """Returns the JSON that the script prints."""
        done = subprocess.run(
            self.command(script, *arguments),
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


TODAY = Version(_ROOT)


def extract(commit: str, folder: Path) -> Version:
    archive = ("git", "-C", _ROOT, "archive", commit, "dispatcher", "agent", "migrations")
    try:
        done = subprocess.run(archive, capture_output=True, check=False)
    except FileNotFoundError:
        give_up("git not found; install it, as with `apt-get install git`")
    if done.returncode:
        give_up(f"the release {commit} is not in this copy's history; use a full clone of the repository")
    subprocess.run(("tar", "-x", "-C", folder), input=done.stdout, check=True)
    compileall.compile_dir(folder, quiet=1)  # Under PYTHONDONTWRITEBYTECODE, every process would compile it.
    return Version(folder)


class MixedService(KubernetesFleet):
    """A live service whose dispatchers and agents may be of different versions."""

    _version = TODAY

    @contextmanager
    def starting(self, version):
        """The dispatchers and agents that are started in this block are of that version."""
        self._version = version
        try:
            yield
        finally:
            self._version = TODAY

    def spawn(self, command, variables):
        if command[:2] == (sys.executable, "-m"):
            command = self._version.command(*command[2:])
        return super().spawn(command, variables)


def cut_to(older, newer):
    """The JSON value `newer` without the keys that `older` lacks, since a release may add keys."""
    if isinstance(older, dict) and isinstance(newer, dict):
        return {key: cut_to(older[key], value) for key, value in newer.items() if key in older}
    if isinstance(older, list) and isinstance(newer, list) and len(older) == len(newer):
        return list(map(cut_to, older, newer))
    return newer
