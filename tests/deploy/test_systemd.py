"""systemd accepts the units. `make test-lab` runs their commands."""

import shutil
import subprocess
import sysconfig

from tests.support.manual import ROOT
from tests.support.missing import give_up


def test_systemd_finds_nothing_wrong_with_the_units(tmp_path):
    analyze = shutil.which("systemd-analyze") or give_up("systemd-analyze not found; install systemd")
    for unit in (ROOT / "deploy/systemd").iterdir():
        installed = unit.read_text().replace("/opt/dispatcher/bin", sysconfig.get_path("scripts"))
        (tmp_path / unit.name).write_text(installed)
    units = sorted(tmp_path.iterdir())
    assert [unit.name for unit in units] == ["dispatcher-agent.service", "dispatcher.service"]
    done = subprocess.run([analyze, "verify", *units], capture_output=True, text=True, check=False)
    # A systemd before 254 ignores DelegateSubgroup, as the unit says.
    complaints = [
        line for line in done.stderr.splitlines() if "dispatcher" in line and "DelegateSubgroup" not in line
    ]
    assert (done.returncode, complaints) == (0, [])
