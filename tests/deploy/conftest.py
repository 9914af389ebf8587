import os
import shutil
import subprocess

import pytest

from tests.support.control_plane.programs import ROOT
from tests.support.missing import give_up


@pytest.fixture
def promtool():
    path = os.pathsep.join([str(ROOT / ".tools/prometheus/usr/bin"), *os.get_exec_path()])
    program = shutil.which("promtool", path=path) or give_up("promtool not found; run `make promtool`")

    def run(*arguments):
        done = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    return run
