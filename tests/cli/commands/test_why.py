"""`why`, estimates, dry runs and progress, as the commands show them."""

import json
import re
from datetime import datetime

import pytest

from dispatcher.client import Scope
from tests.support.live import PATIENCE, wait_for

EAST = {"cpu": 2, "clusters": ["east"]}  # Such a job fills the cluster east.


def worked_out(run, *arguments):
    """Asks until the answer is whole, since an estimate and the trials of remedies get only a moment."""

    def answer():
        text = run(*arguments).stdout
        return not re.search("still being worked out|not tried", text) and text

    return wait_for(answer, "a whole answer")


def test_why_tells_the_reason_the_jobs_ahead_the_remedies_and_the_estimate(service, run):
    service.client.submit(service.job("hog", timeLimit="1h", grace=0, **EAST))
    began = service.wait_until_running("hog").attempts[0].running_at
    service.client.submit(service.job(name, timeLimit="1h", grace=0, **EAST) for name in ("next", "last"))
    told, shown = (json.loads(worked_out(run, command, "last", "-o", "json")) for command in ("why", "show"))
    assert (told["state"], told["reason"], told["ahead"]) == ("Pending", "NoRoom", 1)
    assert [job["name"] for job in told["firstAhead"]] == ["next"]
    assert {c["cluster"]: c["verdict"] for c in told["candidates"]} == {
        "east": "NoRoom",
        "west": "NotAllowed",
    }
    for estimate in (told["estimate"], shown["estimate"]):
        assert datetime.fromisoformat(estimate["start"]).timestamp() == pytest.approx(began + 7200, abs=1)
    text = worked_out(run, "why", "last")
    assert all(part["message"] in text for part in [told, *told["candidates"], *told["remedies"]])
    assert told["remedies"] and "1 job: next\n" in text
    assert re.search(r"Estimated start: +\d{4}-.* in (2h|1h59m)", worked_out(run, "show", "last"))
    assert run.json("show", "hog")["estimate"] is None


def test_a_dry_run_changes_nothing_and_foretells_the_eviction_that_why_then_explains(service, run):
    [low] = service.client.submit(service.job("low", **EAST))
    service.wait_until_running("low")
    jobs = [
        service.job("high", priority=5, **EAST),
        service.job("small", copies=3),
        service.job("vast", cpu=99),
    ]
    file = service.write("three.yaml", jobs)

    def everything():
        return service.client.jobs(include_finished=True), service.client.audit(), service.client.clusters()

    before = everything()
    foretold = run.json("submit", file, "--dry-run", "--key", "tried")
    lines = run("submit", file, "--dry-run").stdout.splitlines()
    assert everything() == before
    assert lines[:3] == [
        "high would start on east once its victims are gone: node-0",
        f"  Victim: low ({low.id}, queue default, priority 0) would be evicted, by the rule priority",
        "small-0 would start on west: node-0",
    ]
    assert lines[3].startswith("small-1 to small-2 (2 jobs) would wait: NoRoom: ")

    submitted = run.json("submit", file, "--key", "tried")
    service.wait_until_running("high")
    for expected, job in zip(foretold, submitted, strict=True):
        admissions = [row for row in run.json("audit", "--job", job["id"]) if row["kind"] == "admit"]
        assert expected["name"] == job["name"]
        if admissions:
            assert all(expected[key] == admissions[0][key] for key in ("cluster", "nodes", "victimDetails"))
        else:
            assert (expected["cluster"], expected["reason"]) == (None, job["reason"])
    eviction = run.json("why", low.id)["eviction"]
    assert (eviction["by"]["name"], eviction["rule"]) == ("high", "priority")
    assert re.search(r"Evicted: .* high \(j-.* priority rule", run("why", low.id).stdout)


def test_why_of_a_failed_job_leads_to_its_logs(service, run):
    service.client.submit(service.job("broken", cpu=0, count=2, script="false"))
    [job] = service.client.wait("broken", timeout=PATIENCE)
    told = run("why", "broken").stdout
    assert "2 pods with no requests, and there was room for 110" in told
    assert f"`dispatcher logs {job.id}`" in told


def test_a_dry_run_refuses_what_the_real_one_would(service, run):
    job = service.write("lost.yaml", service.job("lost", queue="visoin"))
    fleet = service.write("orphan.yaml", {"queues": [{"name": "orphan", "parent": "nobody"}]})
    for command in (("submit", job), ("apply", fleet)):
        assert run(*command, "--dry-run", code=2).stderr == run(*command, code=2).stderr
    assert "--wait" in run("submit", job, "--dry-run", "--wait", code=2).stderr


def test_a_dry_run_of_a_fleet_tells_the_shares_that_applying_it_gives(service, run):
    def deserved():
        return {queue["name"]: queue["deserved"] for queue in run.json("queues")}

    service.client.submit(
        service.job(queue, cpu=0.5, copies=8, queue=queue) for queue in ("vision", "speech")
    )
    before, fleet = deserved(), json.dumps({"queues": [{"name": "speech", "weight": 4}]})
    foretold = run.json("apply", "-", "--dry-run", input=fleet)["deserved"]
    assert re.search(
        r"speech +cpu 0.875 +cpu 2 +cpu \+1.125", run("apply", "-", "--dry-run", input=fleet).stdout
    )
    assert {share["name"]: share["before"] for share in foretold} == deserved() == before
    try:
        run("apply", "-", input=fleet)
        assert {share["name"]: share["after"] for share in foretold} == deserved()
    finally:
        service.client.apply({"queues": [{"name": "speech"}]})


def test_a_terminal_shows_progress_while_it_waits(service):
    service.client.submit(service.job("step", copies=3, **EAST))

    def let_them_finish(screen):
        if b"0 of 3 finished: 2 pending (NoRoom), 1 running" in screen:
            service.finish("step")

    code, screen = service.on_terminal(
        "wait", "-l", "sweep=step", "--timeout", "30s", meanwhile=let_them_finish
    )
    assert (code, screen.count(b"Succeeded")) == (0, 3)


def test_a_queues_token_learns_only_the_id_and_queue_of_anothers_job(service, run):
    [theirs] = service.client.submit(service.job("secret-plan", queue="vision", **EAST))
    service.wait_until_running("secret-plan")
    token = {"DISPATCHER_TOKEN": service.client.create_token("talker", Scope(queues=("speech",)))}
    run("submit", service.write("own.yaml", service.job("own", queue="speech", **EAST)), **token)
    told = run("why", "own", "-o", "json", **token).stdout
    assert theirs.id in told and "secret-plan" not in told
    for command in ("why", "logs"):
        assert (
            run(command, theirs.id, code=1, **token).stderr == run("show", theirs.id, code=1, **token).stderr
        )
