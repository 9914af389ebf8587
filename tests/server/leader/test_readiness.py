"""A dispatcher that may have missed changes answers "unavailable", so that its callers try again."""

import asyncio
import threading
from contextlib import AsyncExitStack

import pytest
from sqlalchemy.exc import OperationalError

from dispatcher.server.auth.access import OPEN_CALLS
from dispatcher.server.jobs import intake
from dispatcher.server.leader import leader as leader_module
from dispatcher.server.leader.storage import Storage
from dispatcher.store.batches import write_batch
from tests.support.postgres import execute
from tests.support.service import METHODS, PATIENCE, Service, job, loading_held, refused, until

pytestmark = pytest.mark.usefixtures("expect_errors")

VISION = {"queues": [{"name": "vision"}]}


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(leader_module, "_PROBE_SECONDS", 0.02)


@pytest.fixture
async def on_postgres(postgres, tmp_path):
    """Starts a dispatcher at each call, all on one database."""
    url = postgres.new_schema()

    async def start():
        service = Service(tmp_path)
        await service.start(database=url)
        started.push_async_callback(service.stop)
        return service

    async with AsyncExitStack() as started:
        yield start


async def apply_without_hearing_of_the_commit(service, monkeypatch):
    """Adds the queue `vision` to the database, but not to the dispatcher's catalog."""
    write = Storage.write

    async def losing_the_answer(storage, change, *arguments):
        await write(storage, change, *arguments)
        if change is write_batch:
            raise OperationalError("COMMIT", (), OSError("the connection broke"))

    with monkeypatch.context() as patch, refused("UNAVAILABLE"):
        patch.setattr(Storage, "write", losing_the_answer)
        await service.admin.ApplyFleet(fleet=VISION)


async def test_a_standby_that_is_taking_over_refuses_every_call_until_it_has_loaded(on_postgres):
    first = await on_postgres()
    await first.admin.ApplyFleet(fleet=VISION)
    second = await on_postgres()
    assert second.server.standing_by()
    with loading_held() as loading:
        await first.stop()
        await until(loading.is_set)
        with refused("UNAVAILABLE", "taking over"):
            await second.admin.submit(job())
        for name, method in METHODS.items():
            if f"/{method.containing_service.full_name}/{name}" in OPEN_CALLS:
                continue  # Its answer does not come from the database.
            call = getattr(second.admin, name)()
            with refused("UNAVAILABLE", "taking over"):
                await (call.read() if method.server_streaming else call)
    await until(second.server.healthy)
    assert [each.queue for each in await second.admin.submit(job(queue="vision"))] == ["vision"]


@pytest.mark.parametrize("method", ["SubmitJobs", "PreviewJobs"])
async def test_jobs_are_not_checked_against_the_catalog_from_before_a_fault(service, monkeypatch, method):
    call = getattr(service.admin, method)
    with loading_held():
        await apply_without_hearing_of_the_commit(service, monkeypatch)
        with refused("UNAVAILABLE"):
            await call(jobs=[job(queue="vision")])
    await until(service.server.healthy)
    assert [each.queue for each in (await call(jobs=[job(queue="vision")])).jobs] == ["vision"]


async def test_a_call_that_outlasts_a_reload_is_not_refused_by_the_old_catalog(service, monkeypatch):
    prepare, checking, go_on = intake.prepare, threading.Event(), threading.Event()

    def slowly(*arguments):
        checking.set()
        go_on.wait(PATIENCE)
        return prepare(*arguments)

    monkeypatch.setattr(intake, "prepare", slowly)
    call = service.admin.SubmitJobs(jobs=[job(queue="vision")])
    await until(checking.is_set)
    await apply_without_hearing_of_the_commit(service, monkeypatch)
    await until(service.server.healthy)
    go_on.set()
    with refused("UNAVAILABLE"):
        await call


async def test_a_reload_drops_the_tokens_and_streams_from_during_the_fault(service):
    ada = await service.token("ada", admin=True)
    await ada.submit(job())
    with service.failing():
        with refused("UNAVAILABLE"):
            await ada.submit(job())
        watch = ada.WatchJobs(selection={"jobs": ["job"]})
        await watch.read()
        service.sql("DELETE FROM tokens WHERE name = 'ada'")  # as another leader might meanwhile
    await until(service.server.healthy)
    with refused("UNAUTHENTICATED"):
        await ada.ListJobs()
    with refused("UNAVAILABLE"):
        await watch.read()


async def test_streams_from_during_a_fault_end_when_the_lease_is_lost_too(on_postgres):
    service = await on_postgres()
    url = service.config.database
    await service.admin.submit(job())
    await asyncio.to_thread(execute, url, "ALTER TABLE lease ADD CONSTRAINT failing CHECK (false) NOT VALID")
    with refused("UNAVAILABLE"):
        await service.admin.submit(job())
    watch = service.admin.WatchJobs(selection={"jobs": ["job"]})
    await watch.read()
    # This makes the probe find that the lease is another's, while commits still fail.
    usurp = "ALTER TABLE lease ALTER epoch TYPE bigint USING epoch + 1"
    await asyncio.to_thread(execute, url, usurp)
    with refused("UNAVAILABLE"):
        await watch.read()
