import asyncio
import inspect

import pytest

from dispatcher.client import AsyncClient, Client, Invalid, NotFound, Scope, Timeout
from tests.support.live import PATIENCE


@pytest.fixture
async def client(service):
    async with AsyncClient(service.address, service.admin_token) as client:
        yield client


def test_both_clients_have_the_same_methods():
    def methods(kind):
        names = ["__init__", *(name for name in vars(kind) if not name.startswith("_"))]
        return {name: inspect.signature(getattr(kind, name)).parameters for name in names}

    assert methods(AsyncClient) == methods(Client)


async def test_jobs_are_submitted_and_followed_side_by_side(service, client):
    [job] = await client.submit(service.job("gated"))

    async def finish_once_running():
        async for seen in client.watch(job):
            if seen.state == "Running":
                service.finish("gated")
        return seen

    [waited], watched = await asyncio.gather(client.wait("gated", timeout=PATIENCE), finish_once_running())
    assert waited == watched
    assert (await client.get(job)).attempts[0].outcome == "succeeded"
    assert "admit" in [decision.kind for decision in await client.audit(job=job)]


async def test_jobs_are_changed(service, client):
    [job] = await client.submit(service.job("huge", cpu=99))
    assert (await client.hold(job))[0].reason == "Held"
    assert (await client.release(job))[0].reason in ("NeverFits", None)  # A slow cycle is not waited for.
    service.wait_until(job, "Pending", "NeverFits")
    assert (await client.set_priority(job, priority=4))[0].priority == 4
    assert (await client.cancel(await client.jobs()))[0].state == "Cancelled"


async def test_the_fleet_and_tokens_are_managed(service, client):
    await client.apply(
        service.write("more.yaml", {"clusters": [{"name": "far"}], "queues": [{"name": "new"}]})
    )
    for change, cordoned in ((client.cordon, True), (client.uncordon, False), (client.drain, True)):
        await change("far")
        assert {s.cluster.spec.name: s.cluster.cordoned for s in await client.clusters()}["far"] is cordoned
    await client.delete_cluster("far")
    await client.delete_queue("new")
    assert [queue.spec.name for queue in await client.queues()] == ["default", "team"]
    assert await client.create_token("brief", Scope(admin=True))
    await client.revoke_token("brief")
    assert "brief" not in [token.name for token in await client.tokens()]


async def test_errors_are_typed(service, client):
    with pytest.raises(NotFound):
        await client.wait("missing")
    with pytest.raises(Invalid) as raised:
        await client.submit(service.job("lost", queue="nowhere"))
    assert raised.value.field == "jobs[0].queue"
    with pytest.raises(Timeout):
        await client.wait(await client.submit(service.job("huge", cpu=99)), timeout=0)


async def test_a_wait_can_be_cancelled(service, client):
    jobs = await client.submit(service.job("huge", cpu=99))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(client.wait(jobs), 0.1)
    assert (await client.get(jobs[0])).state == "Pending"


async def test_jobs_are_foretold_explained_read_and_accounted_for(service, client):
    job = service.job("told", script="echo one; echo two", labels={"project": "async"})
    assert (await client.preview_submit(job)).jobs[0].cluster == "east"
    [job] = await client.submit(job)
    assert b"".join([chunk.data async for chunk in client.logs(job, follow=True)]) == b"one\ntwo\n"
    assert (await client.why(job)).state == "Succeeded"
    rows = {row.name: row for row in (await client.usage("label:project")).rows}
    assert rows["async"].jobs == 1 and rows["async"].resource_hours["cpu"] > 0
    assert "told" in await client.export(since=job.submitted_at)
    preview = await client.preview_apply({"queues": [{"name": "unborn"}]})
    assert [share.queue for share in preview.shares if share.before is None] == preview.queues == ["unborn"]
