import asyncio
import json
import re

import pytest
from google.rpc import error_details_pb2, status_pb2

from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.model import limits
from dispatcher.model.states import Outcome, Reason
from tests.support.service import job, refused


def details_of(error):
    status = status_pb2.Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    info, request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    assert status.details[0].Unpack(info) and status.details[1].Unpack(request)
    return info.reason, request.field_violations[0].field


async def test_a_job_runs_ends_and_is_audited(service):
    api, agent = service.admin, await service.attach()
    [submitted] = await api.submit(job("train", labels={"team": "x"}))
    assert re.fullmatch("j-[0-9a-z]{12}", submitted.id)
    assert (submitted.state, submitted.cluster, submitted.user) == (pb.JOB_STATE_STARTING, "east", "admin")
    run = await agent.told("run")
    assert (run.job, run.job_name, run.number, run.launched) == (submitted.id, "train", 1, False)
    assert (run.spec.pod_sets[0].command, [pod.node for pod in run.pods]) == (("true",), ["node"])
    await agent.report(run.attempt, running=True)
    await agent.succeed(run.attempt)
    shown = await api.GetJob(job="train")
    assert (shown.job.state, shown.job.labels, shown.spec.namespace) == (
        pb.JOB_STATE_SUCCEEDED,
        {"team": "x"},
        "default",
    )
    assert [attempt.outcome for attempt in shown.attempts] == ["succeeded"]
    admit, end = (await api.ListDecisions(job="train")).decisions
    assert (admit.kind, admit.actor, end.kind) == ("admit", "admin", "end")
    assert [(c.cluster, c.verdict, c.available["cpu"]) for c in admit.candidates] == [
        ("east", "Chosen", 2000)
    ]


async def test_a_job_that_cannot_start_says_why_at_once(service):
    await service.attach()
    bare = job("bare")
    bare.pod_sets[0].ClearField("command")
    specs = [
        job("huge", cpus=9, copies=2),
        job("fits", cpus=2, prefer_clusters=("eats",)),
        job("waits"),
        bare,
    ]
    response = await service.admin.SubmitJobs(jobs=specs)
    assert [each.reason for each in response.jobs[:4]] == ["NeverFits", "NeverFits", "", "NoRoom"]
    never, unknown, neither = response.warnings
    assert "huge can never fit" in never and "'eats'" in unknown and "neither a command" in neither
    assert (await service.admin.GetJob(job="waits")).job.reason == "NoRoom"


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (job(queue="nowhere"), "jobs[1].queue"),
        (job(cpus=-1), "jobs[1].podSets[0].requests.cpu"),
        (job(""), "jobs[1].name"),
        (job(queue="capped", priority=6), "jobs[1].priority"),
        (job(copies=limits.MAX_JOBS_IN_CALL), "jobs"),
    ],
)
async def test_one_bad_job_is_named_and_nothing_is_stored(service, bad, field):
    await service.admin.ApplyFleet(fleet={"queues": [{"name": "capped", "max_priority": 5}]})
    with refused("INVALID_ARGUMENT") as caught:
        await service.admin.submit(job("good"), bad, key="key")
    assert details_of(caught.value) == ("INVALID_ARGUMENT", field)
    assert service.sql("SELECT count(*) FROM jobs") == [(0,)]
    assert len(await service.admin.submit(job("good"), key="key")) == 1


