import pytest

from tests.support.kubernetes_fleet import KubernetesFleet


@pytest.fixture(scope="package")
def shared_fleet(first_plane, second_plane, tmp_path_factory):
    try:
        with KubernetesFleet(tmp_path_factory.mktemp("fleet")) as fleet:
            fleet.start_with(east=first_plane, west=second_plane)
            yield fleet
    finally:
        first_plane.reset()
        second_plane.reset()


@pytest.fixture
def fleet(shared_fleet):
    """Two connected clusters, with no nodes and no jobs."""
    yield shared_fleet
    shared_fleet.clear()
    for cluster in shared_fleet.clusters.values():
        cluster.clear()
        assert cluster.plane.forbidden_requests() == []
        assert "Traceback" not in cluster.agent.log


@pytest.fixture
def east(fleet):
    return fleet.clusters["east"]


@pytest.fixture
def west(fleet):
    return fleet.clusters["west"]
