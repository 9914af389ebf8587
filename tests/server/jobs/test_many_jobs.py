"""Calls about many jobs: they are made in parts, and their answers do not repeat labels."""

import asyncio

import pytest

from dispatcher.api.jobs import JobReader
from dispatcher.model import limits
from dispatcher.scheduling import Engine
from dispatcher.server.jobs import changes
from dispatcher.server.runtime import pacing
from tests.support.service import job, until

LABELS = {f"key-{index}": "value" for index in range(50)}
SWEEP = {"labels": {"sweep": "sweep"}}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(changes, "_JOBS_IN_PART", 2)
    monkeypatch.setattr(pacing, "_PIECE_SECONDS", 0)


@pytest.mark.parametrize(
    ("call", "method", "fields"),
    [
        ("CancelJobs", "cancel", {}),
        ("HoldJobs", "hold", {}),
        ("SetPriority", "set_priority", {"priority": 1}),
    ],
)
async def test_others_are_served_during_a_change_of_many_jobs(service, monkeypatch, call, method, fields):
    await service.admin.submit(job("sweep", copies=200))
    changed, change = [], getattr(Engine, method)
    monkeypatch.setattr(Engine, method, lambda *given: changed.append(given[1]) or change(*given))
    changing = getattr(service.admin, call)(selection=SWEEP, **fields)
    await until(lambda: changed)
    await service.admin.submit(job("other"))
    assert len(changed) < 200
    results = (await changing).results
    assert [each.job.name for each in results] == [f"sweep-{copy}" for copy in range(200)]
    assert changed == [each.target for each in results]


async def test_a_change_of_many_jobs_is_finished_if_its_caller_hangs_up(service):
    await service.admin.submit(job("sweep", copies=40))
    with service.stalled():
        call = service.admin.CancelJobs(selection=SWEEP)
        with service.server.leader.reading() as state:
            live = state.engine.state.jobs
        await until(lambda: len(live) < 40)
        call.cancel()
        await service.admin.ListJobs()
    await until(lambda: service.sql("SELECT count(*) FROM jobs WHERE live") == [(0,)])


async def test_cancelling_a_sweep_starts_none_of_its_waiting_jobs(service):
    agent = await service.attach(cpus=2)
    await service.admin.submit(job("sweep", copies=20))

    async def stop_at_once():
        for _ in range(2):
            await agent.report((await agent.told("stop")).attempt, gone=True)

    await asyncio.gather(stop_at_once(), service.admin.CancelJobs(selection=SWEEP))
    assert service.sql("SELECT count(*) FROM attempts") == [(2,)]


async def answers(api, **sharing):
    """The jobs in the answers to a submission, a list, a watch and a change."""
    specs = job("sweep", copies=5, labels=LABELS), job("bare"), job("last", labels={"a": "b"})
    submitted = (await api.SubmitJobs(jobs=specs, **sharing)).jobs
    selection = {"jobs": [each.id for each in submitted], **sharing}
    watch = api.WatchJobs(selection=selection)
    return [
        submitted,
        (await api.ListJobs(**sharing)).jobs,
        (await watch.read()).jobs,
        [result.job for result in (await api.CancelJobs(selection=selection)).results],
    ]


EXPECTED = [*[LABELS | {"sweep": "sweep"}] * 5, {}, {"a": "b"}]


async def test_copies_labels_are_sent_once_and_share_one_mapping(service):
    for messages in await answers(service.admin, share_labels=True):
        assert [len(each.labels) for each in messages] == [51, 0, 0, 0, 0, 0, 1]
        jobs = list(map(JobReader(), messages))
        assert [each.labels for each in jobs] == EXPECTED
        assert jobs[0].labels is jobs[4].labels


async def test_a_caller_that_does_not_ask_gets_every_job_s_labels(service):
    for messages in await answers(service.admin):
        assert [dict(each.labels) for each in messages] == EXPECTED


async def test_one_message_repeats_labels_only_up_to_the_limit(service, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LABEL_BYTES_IN_ANSWER", 2_000)
    submitted, *_, cancelled = await answers(service.admin)
    for messages in (submitted, cancelled):
        assert [each.same_labels for each in messages] == [False, False, True, True, True, False, False]
        assert [each.labels for each in map(JobReader(), messages)] == EXPECTED
