import pytest

from tests.support.released import RELEASES, MixedService, extract


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    return extract(request.param, tmp_path_factory.mktemp("release").resolve())


@pytest.fixture
def service(tmp_path):
    with MixedService(tmp_path) as service:
        yield service
