"""Names and labels are shared between people."""

import json
from contextlib import suppress
from functools import partial

import pytest

from dispatcher.cli.root import root
from dispatcher.client import Client, NotFound, Scope

TOO_BIG = 99  # CPUs: such a job waits until it is cancelled


class Person:
    def __init__(self, service, run, name, queue):
        with suppress(NotFound):
            service.client.revoke_token(name)
        self._token = service.client.create_token(name, Scope(queues=(queue,)))
        self._service, self._queue = service, queue
        self.run = partial(run, DISPATCHER_TOKEN=self._token)
        self.json = partial(run.json, DISPATCHER_TOKEN=self._token)

    def submit(self, name, cpu=TOO_BIG, **fields):
        with Client(self._service.environment["DISPATCHER_ADDRESS"], self._token) as client:
            return client.submit(self._service.job(name, cpu, queue=self._queue, **fields))


@pytest.fixture
def ada(service, run):
    return Person(service, run, "ada", "vision")


@pytest.fixture
def bob(service, run):
    return Person(service, run, "bob", "vision")


def whose(jobs):
    return [f"{job['user']}/{job['name']}" for job in jobs]


def test_a_name_of_several_live_jobs_means_the_callers_own(run, ada, bob):
    [hers], [his] = ada.submit("train"), bob.submit("train")
    assert (ada.json("show", "train")["id"], bob.json("why", "train")["id"]) == (hers.id, his.id)
    assert "several live jobs" in run("show", "train", code=1).stderr
    [second] = ada.submit("train")
    told = ada.run("cancel", "train", code=1).stderr
    assert hers.id in told and second.id in told and his.id not in told


def test_wait_says_when_a_label_spans_people_and_mine_narrows_it(ada, bob):
    ada.submit("lr", 0.1, copies=2, script="true")
    bob.submit("lr", 0.1, copies=1, script="exit 1")
    assert "sweep=lr matches jobs of 2 people: ada, bob" in ada.run("wait", "-l", "sweep=lr", code=1).stderr
    assert ada.run("wait", "-l", "sweep=lr", "--mine").stderr == ""
    assert whose(ada.json("wait", "lr-0", "--mine")) == ["ada/lr-0"]
    assert "2 people" in ada.run("jobs", "--all", "-l", "sweep=lr").stderr
    assert "2 people" in ada.run("rerun", "-l", "sweep=lr", "--failed").stderr
    assert "no job of yours is live" in ada.run("wait", "--mine", code=1).stderr


@pytest.mark.parametrize("command", [("hold",), ("release",), ("set-priority", "3"), ("cancel",)])
def test_a_change_by_label_says_whose_jobs_it_took(service, run, ada, bob, command):
    service.client.submit(service.job("c", TOO_BIG, labels={"set": "x"}))
    ada.submit("a", labels={"set": "x"})
    bob.submit("b", labels={"set": "x"})
    assert whose(run.json(*command, "-l", "set=x", "--mine")) == ["admin/c"]
    told = ada.run(*command, "-l", "set=x")
    assert "2 people: ada, bob. Those of bob were left alone" in told.stderr
    assert len(told.stdout.splitlines()) == 2


def test_mine_by_itself_means_all_of_the_callers_live_jobs(service, run, ada):
    service.client.submit(service.job("c", TOO_BIG))
    [hers] = ada.submit("a")
    assert service.client.cancel([], mine=True) == []
    assert "no job of yours" in run("cancel", hers.id, "--mine", code=1).stderr
    assert whose(run.json("cancel", "--mine")) == ["admin/c"]
    assert whose(run.json("jobs")) == ["ada/a"]


def test_jobs_shows_and_filters_by_person_and_time(service, run, ada, bob):
    ada.submit("old")
    [gpus] = bob.submit("big", podSets=[{"count": 3, "requests": {"nvidia.com/gpu": 2}, "command": ["x"]}])
    ada.submit("new")
    ada.run("cancel", "new")
    header, row = (line.split() for line in run("jobs", "--user", "bob").stdout.splitlines())
    assert dict(zip(header, row, strict=True)).items() >= {"USER": "bob", "GPUS": "6"}.items()
    assert whose(ada.json("jobs", "--mine")) == ["ada/old"]
    assert whose(ada.json("jobs", "--last", 2)) == ["bob/big", "ada/new"]
    assert whose(ada.json("jobs", "--last", 2, "--mine")) == ["ada/old", "ada/new"]
    assert whose(run.json("jobs", "--since", run.json("show", gpus.id)["submittedAt"])) == [
        "bob/big",
        "ada/new",
    ]


def test_a_token_with_one_queue_need_not_name_it(service, run, ada):
    job = json.dumps(service.job("plain", TOO_BIG))
    pod = {"containers": [{"name": "main", "image": "x"}]}
    manifest = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": pod})
    for text, flags in ((job, ()), (job, ("--dry-run",)), (manifest, ())):
        assert ada.json("submit", "-", *flags, input=text)[0]["queue"] == "vision"
    assert Person(service, run, "lead", "research").json("submit", "-", input=job)[0]["queue"] == "vision"
    assert run.json("submit", "-", input=job)[0]["queue"] == "default"
    named = json.dumps(service.job("plain", TOO_BIG, queue="default"))
    for text, flags in ((named, ()), (job, ("--queue", "default"))):
        assert "not for the queue 'default'" in ada.run("submit", "-", *flags, input=text, code=1).stderr
    two = service.client.create_token("two", Scope(queues=("vision", "speech")))
    assert "vision, speech" in run("submit", "-", input=job, code=1, DISPATCHER_TOKEN=two).stderr


def test_every_command_that_chooses_by_label_takes_mine():
    for name in set(root.list_commands(None)) - {"run"}:  # Its `-l` gives a label.
        flags = {flag for each in root.get_command(None, name).params for flag in each.opts}
        assert "-l" not in flags or "--mine" in flags, name


def test_the_audit_names_jobs(service, run):
    [job] = service.client.submit(service.job("named", TOO_BIG))
    run("hold", "named")
    assert f"{job.id}  named" in run("audit", "--job", job.id).stdout
    assert run.json("audit", "--job", job.id)[-1]["names"] == {job.id: "named"}


def test_acting_on_many_jobs_prints_a_summary(service, run):
    file = service.write("many.yaml", service.job("many", TOO_BIG, copies=50))
    assert len(run("submit", file).stdout.splitlines()) == 2
    ids = [job["id"] for job in run.json("hold", "-l", "sweep=many")]
    assert len(ids) == 50
    _, row = run("cancel", "-l", "sweep=many").stdout.splitlines()
    assert row.split()[:5] == ["50", "many", "admin", "default", "Cancelled"]
    refused = run("hold", *ids, code=1).stderr.splitlines()
    assert refused[5:] == ["In all, 50 jobs could not be changed, and 0 could."]
