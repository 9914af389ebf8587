import pytest

from tests.support.live import LiveService, cluster


@pytest.fixture(scope="package")
def two_clusters(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("fleet")) as service:
        service.serve()
        service.client.apply(
            service.write(
                "fleet.yaml",
                {
                    "clusters": [{"name": "east"}, {"name": "west", "cost": 2}],
                    "queues": [{"name": "borrower"}, {"name": "owner", "guarantee": {"cpu": 2}}],
                },
            )
        )
        service.agent(cluster("east", cpu=2, nodes=2))
        service.agent(cluster("west", cpu=1))
        yield service


@pytest.fixture
def service(two_clusters):
    """A dispatcher and two agents that tests share: `east` has 2 nodes of 2 CPUs, and `west` 1 CPU."""
    yield two_clusters
    two_clusters.clear()
    for name in ("east", "west"):
        two_clusters.client.uncordon(name)


@pytest.fixture
def fresh(tmp_path):
    """A service with nothing started yet."""
    with LiveService(tmp_path) as service:
        yield service
