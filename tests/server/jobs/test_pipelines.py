"""Dependencies, sweeps and reruns, through a real dispatcher with a scripted agent."""

import asyncio
from functools import partial

from dispatcher.model.matrix import Matrix, MatrixAxis
from dispatcher.model.pipelines import Dependency, DependencyWhen
from dispatcher.model.states import Outcome, Reason
from dispatcher.server.jobs import linking
from dispatcher.store.queries.pipelines import pipeline_around
from dispatcher.store.queries.retention import prune
from tests.support.service import job, refused, until

GRID = Matrix((MatrixAxis("lr", ("0.10", "1e-3")), MatrixAxis("seed", ("1", "2"))))


def after(*names, when="succeeded"):
    return tuple(Dependency(name, DependencyWhen(when)) for name in names)


async def run_next(agent, name, *, fails=False):
    """Ends the next attempt that the agent is told to run, which must be that job's."""
    assignment = await agent.told("run")
    assert assignment.job_name == name
    await end(agent, assignment, fails=fails)
    return assignment


async def end(agent, assignment, *, fails=False):
    ending = (
        {"outcome": Outcome.FAILED, "reason": Reason.POD_FAILED} if fails else {"outcome": Outcome.SUCCEEDED}
    )
    await agent.report(assignment.attempt, gone=True, **ending)


async def reason(api, name):
    return (await api.GetJob(job=name)).job.reason


async def rerun(api, *jobs, **fields):
    selection = {"jobs": jobs, "labels": fields.pop("labels", None)}
    return (await api.RerunJobs(selection=selection, **fields)).results


async def test_a_pipeline_runs_in_order_through_a_restart_and_retention(service):
    api = service.admin
    await api.submit(job("report", after=after("train", "prepare")), job("train", copies=2), job("prepare"))
    await api.HoldJobs(selection={"jobs": ["train-1"]})
    agent = await service.attach(cpus=1)
    await run_next(agent, "train-0")
    await run_next(agent, "prepare")
    await api.reaches("prepare", "SUCCEEDED")
    assert await service.server.leader.write(partial(prune, finished_before=1e12, most=10)) == 2
    await service.restart()
    api, agent = service.admin, await service.attach(cpus=1)
    why = await api.ExplainJob(job="report")
    assert "it waits until the sweep train (1 of 2 copies have ended) has succeeded" in str(why)
    await api.ReleaseJobs(selection={"jobs": ["train-1"]})
    await run_next(agent, "train-1")
    await run_next(agent, "report")
    await api.reaches("report", "SUCCEEDED")
    await service.server.leader.write(partial(prune, finished_before=1e12, most=10))
    assert service.sql("SELECT 1 FROM sweeps UNION SELECT 1 FROM conditions") == []


async def test_names_mean_the_submitters_own_and_bad_ones_are_refused(service):
    ada, bob = [await service.token(name, queues=["default"]) for name in ("ada", "bob")]
    [prepare] = await ada.submit(job("prepare"))
    with refused("INVALID_ARGUMENT", "jobs[0].after[0]: no job or sweep"):
        await bob.submit(job("train", after=after("prepare")))
    with refused("INVALID_ARGUMENT", "'a' after 'b' after 'a'"):
        await ada.submit(job("a", after=after("b-1")), job("b", copies=2, after=after("a")))
    [by_id] = await bob.submit(job("train", after=after(prepare.id)))
    assert (by_id.reason, by_id.message) == ("WaitingForJobs", "it runs once prepare has succeeded")
    [second] = await ada.submit(job("prepare"))
    with refused("INVALID_ARGUMENT", f"that of the newest, {second.id}"):
        await ada.submit(job("train", after=after("prepare")))
    await ada.CancelJobs(selection={"jobs": [prepare.id, second.id]})
    await bob.reaches("train", "CANCELLED")
    late = await ada.SubmitJobs(jobs=[job("late", after=after("prepare", when="failed"))])
    assert late.jobs[0].reason == "DependencyFailed"
    assert "once prepare had failed, but that was cancelled" in late.warnings[0]


