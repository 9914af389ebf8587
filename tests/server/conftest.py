import logging

import pytest

from tests.support.issuer import issuer  # noqa: F401 (a fixture)
from tests.support.service import Service


@pytest.fixture
async def service(tmp_path, caplog, request):
    service = Service(tmp_path / "home")
    await service.start()
    yield service
    await service.stop()
    # The server survives its own faults, so a test would pass in spite of one.
    if "expect_errors" not in request.fixturenames:
        records = caplog.get_records("call") + caplog.records
        assert [record.getMessage() for record in records if record.levelno >= logging.ERROR] == []


@pytest.fixture
def expect_errors(caplog):
    return caplog
