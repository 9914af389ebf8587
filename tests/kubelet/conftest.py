import os
from pathlib import Path

import pytest

from tests.kubelet.rig.cluster import PATIENCE, SLOT, SLOTS_PER_NODE, RealCluster, RigServers
from tests.kubelet.rig.isolation import FOLDER_VARIABLE
from tests.support import live, manual
from tests.support.control_plane import ControlPlane
from tests.support.kubernetes_fleet import KubernetesFleet


@pytest.fixture(scope="session")
def cluster():
    if FOLDER_VARIABLE not in os.environ:
        pytest.fail("a kubelet must not run outside the rig; use `make test-kubelet`", pytrace=False)
    with ControlPlane(servers=RigServers, stand_in=False) as plane, pytest.MonkeyPatch.context() as patch:
        for module in (live, manual):  # real containers take longer to start than processes
            patch.setattr(module, "PATIENCE", PATIENCE)
        yield RealCluster(plane, Path(os.environ[FOLDER_VARIABLE]))


@pytest.fixture(scope="session")
def shared_fleet(cluster, tmp_path_factory):
    with KubernetesFleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.agent_flags = ["--files-image=rig.invalid/busybox:1"]  # the one image that the kubelets have
        fleet.start_with(east=cluster.plane)
        yield fleet


@pytest.fixture
def fleet(shared_fleet, cluster):
    east = shared_fleet.clusters["east"]
    live.wait_for(lambda: east.status().available.get(SLOT) == 2 * SLOTS_PER_NODE, "two empty nodes")
    yield shared_fleet
    print(east.agent.log[-4000:])  # shown if the test failed
    shared_fleet.clear()
    assert east.objects() <= {"ConfigMap/kube-root-ca.crt"}
    assert cluster.plane.forbidden_requests() == []
    assert "Traceback" not in east.agent.log


@pytest.fixture
def east(fleet):
    return fleet.clusters["east"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The rig's files end with it, so a failure's report quotes them."""
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("The cluster", cluster.describe()))
    return report