async def test_a_job_that_ends_while_its_name_is_resolved_is_not_waited_for(service, monkeypatch):
    api, agent = service.admin, await service.attach()
    await api.submit(job("first"))
    first, find, loop = await agent.told("run"), linking.find_targets, asyncio.get_running_loop()

    async def finish():
        await end(agent, first)
        await api.reaches("first", "SUCCEEDED")

    def find_then_finish(*arguments):
        found = find(*arguments)
        asyncio.run_coroutine_threadsafe(finish(), loop).result()
        return found

    monkeypatch.setattr(linking, "find_targets", find_then_finish)
    await api.submit(job("second", after=after("first")))
    await run_next(agent, "second")


async def test_a_rerun_has_the_same_values_and_brings_back_what_was_cancelled(service):
    ada, bob = [await service.token(name, queues=["default"]) for name in ("ada", "bob")]
    agent, endings = await service.attach(cpus=4), []
    service.server.leader.on_commit.append(
        lambda changes: endings.extend(each.outcome for each in changes.sweeps.values() if each.outcome)
    )
    jobs = await ada.submit(
        job("train", matrix=GRID, max_running=1),
        job("report", after=after("train")),
        job("publish", after=after("report")),
    )
    assert [each.reason for each in jobs[1:]] == ["Throttled"] * 3 + ["WaitingForJobs"] * 2
    await bob.submit(job("other", after=after(jobs[4].id)))
    ran = [await run_next(agent, f"train-{copy}", fails=copy == 2) for copy in range(4)]
    assert [tuple(each.spec.pod_sets[0].env.values()) for each in ran] == [
        ("0.10", "1"), ("0.10", "2"), ("1e-3", "1"), ("1e-3", "2")
    ]  # fmt: skip
    await ada.reaches("publish", "CANCELLED")
    assert service.sql("SELECT count(*) FROM specs") == [(4,)]

    assert "only they or an admin" in (await rerun(bob, "train-2"))[0].refusal.message
    results = await rerun(ada, labels={"sweep": "train"}, only_failed=True, key="once")
    assert [(each.target, each.job.name) for each in results] == [
        (jobs[index].id, jobs[index].name) for index in (2, 4, 5)
    ]
    repeated = await rerun(ada, labels={"sweep": "train"}, only_failed=True, key="once")
    assert [each.job.id for each in repeated] == [each.job.id for each in results]
    assert "rerun already" in (await rerun(ada, jobs[2].id))[0].refusal.message
    assert "once it has finished" in (await rerun(ada, "train-2"))[0].refusal.message
    again = await run_next(agent, "train-2")
    assert (again.copy, again.spec) == (2, ran[2].spec)
    await run_next(agent, "report")
    await run_next(agent, "publish")
    watched = [
        each async for page in ada.WatchJobs(selection={"labels": {"sweep": "train"}}) for each in page.jobs
    ]
    assert len(watched) == 4
    assert jobs[2].id not in {each.id for each in watched}
    assert (await bob.state("other"), endings) == ("CANCELLED", ["Failed", "Succeeded"])

    sweep = await bob.GetSweep(sweep="train", page_size=3)
    assert (dict(sweep.counts), sweep.user, sweep.next_page_token) == ({"Succeeded": 4}, "ada", "2")
    assert (sweep.copies[2].job.id, dict(sweep.copies[2].values)) == (again.job, {"lr": "1e-3", "seed": "1"})
    [by_admin] = await rerun(service.admin, "train-3")
    assert service.sql("SELECT owner, copy FROM jobs WHERE id = ?", by_admin.job.id) == [("token:ada", 3)]
    audit = (await ada.ListDecisions(job=jobs[2].id)).decisions
    assert [(d.actor, d.message) for d in audit if d.kind == "rerun"] == [
        ("ada", f"it is replaced by {again.job}")
    ]


async def test_a_job_that_still_waits_follows_the_rerun(service):
    api, agent = service.admin, await service.attach(cpus=1)
    first, *_ = await api.submit(job("a"), job("b"), job("both", after=after("a", "b")))
    await run_next(agent, "a")
    running = await agent.told("run")
    await rerun(api, "a")
    await api.submit(job("by-old-id", after=after(first.id, when="failed")))
    await end(agent, running)
    await run_next(agent, "a", fails=True)
    await run_next(agent, "by-old-id")
    assert await reason(api, "both") == "DependencyFailed"


async def test_a_rerun_must_pass_its_queues_present_limits(service):
    api = service.admin
    await api.submit(job("urgent", priority=9))
    await api.CancelJobs(selection={"jobs": ["urgent"]})
    await api.ApplyFleet(fleet={"queues": [{"name": "default", "max_priority": 1}]})
    assert "would not be accepted now: priority" in (await rerun(api, "urgent"))[0].refusal.message


