import pytest

from tests.support.live import LiveService


@pytest.fixture
def service(tmp_path):
    with LiveService(tmp_path) as service:
        yield service
