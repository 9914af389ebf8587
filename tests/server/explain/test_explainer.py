import asyncio
import threading

import pytest

from dispatcher.api.agents import Position
from dispatcher.model import limits
from dispatcher.model.fleet import Fleet, QueueSpec, ShareBy
from dispatcher.model.resources import Resources
from dispatcher.model.states import Outcome
from dispatcher.scheduling import Engine
from dispatcher.scheduling.explain.snapshot import Snapshot
from dispatcher.server.explain import estimator, explainer
from tests.support.service import PATIENCE, job, refused, until

SHARED = {"queues": [{"name": "ads"}, {"name": "vision", "guarantee": {"cpu": 2000}}]}


@pytest.fixture
def copies(monkeypatch):
    """Lists the snapshots that engines were built from. Building waits while `gate` is clear."""

    class Copies(list):
        gate = threading.Event()

    made, build = Copies(), Snapshot.engine

    def engine(snapshot, **options):
        made.append(snapshot)
        assert made.gate.wait(PATIENCE)
        return build(snapshot, **options)

    made.gate.set()
    monkeypatch.setattr(Snapshot, "engine", engine)
    yield made
    made.gate.set()


async def running(api, agent, spec):
    [submitted] = await api.submit(spec)
    while (assignment := await agent.told("run")).job != submitted.id:
        pass  # an earlier job's, sent again
    attempt = assignment.attempt
    await agent.report(attempt, running=True)
    await api.reaches(submitted.id, "RUNNING")
    return submitted.id, attempt


async def test_an_eviction_is_explained_to_both_sides_with_only_the_other_s_id_and_queue(service):
    await service.admin.ApplyFleet(fleet=SHARED)
    # No random id has an i or an o, so none spells one of these names.
    alice, bob = await service.token("alice", queues=["vision"]), await service.token("bob", queues=["ads"])
    agent = await service.attach()
    victim, attempt = await running(bob, agent, job("bobs-plan", cpus=2, queue="ads", priority=77))
    claim = job("alices-plan", cpus=2, queue="vision")

    [preview] = (await alice.PreviewJobs(jobs=[claim])).jobs
    assert (preview.reason, preview.cluster, preview.nodes) == ("WaitingForVictims", "east", {"node": 1})
    assert [(each.job, each.queue, each.priority) for each in preview.victims] == [(victim, "ads", 0)]
    assert (await service.admin.PreviewJobs(jobs=[claim])).jobs[0].victims[0].priority == 77
    assert await bob.state(victim) == "RUNNING"

    [claimant] = await alice.submit(claim)
    hers = await alice.ExplainJob(job="alices-plan")
    assert f"pods of {victim} of queue ads to stop" in hers.message and "bob" not in str(hers)
    await agent.report(attempt, gone=True)
    await alice.reaches(claimant.id, "STARTING")
    his = await bob.ExplainJob(job="bobs-plan")
    assert (his.eviction.rule, his.eviction.by.id, his.eviction.by.queue) == (
        "guarantee",
        claimant.id,
        "vision",
    )
    assert [other.id for other in his.remedies[0].jobs] == [claimant.id] and "alice" not in str(his)
    assert (await service.admin.ExplainJob(job=victim)).eviction.by.name == "alices-plan"
    with refused("NOT_FOUND"):
        await bob.ExplainJob(job=claimant.id)


async def test_a_job_that_does_not_wait_is_explained_by_its_admission(service):
    api, agent = service.admin, await service.attach()
    await service.attach("west", cpus=1)
    _, attempt = await running(api, agent, job(cpus=2))
    why = await api.ExplainJob(job="job")
    assert why.message.startswith("it is running on east, where it was admitted")
    assert [(c.cluster, c.verdict) for c in why.candidates] == [("east", "Chosen"), ("west", "NeverFits")]
    assert not (why.remedies or why.HasField("estimate") or why.HasField("eviction"))
    await agent.succeed(attempt)
    after = await api.ExplainJob(job="job")
    assert after.message.startswith("it succeeded on east") and after.candidates == why.candidates