async def test_a_dry_run_says_which_jobs_would_be_blocked(service):
    api = service.admin
    await service.attach(cpus=8)
    specs = [job("report", after=after("train")), job("train", copies=3, max_running=2)]
    preview = await api.PreviewJobs(jobs=specs)
    assert [(each.cluster, each.reason) for each in preview.jobs] == [
        ("", "WaitingForJobs"), ("east", ""), ("east", ""), ("", "Throttled")
    ]  # fmt: skip
    service.server.leader.loop.state.engine.validate()
    assert service.sql("SELECT 1 FROM sweeps") == []


async def test_setting_one_of_the_dispatchers_variables_gets_a_warning(service):
    spec = job("again")
    spec.pod_sets[0].env.update(DISPATCHER_COPY="3", DISPATCHER_ADDRESS="lab:7450")
    [warning] = [each for each in (await service.admin.SubmitJobs(jobs=[spec])).warnings if "sets" in each]
    assert "DISPATCHER_COPY" in warning
    assert "dispatcher rerun" in warning


async def test_a_long_chain_is_cancelled_and_brought_back(service):
    api, length = service.admin, 1_200  # longer than Python's limit on recursion
    await api.submit(*(job(f"j{n}", after=after(f"j{n - 1}") if n else ()) for n in range(length)))
    await api.CancelJobs(selection={"jobs": ["j0"]})
    await api.reaches(f"j{length - 1}", "CANCELLED")
    assert len(await rerun(api, "j0")) == length
    await until(
        lambda: service.sql("SELECT count(*) FROM jobs WHERE reason = 'WaitingForJobs'") == [(length - 1,)]
    )


async def test_every_query_about_pipelines_works_on_postgresql(service, postgres):
    await service.restart(database=postgres.new_schema())
    api = await service.token("ada", queues=["default"])
    first, *_ = await api.submit(job("first"), job("train", matrix=GRID, after=after("first")))
    [last] = await api.submit(job("last", after=after("train", first.id)))
    await api.CancelJobs(selection={"jobs": ["first"]})
    await api.reaches("last", "CANCELLED")
    assert len(await rerun(api, "first")) == 6
    sweep = await api.GetSweep(sweep="train", states=["JOB_STATE_PENDING"])
    assert (dict(sweep.counts), [each.number for each in sweep.copies]) == ({"Pending": 4}, [0, 1, 2, 3])
    for shown in (first.id, last.id):
        pipeline = await service.server.leader.storage.read(pipeline_around, shown, {"default"})
        assert {stage.name for stage in pipeline.stages.values()} == {"first", "train", "last"}
    assert await service.server.leader.write(partial(prune, finished_before=1e12, most=10)) == 6
    await service.restart()
    api = service.admin
    await api.CancelJobs(selection={"jobs": ["first"]})
    await api.reaches("last", "CANCELLED")


async def test_a_rerun_is_refused_if_a_secret_has_been_deleted(service):
    api = service.admin
    await api.SetSecret(name="KEY", value="x")
    await api.submit(job("needs-key", secrets=("KEY",)))
    await api.CancelJobs(selection={"jobs": ["needs-key"]})
    await api.DeleteSecret(name="KEY")
    assert "no secret KEY" in (await rerun(api, "needs-key"))[0].refusal.message


async def test_a_rerun_means_the_callers_own_job_and_newest_sweep(service):
    ada, bob = [await service.token(name, queues=["default"]) for name in ("ada", "bob")]
    submitted = []
    for api in (ada, ada, bob):
        submitted.append(await api.submit(job("train", copies=1), job("report")))
        await api.CancelJobs(selection={"mine": True})
    (old_copy, _), (new_copy, own_report), _ = submitted
    assert [each.target for each in await rerun(ada, labels={"sweep": "train"})] == [new_copy.id]
    [report] = await rerun(ada, "report")
    assert report.job.user == "ada"
    assert service.sql(f"SELECT 1 FROM jobs WHERE origin = '{own_report.id}'")
    [by_id] = await rerun(ada, old_copy.id)
    assert by_id.job.name == "train-0"


async def test_a_dependency_in_slurms_words_is_told_ours(service):
    with refused("INVALID_ARGUMENT", "as JOB, JOB:failed or JOB:ended"):
        await service.admin.submit(job("train", after=after("afterok:prepare")))