async def test_only_so_many_jobs_may_wait(service, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_JOBS", 3)
    await service.attach(cpus=1)
    await service.admin.submit(job("a", copies=3))
    await service.admin.submit(job("b"))  # one of the three has started
    with refused("RESOURCE_EXHAUSTED", "3 jobs are waiting"):
        await service.admin.submit(job("c"))
    await service.admin.CancelJobs(selection={"jobs": ["b"]})
    assert len(await service.admin.submit(job("c"))) == 1


async def test_a_key_makes_one_set_of_jobs_for_each_user(service):
    api, spec = service.admin, job("sweep", copies=3)
    answers = await asyncio.gather(*(api.submit(spec, key="k") for _ in range(8)))
    await service.restart()
    answers.append(await api.submit(job("sweep", copies=3, working_directory="/elsewhere"), key="k"))
    assert len({tuple(each.id for each in answer) for answer in answers}) == 1
    with refused("FAILED_PRECONDITION", "other jobs"):
        await api.submit(job("other"), key="k")
    await (await service.token("ada", queues=["default"])).submit(spec, key="k")
    assert service.sql("SELECT user_name, count(*) FROM jobs GROUP BY 1") == [("ada", 3), ("admin", 3)]


async def test_lists_are_paged_by_count_and_by_size(service):
    api = service.admin
    await api.ApplyFleet(fleet={"queues": [{"name": "parent"}, {"name": "leaf", "parent": "parent"}]})
    heavy = {f"label-{n}": "x" * 4000 for n in range(100)}
    await api.submit(job("small", copies=5, queue="leaf"), job("heavy", copies=4, labels=heavy))

    async def pages(**request):
        sizes, token = [], ""
        while token or not sizes:
            page = await api.ListJobs(page_token=token, **request)
            sizes, token = [*sizes, len(page.jobs)], page.next_page_token
        return sizes

    assert await pages(queue="parent", page_size=2) == [2, 2, 1]
    assert await pages(queue="leaf", page_size=5) == [5]
    assert await pages(labels={"sweep": "heavy"}) == [3, 1]
    await api.CancelJobs(selection={"labels": {"sweep": "heavy"}})
    assert await pages() == [5]
    assert await pages(states=[pb.JOB_STATE_CANCELLED]) == [3, 1]
    with refused("INVALID_ARGUMENT", "pageToken"):
        await api.ListJobs(page_token="9" * 30)
    with refused("NOT_FOUND", "'laef'"):
        await api.ListJobs(queue="laef")


async def test_each_job_of_a_change_has_its_own_result(service):
    api, agent = service.admin, await service.attach(cpus=1)
    await api.submit(job("done"))
    await agent.succeed((await agent.told("run")).attempt)
    await api.submit(job("runs"), job("waits"), job("twin"), job("twin"))
    run = await agent.told("run")

    async def outcomes(call, *targets, **fields):
        results = (await call(selection={"jobs": targets}, **fields)).results
        return [r.refusal.code or r.job.reason or pb.JobState.Name(r.job.state) for r in results]

    not_found, conflict = 5, 9
    assert await outcomes(api.HoldJobs, "waits", "runs", "twin", "none") == [
        "Held",
        conflict,
        conflict,
        not_found,
    ]
    assert await outcomes(api.SetPriority, "waits", "done", priority=-7) == ["Held", conflict]
    assert (await api.GetJob(job="waits")).job.priority == -7
    assert await outcomes(api.ReleaseJobs, "waits") == ["NoRoom"]
    for _ in range(2):
        expected = ["JOB_STATE_CANCELLED", "JOB_STATE_STOPPING", conflict]
        assert await outcomes(api.CancelJobs, "waits", "runs", "done") == expected
    assert (await agent.told("stop")).attempt == run.attempt
    with refused("INVALID_ARGUMENT", "either jobs or labels"):
        await api.CancelJobs()


async def test_a_deadline_fires_with_no_call_to_prompt_it(service):
    agent = await service.attach()
    await service.admin.submit(job(time_limit=0.05))
    run = await agent.told("run")
    await agent.report(run.attempt, running=True)
    await agent.told("stop")
    await agent.report(run.attempt, gone=True)
    await agent.told("settled")
    assert (await service.admin.GetJob(job="job")).job.reason == "TimeLimit"


async def test_a_secret_reaches_no_client(service):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "hunter2"}}
    containers = [{"name": "main", "image": "x"}]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers}}
    await service.admin.submit({"manifests": [json.dumps(secret), json.dumps(pod)]})
    shown = str(await service.admin.GetJob(job="p"))
    assert "Secret" in shown and "hunter2" not in shown


async def test_the_log_follows_a_job_and_keeps_a_pod_s_words_on_one_line(service, caplog):
    caplog.set_level("INFO", "dispatcher")
    agent = await service.attach()
    [submitted] = await service.admin.submit(job())
    run = await agent.told("run")
    await agent.report(
        run.attempt, gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED, message="a\n\x1b[2J"
    )
    await agent.told("settled")
    lines = [line for line in caplog.messages if f"job={submitted.id}" in line]
    assert [line.split()[0] for line in lines] == ["admit", "end"]
    assert all("cluster=east" in line and line.isprintable() for line in lines)
