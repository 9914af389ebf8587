import pytest

from tests.support.live import LiveService, cluster


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("client")) as service:
        service.up({"clusters": [cluster("east", cpu=2)], "queues": [{"name": "team"}]})
        yield service


@pytest.fixture
def service(shared):
    yield shared
    shared.clear()


@pytest.fixture
def client(service):
    return service.client
