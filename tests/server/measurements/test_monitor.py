import pytest

from dispatcher.model.resources import GPU, SHARED_GPU
from dispatcher.store.queries.retention import prune
from tests.support.measured import MeasuredCluster
from tests.support.service import refused


@pytest.fixture
async def east(service, monkeypatch):
    return await MeasuredCluster(service, monkeypatch).open()


async def top(api, **filters):
    return [pod async for page in api.ListPodUse(**filters) for pod in page.pods]


async def usage(api, **period):
    [row] = [row async for page in api.GetUsage(by="queue", **period) for row in page.rows]
    return row


async def test_top_lists_use_beside_requests_for_those_who_may_see_the_job(service, east):
    attempt = await east.start(pods=2)
    await east.measure(attempt, 40)
    await east.measure(attempt, 99, 99, after=0, cluster="west")
    measured, silent = await top(await service.token("ada", queues=["lab"]), job="train")
    assert (measured.job_name, measured.node, measured.pod) == ("train", "node", "main-0")
    assert (measured.used, measured.requests["cpu"]) == ({"cpu": 500, "memory": 2**28, GPU: 0.4}, 2000)
    assert (silent.used, silent.gpus[0].index, silent.gpus[0].HasField("utilization")) == ({}, "1", False)
    assert (
        await top(await service.token("bob", queues=["ads"])) == await top(service.admin, queue="ads") == []
    )
    for filters in ({"queue": "nope"}, {"cluster": "nope"}, {"job": "nope"}):
        with refused("NOT_FOUND"):
            await top(service.admin, **filters)
    east.skip(61)
    assert [pod.used for pod in await top(service.admin)] == [{}, {}]


async def test_a_job_whose_gpus_all_idle_for_the_limit_fails_with_no_retry(service, east):
    attempt = await east.start(pods=2, retries=3)
    for _ in range(4):
        await east.measure(attempt, 0, 0)
    assert [pod.idle_seconds // 50 for pod in await top(service.admin)] == [3, 3]
    assert await service.admin.state("train") == "RUNNING"
    await east.measure(attempt, 0, 0)
    assert (await east.agent.told("stop")).attempt == attempt
    await east.agent.report(attempt, gone=True)
    await service.admin.reaches("train", "FAILED")
    job = (await service.admin.GetJob(job="train")).job
    assert job.reason == "IdleLimit"
    assert job.message == "its GPUs were idle for 3m20s, the idleLimit of the queue lab"


@pytest.mark.parametrize(
    ("utilizations", "after"),
    [((0, 1), 50), ((0, None), 50), ((0,), 50), ((0, 0), 500)],
    ids=["one GPU works", "one has no figure", "one pod is silent", "reports pause"],
)
async def test_work_or_a_missing_measurement_starts_the_idle_time_anew(service, east, utilizations, after):
    attempt = await east.start(pods=2)
    for _ in range(2):
        for _ in range(3):
            await east.measure(attempt, 0, 0)
        await east.measure(attempt, *utilizations, after=after)
    assert await top(service.admin) and await service.admin.state("train") == "RUNNING"


async def test_a_queue_without_a_limit_lets_gpus_idle(service, east):
    attempt = await east.start(queue="ads")
    for _ in range(6):
        await east.measure(attempt, 0)
    assert [pod.idle_seconds // 50 for pod in await top(service.admin)] == [5]


async def test_reports_cause_no_commit_and_wake_no_cycle(service, east, monkeypatch):
    attempt = await east.start()
    await service.server.leader.committed()
    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(service.server.leader.loop, "wake", lambda: calls.append("cycle"))
        patch.setattr(service.server.leader.storage, "write", lambda *_: calls.append("write"))
        for _ in range(20):
            await east.measure(attempt, 50, after=0)
    assert calls == []


async def test_usage_counts_each_sample_once_across_saves_hours_and_a_restart(service, east):
    began, attempt = east.now, await east.start()
    await east.measure(attempt, 50)
    await service.server.monitor.totals.save()
    await east.measure(attempt, 100)
    await east.measure(attempt, None, after=3600)
    for _ in range(2):
        row = await usage(service.admin)
        seconds = {name: 3600 * hours for name, hours in row.used_hours.items()}
        assert seconds == pytest.approx({"cpu": 500 * 150, "memory": 2**28 * 150, GPU: 75})
        assert 3600 * row.measured_hours[GPU] == pytest.approx(100)
        await service.restart()
    first_hour = await usage(service.admin, until={"seconds": int(began // 3600 + 1) * 3600})
    assert 3600 * first_hour.used_hours["cpu"] == pytest.approx(500 * 100)
    assert service.sql("SELECT count(*) FROM use_totals") == [(2,)]


async def test_retention_deletes_the_totals_even_if_some_are_not_yet_stored(service, east):
    attempt, server = await east.start(), service.server
    await east.measure(attempt, 50)
    await server.monitor.totals.save()
    await east.measure(attempt, 50)
    await east.agent.succeed(attempt)
    assert await server.leader.write(lambda connection: prune(connection, east.now + 1, 10)) == 1
    await server.monitor.totals.save()
    assert (service.sql("SELECT * FROM use_totals"), server.healthy()) == ([], True)


@pytest.mark.parametrize(("index", "whole", "shares"), [("1", 2, 4), ("3", 3, 0)])
async def test_a_failed_gpu_is_cordoned_once_with_the_reason(service, east, index, whole, shares):
    failed = [{"node": name, "index": index, "reason": "GPU is lost"} for name in ("node", "unknown")]
    for _ in range(2):
        await service.admin.ReportMeasurements(cluster="east", failed_gpus=failed)
    [node] = (await service.admin.ListNodes()).nodes
    assert (node.state, node.message) == ("ready", f"its GPU {index} is cordoned by dispatcher: GPU is lost")
    assert (node.available[GPU], node.available[SHARED_GPU]) == (whole, shares)
    assert service.sql("SELECT count(*) FROM decisions WHERE kind = 'cordon'") == [(1,)]


@pytest.mark.parametrize(
    "fields",
    [
        {"pods": [{"seconds": float("nan")}]},
        {"pods": [{"seconds": 1, "cpu": -1}]},
        {"pods": [{"seconds": 1}] * 501},
        {"failed_gpus": [{"node": "node"}]},
    ],
)
async def test_a_bad_report_is_refused(service, fields):
    with refused("INVALID_ARGUMENT"):
        await service.admin.ReportMeasurements(cluster="east", **fields)


async def test_an_agent_reports_only_for_its_own_cluster(service):
    with refused("PERMISSION_DENIED"):
        await (await service.token("west", cluster="west")).ReportMeasurements(cluster="east")
