import os
from pathlib import Path

import pytest

from tests.kubelet.rig.cluster import PATIENCE, RealCluster, RigServers
from tests.kubelet.rig.isolation import FOLDER_VARIABLE
from tests.support import live, manual
from tests.support.control_plane import ControlPlane


@pytest.fixture(scope="session")
def cluster():
    if FOLDER_VARIABLE not in os.environ:
        pytest.fail("a kubelet must not run outside the rig; use `make test-kubelet`", pytrace=False)
    with ControlPlane(servers=RigServers, stand_in=False) as plane, pytest.MonkeyPatch.context() as patch:
        for module in (live, manual):  # real containers take longer to start than processes
            patch.setattr(module, "PATIENCE", PATIENCE)
        yield RealCluster(plane, Path(os.environ[FOLDER_VARIABLE]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The rig's files end with it, so a failure's report quotes them."""
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("The cluster", cluster.describe()))
    return report
