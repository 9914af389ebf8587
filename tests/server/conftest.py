import asyncio
import logging

import pytest

from dispatcher.server.explain import estimator, explainer
from dispatcher.server.leader import commit_loop
from tests.support.issuer import issuer  # noqa: F401 (a fixture)
from tests.support.service import PATIENCE, Service


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A cycle, an estimate or a dry run that runs out of time gives another answer, so none does here.

    The tests of those limits set their own.
    """
    monkeypatch.setattr(commit_loop, "_CYCLE_SECONDS", PATIENCE)
    monkeypatch.setattr(estimator, "WAIT_SECONDS", PATIENCE)
    monkeypatch.setattr(explainer, "_ON_THE_LOOP_SECONDS", PATIENCE)


def log_loop_error(loop, context):
    """The logger `asyncio` also reports other tests' tasks, whenever the garbage collector comes to them."""
    logging.getLogger(__name__).error("%s", context, exc_info=context.get("exception"))


@pytest.fixture
async def service(tmp_path, caplog, request):
    asyncio.get_running_loop().set_exception_handler(log_loop_error)
    service = Service(tmp_path / "home")
    await service.start()
    yield service
    await service.stop()
    # The server survives its own faults, so a test would pass in spite of one.
    if "expect_errors" not in request.fixturenames:
        records = caplog.get_records("call") + caplog.records
        errors = [each for each in records if each.levelno >= logging.ERROR and each.name != "asyncio"]
        assert [each.getMessage() for each in errors] == []


@pytest.fixture
def expect_errors(caplog):
    return caplog
