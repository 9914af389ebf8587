import time

import pytest

from dispatcher.api.errors import Forbidden
from dispatcher.client import Scope
from dispatcher.model.errors import Invalid
from dispatcher.model.states import Outcome, Reason
from dispatcher.store.queries import history
from dispatcher.store.queries.retention import prune
from tests.support.past import HOUR, hour
from tests.support.postgres import only_on
from tests.support.scenarios import cluster, job, nodes, pods


async def core_hours(client, by="queue", since=None, until=None):
    report = await client.usage(by=by, since=since and hour(since), until=until and hour(until))
    return {row.name: pytest.approx(row.resource_hours["cpu"] / 1000, rel=1e-4) for row in report.rows}


async def test_every_attempt_counts_for_its_part_of_the_window(past, monkeypatch):
    monkeypatch.setattr(history, "_JOBS_IN_PAGE", 2)
    past.apply(cluster("east", nodes(cpu=4, memory="8Gi")), cluster("west", nodes(cpu=1)))
    east = {"clusters": ["east"], "grace": "2h"}
    past.submit(job("evicted", pods(count=2, cpu=2, memory="1Gi"), labels={"project": "x"}, **east))
    past.submit(job("flaky", pods(cpu=1), retries=1, labels={"project": "y"}), user="bob")
    past.submit(job("never", pods(cpu=99)), user="cy")
    past.at(1).end("flaky", outcome=Outcome.FAILED, reason=Reason.POD_FAILED)
    past.at(2).submit(job("urgent", pods(cpu=4), priority=1, **east), user="bob")
    past.at(3).let_stopped_pods_go()  # neither job pays for this hour
    past.at(4).end("urgent", "flaky")

    async with past.served() as client:
        assert await core_hours(client, "user", until=10) == {"ada": 8 + 24, "bob": 1 + 2 + 4}
        assert await core_hours(client, "cluster", until=10) == {"east": 36, "west": 3}
        assert await core_hours(client, "label:project", until=10) == {"": 4, "x": 32, "y": 3}
        assert await core_hours(client, "user", 0.5, 3.5) == {"ada": 6, "bob": 0.5 + 1.5 + 2}
        assert await core_hours(client, "user", 2.25, 2.75) == {"bob": 0.5}
        assert await core_hours(client, "user", 5, 6) == {"ada": 4}
        assert await core_hours(client, until=-1) == {}
        [row] = (await client.usage(by="queue", until=hour(10))).rows
        assert (row.jobs, row.resource_hours["memory"], row.resource_hours["pods"]) == (3, 16 * 2**30, 20)

        report = await client.usage(by="queue", since=hour(4), until=hour(9999))
        assert report.until == pytest.approx(time.time(), abs=60)
        assert report.rows[0].resource_hours["cpu"] == pytest.approx(4000 * (report.until - hour(4)) / HOUR)


@only_on("sqlite")
async def test_an_elastic_gang_pays_for_the_pods_that_it_had(past):
    past.apply(cluster("east", nodes(cpu=4)))
    past.submit(job("elastic", pods(count=4, min=1, cpu=1)))
    past.at(1).submit(job("urgent", pods(cpu=3), priority=1), user="bob")
    async with past.served() as client:
        assert await core_hours(client, "user", until=2) == {"ada": 4 + 1}  # a claim costs nothing


@only_on("sqlite")
async def test_pods_that_are_grown_again_count_from_then(past):
    past.apply(cluster("east", nodes(cpu=4)))
    past.submit(job("elastic", pods(count=4, min=1, cpu=1)))
    past.at(1).submit(job("urgent", pods(cpu=3), priority=1), user="bob")
    past.let_stopped_pods_go()
    past.at(3).end("urgent")
    past.at(4).end("elastic")
    async with past.served() as client:
        assert await core_hours(client, "user") == {"ada": 4 + 2 + 4, "bob": 6}
        assert await core_hours(client, "user", 2, 3.5) == {"ada": 1 + 2, "bob": 3}


async def test_a_gang_that_shrinks_often_lists_only_its_latest_pods_and_pays_for_all(past):
    past.apply(cluster("east", nodes(cpu=4)))
    past.submit(job("elastic", pods(count=4, min=1, cpu=1)))
    for turn in range(5):
        past.at(2 * turn + 1).submit(job("urgent", pods(cpu=3), priority=1), user="bob")
        past.let_stopped_pods_go()
        past.at(2 * turn + 2).end("urgent")
    past.engine.validate()
    attempt = past.engine.state.allocation_of[past.ids["elastic"]].attempt
    assert [pod.serial for pod in attempt.pods] == [0, 13, 14, 15, 16, 17, 18]
    past.at(11).end("elastic")
    async with past.served() as client:
        assert await core_hours(client, "user") == {"ada": 6 * 4 + 5, "bob": 5 * 3}
        assert await core_hours(client, "user", 2.5, 3.5) == {"ada": 2 + 0.5, "bob": 1.5}
        await past.server.leader.write(lambda connection: prune(connection, hour(99), 10))
        assert await core_hours(client, "user") == {}


@only_on("sqlite")
async def test_a_token_sees_only_its_queues_and_may_not_export(past):
    queues = [{"name": "research"}, {"name": "vision", "parent": "research"}]
    past.apply(cluster("east", nodes(cpu=4)), queues=queues)
    past.submit(job("ours", pods(cpu=1), queue="vision"), job("theirs", pods(cpu=2), labels={"project": "x"}))
    async with past.served() as admin:
        token = await admin.create_token("ada", Scope(queues=("research",)))
        async with past.client(token) as client:
            assert await core_hours(client, until=1) == {"vision": 1}
            assert await core_hours(client, "label:project", until=1) == {"": 1}
            with pytest.raises(Forbidden):
                await client.export()


async def test_it_says_when_retention_has_cut_into_the_window(past):
    past.apply(cluster("east", nodes(cpu=4)))
    past.submit(job("old", pods(cpu=1)), job("new", pods(cpu=2)))
    past.at(1).end("old")
    past.at(3).end("new")
    with past.lease.transaction() as connection:
        prune(connection, hour(2), 10)
    async with past.served() as client:
        assert (await client.usage(by="queue", since=hour(0.5))).pruned_until == hour(1)
        assert (await client.usage(by="queue", since=hour(1.5))).pruned_until is None
        assert "retention has pruned" in await client.export()
        assert "retention has pruned" not in await client.export(since=hour(1.5))


@only_on("sqlite")
async def test_bad_requests_name_the_field(past):
    async with past.served() as client:
        for field, request in [
            *(("by", {"by": by}) for by in ("", "team", "label:", "label:a=b", "label:\0")),
            ("since", {"by": "queue", "since": hour(2), "until": hour(1)}),
            ("since", {"by": "queue", "since": hour(9999)}),
        ]:
            with pytest.raises(Invalid) as caught:
                await client.usage(**request)
            assert caught.value.field == field