async def test_callers_share_an_estimate_until_something_changes(service, copies, monkeypatch):
    monkeypatch.setattr(explainer.snapshot, "_SMALL", 0)  # so that no remedy is tried
    api, agent = service.admin, await service.attach()
    first, _ = await running(api, agent, job("first", cpus=2, time_limit=1000, grace=0))
    await api.submit(job("second", cpus=2, time_limit=500, grace=0), job("third", cpus=2))
    second, third = await asyncio.gather(api.ExplainJob(job="second"), api.ExplainJob(job="third"))
    began = (await api.GetJob(job=first)).attempts[0].running_at.seconds
    assert [why.estimate.start.seconds - began for why in (second, third)] == [1000, 1500]
    assert len(copies) == 1
    assert third.remedies[0].message.endswith("(not tried, and may not be enough)")
    await api.CancelJobs(selection={"jobs": ["second"]})
    assert (await api.ExplainJob(job="third")).estimate.start.seconds - began == 1000


async def test_a_slow_estimate_holds_up_neither_the_answer_nor_scheduling(service, copies, monkeypatch):
    monkeypatch.setattr(estimator, "WAIT_SECONDS", 0.01)
    api, agent = service.admin, await service.attach()
    await running(api, agent, job("first", time_limit=1000))
    await api.submit(job("second", cpus=2))
    copies.gate.clear()
    assert "still being worked out" in (await api.ExplainJob(job="second")).estimate.message
    await running(api, agent, job("meanwhile", time_limit=10))
    copies.gate.set()

    async def estimated():
        return (await api.ExplainJob(job="second")).estimate.cluster

    assert await until(estimated) == "east"


@pytest.mark.parametrize("most_in_place", [1000, 0])
async def test_a_dry_run_answers_as_the_submission_does_and_stores_nothing(
    service, monkeypatch, most_in_place
):
    monkeypatch.setattr(explainer, "_MOST_JOBS_ON_THE_LOOP", most_in_place)
    api = service.admin
    await service.attach()
    request = {"jobs": [job("sweep", copies=3), job("huge", cpus=9, prefer_clusters=("mars",))], "key": "k"}
    rows = service.sql("SELECT count(*) FROM decisions")
    preview = await api.PreviewJobs(**request)
    assert service.sql("SELECT count(*) FROM decisions") == rows and not (await api.ListJobs()).jobs
    real = await api.SubmitJobs(**request)
    told, done = ([(j.name, j.reason, j.cluster) for j in answer.jobs] for answer in (preview, real))
    assert told == done and [reason for _, reason, _ in told] == ["", "", "NoRoom", "NeverFits"]
    assert preview.warnings == real.warnings and len(real.warnings) == 2

    again = await api.PreviewJobs(**request)
    assert "nothing would be submitted" in again.warnings[0] and real.jobs[0].id in again.jobs[0].message
    with refused("FAILED_PRECONDITION", "was used for other jobs"):
        await api.PreviewJobs(jobs=[job()], key="k")


async def test_a_dry_run_is_refused_as_the_submission_is(service, monkeypatch):
    await service.admin.ApplyFleet(fleet={"queues": [{"name": "ads", "max_priority": 1}]})
    bob = await service.token("bob", queues=["ads"])
    monkeypatch.setattr(limits, "MAX_WAITING_JOBS", 2)
    for code, spec in (
        ("PERMISSION_DENIED", job()),
        ("INVALID_ARGUMENT", job(queue="ads", priority=2)),
        ("INVALID_ARGUMENT", job("", queue="ads")),
        ("RESOURCE_EXHAUSTED", job(queue="ads", copies=3)),
    ):
        with refused(code) as real:
            await bob.submit(spec)
        with refused(code, real.value.details()):
            await bob.PreviewJobs(jobs=[spec])


