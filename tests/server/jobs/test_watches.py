import grpc

from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.model import limits
from tests.support.service import job, refused, until


async def next_of(watch):
    return [(each.name, pb.JobState.Name(each.state), each.reason) for each in (await watch.read()).jobs]


async def test_a_watch_gives_the_state_then_each_change_and_ends_with_its_jobs(service):
    api = service.admin
    await (await service.attach(cpus=1)).call.done_writing()
    await api.has_connected()
    await api.submit(job("ignored", cpus=9), job("watched", cpus=2))
    watch = api.WatchJobs(selection={"jobs": ["watched"]})
    assert await next_of(watch) == [("watched", "JOB_STATE_PENDING", "NeverFits")]
    await api.CordonCluster(name="east")
    agent = await service.attach(cpus=2)
    assert await next_of(watch) == [("watched", "JOB_STATE_PENDING", "NoUsableCluster")]
    await api.UncordonCluster(name="east")
    assert await next_of(watch) == [("watched", "JOB_STATE_STARTING", "")]
    await agent.succeed((await agent.told("run")).attempt)
    assert await next_of(watch) == [("watched", "JOB_STATE_SUCCEEDED", "")]
    assert await watch.read() is grpc.aio.EOF


async def test_a_watcher_that_stops_reading_holds_up_nobody_and_misses_no_ending(service):
    api, sweep = service.admin, {"labels": {"sweep": "job"}}
    await api.submit(job(copies=40, labels={f"label-{n}": "x" * 4000 for n in range(20)}))
    slow = api.WatchJobs(selection=sweep)
    await slow.read()
    for priority in range(1, 11):
        await api.SetPriority(selection=sweep, priority=priority)
    await api.CancelJobs(selection=sweep)
    seen = []
    while (message := await slow.read()) is not grpc.aio.EOF:
        assert message.total == 40
        seen += message.jobs
    assert len({each.id for each in seen if each.state == pb.JOB_STATE_CANCELLED}) == 40
    assert len(seen) < 40 * 11, "nothing was merged"


async def test_a_watch_of_nothing_is_refused(service):
    await service.admin.submit(job())
    for selection in ({"jobs": ["job", "none"]}, {"labels": {"no": "match"}}):
        with refused("NOT_FOUND"):
            await service.admin.WatchJobs(selection=selection).read()


async def test_watchers_are_limited_and_one_that_leaves_makes_room(service, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WATCHERS", 1)
    await service.admin.submit(job())
    first = service.admin.WatchJobs(selection={"jobs": ["job"]})
    await first.read()

    async def admitted():
        try:
            return await service.admin.WatchJobs(selection={"jobs": ["job"]}).read()
        except grpc.aio.AioRpcError as error:
            assert error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
            return None

    assert not await admitted()
    first.cancel()
    await until(admitted)