async def test_a_large_engine_that_is_behind_is_not_copied_and_the_answers_say_so(
    service, copies, monkeypatch
):
    monkeypatch.setattr(explainer.snapshot, "_SMALL", 0)
    monkeypatch.setattr(explainer.snapshot, "_LARGE", 0)
    api, agent, schedule = service.admin, await service.attach(), Engine.schedule
    await running(api, agent, job("first", time_limit=1000))
    await api.submit(job("wide", cpus=2, time_limit=1000))
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "schedule", lambda engine, *args: engine.state.undo and schedule(engine, *args))
        await api.submit(job("unseen", time_limit=10))
        await until(lambda: service.server.leader.loop.far_behind)
        preview = await api.PreviewJobs(jobs=[job("long", time_limit=5000), job("short", time_limit=20)])
        assert [(each.cluster, bool(each.reason)) for each in preview.jobs] == [("", True), ("east", False)]
        assert ["may take the room first" in warning for warning in preview.warnings] == [True]
        assert "busy starting jobs" in (await api.ExplainJob(job="wide")).estimate.message
        assert not copies
    await api.reaches("unseen", "STARTING")

    async def estimated():
        return (await api.ExplainJob(job="wide")).estimate.cluster

    assert await until(estimated) == "east"
    preview = await api.PreviewJobs(jobs=[job("short", time_limit=20)])
    assert preview.jobs[0].reason == "NoRoom" and not preview.warnings


async def test_a_dry_run_that_takes_too_long_says_so(service, copies, monkeypatch):
    monkeypatch.setattr(explainer, "_MOST_JOBS_ON_THE_LOOP", 0)
    monkeypatch.setattr(explainer, "_ON_A_COPY_SECONDS", 0.01)
    copies.gate.clear()
    with refused("RESOURCE_EXHAUSTED", "takes too long"):
        await service.admin.PreviewJobs(jobs=[job()])


@pytest.mark.usefixtures("expect_errors")
async def test_doing_what_it_suggests_starts_a_job_that_awaits_recovery(service):
    api, agent = service.admin, await service.attach()
    with refused("FAILED_PRECONDITION"):
        await service.greet("west", seen=Position("another database", 1, 1))
    await api.submit(job())
    why = await api.ExplainJob(job="job")
    assert (why.reason, [remedy.action for remedy in why.remedies]) == ("AwaitingRecovery", ["recover"])
    assert (await api.PreviewJobs(jobs=[job()])).jobs[0].reason == "AwaitingRecovery"
    await api.Recover()
    await until(service.server.healthy)
    agent = await service.attach()
    await api.ReleaseJobs(selection={"jobs": ["job"]})
    assert (await agent.told("run")).job_name == "job"


async def test_a_job_that_guarantees_keep_evicting_is_told_so_without_their_users_names(service):
    await service.server.apply(
        Fleet(
            queues=(
                QueueSpec("ads"),
                QueueSpec("vision", guarantee=Resources({"cpu": 2000}), share_by=ShareBy.USER),
            )
        )
    )
    ada, bob = await service.token("adaline", queues=["vision"]), await service.token("bob", queues=["ads"])
    agent = await service.attach()
    victim, attempt = await running(bob, agent, job("large", cpus=2, queue="ads"))
    notes = []
    for _ in range(2):
        [claimant] = await ada.submit(job("small", queue="vision"))
        await agent.told("stop")
        await agent.report(attempt, gone=True)
        await ada.reaches(claimant.id, "STARTING")
        notes.append(list((await bob.ExplainJob(job=victim)).notes))
        await agent.report((await agent.told("run")).attempt, gone=True, outcome=Outcome.SUCCEEDED)
        await bob.reaches(victim, "STARTING")
        attempt = (await bob.GetJob(job=victim)).attempts[-1].id
    assert notes[0] == []
    assert "needs room that is guaranteed to others: 2 times lately, for queue vision" in notes[1][0]
    restarted = await bob.ExplainJob(job=victim)
    assert (list(restarted.notes), list(restarted.shares)) == (notes[1], ["queue ads is at its share"])
    assert "adaline" not in f"{restarted}{await bob.ListDecisions()}{await bob.GetJob(job=victim)}"
