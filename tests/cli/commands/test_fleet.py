import json
import re

import pytest


def by_name(rows):
    return {row["name"]: row for row in rows}


def test_queues_are_shown_as_a_tree(service, run):
    service.client.submit(service.job("share", cpu=1.5, queue="vision"))
    lines = run("queues").stdout.splitlines()[1:]
    assert [line[:8].rstrip() for line in lines] == ["default", "research", "  vision", "speech"]
    assert lines[2].count("cpu 1.5") == 2
    queues = by_name(run.json("queues"))
    assert queues["research"]["deserved"]["cpu"] == queues["vision"]["allocated"]["cpu"] == 1500


def test_clusters_show_what_is_available_and_preemptable(service, run):
    service.client.submit(service.job("holder", cpu=0.5, priority=-3, clusters=["west"]))
    east, west = run.json("clusters")
    assert (east["name"], east["connected"], east["available"]["cpu"], east["preemptable"]) == (
        "east",
        True,
        2000,
        {},
    )
    assert (west["available"]["cpu"], west["preemptable"]["-3"]["cpu"]) == (1000, 500)
    assert "cpu 1/1.5" in run("clusters").stdout


def test_apply_adds_and_delete_refuses_while_jobs_live_there(service, run):
    assert run.json("apply", "-", input="queues: [{name: brief}]") == {
        "queues": ["brief"],
        "clusters": [],
        "flavors": [],
    }
    assert {"brief", "vision"} <= by_name(run.json("queues")).keys()
    service.client.submit(service.job("tenant", cpu=99, queue="brief"))
    run("delete", "queue", "brief", code=1)
    service.clear()
    run("delete", "queue", "brief")
    assert "brief" not in by_name(run.json("queues"))


def test_a_fleet_that_the_dispatcher_refuses_names_its_file_and_changes_nothing(service, run):
    file = service.write("orphan.yaml", "queues: [{name: fine}, {name: orphan, parent: missing}]")
    message = run("apply", file, code=2).stderr
    assert file in message
    assert "parent" in message
    assert "fine" not in by_name(run.json("queues"))


def test_ignored_fields_of_a_volcano_queue_are_warned_of(run):
    queue = (
        "{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: old}, spec: {priority: 5}}"
    )
    assert "priority" in run("apply", "-", input=queue).stderr
    run("delete", "queue", "old")


def test_cordon_and_uncordon(run):
    assert run.json("cordon", "west")["cordoned"] is True
    assert "connected,cordoned" in run("clusters").stdout
    assert run.json("uncordon", "west")["cordoned"] is False


@pytest.mark.parametrize(
    "command", ["cordon", "uncordon", "drain", "delete cluster", "delete queue", "delete flavor"]
)
def test_an_unknown_name_is_exit_1(run, command):
    assert "nowhere" in run(*command.split(), "nowhere", code=1).stderr


def test_a_guarantee_above_the_capability_is_warned_of(run):
    fleet = "queues: [{name: odd, guarantee: {cpu: 4, memory: 1Gi, x: 1}, capability: {cpu: 2, memory: 1Gi}}]"
    [warning] = [line for line in run("apply", "-", input=fleet).stderr.splitlines() if "never hold" in line]
    assert "odd is guaranteed cpu 4" in warning
    run("delete", "queue", "odd")


@pytest.fixture
def flavored(service, run):
    """The cluster west has the flavor `slow`, and the queue lab is shared by user."""
    lab = {"name": "lab", "shareBy": "user", "perUser": {"maxRunning": 3}}
    lab["flavors"] = {"slow": {"capability": {"cpu": 9}}}
    fleet = json.dumps({"flavors": [{"name": "slow", "clusters": ["west"]}], "queues": [lab]})
    assert run("apply", "-", input=fleet).stdout == "Applied 1 queue, 0 clusters and 1 flavor.\n"
    yield
    service.clear()
    run("delete", "queue", "lab")
    run("delete", "flavor", "slow")
    assert run.json("flavors") == []


def test_commands_show_flavors_and_people(service, run, flavored):
    file = service.write(
        "slow.yaml", [service.job(name, queue="lab", flavors=["slow"]) for name in ("first", "second")]
    )
    foretold = run("submit", file, "--dry-run").stdout.splitlines()
    assert foretold[0] == "first would start on west (flavor slow): node-0"
    assert foretold[-1] == "Then admin in queue lab would be under their share by cpu 0.5 on flavor slow."
    run("submit", file)
    service.wait_until_running("first")

    table = run("queues").stdout
    assert re.search(r"\n  flavor slow .* cpu 1.5 +cpu 1 +- +cpu 9 +under its share by cpu 0.5\n", table)
    assert re.search(r"\n  user admin +- +1 +1 .* 3 jobs +under their share by cpu 1\n", table)
    share = by_name(run.json("queues"))["lab"]["flavors"]["slow"]
    assert (share["deserved"]["cpu"], share["allocated"]["cpu"]) == (1500, 1000)
    assert re.search(r"slow +1 +west +cpu 0.5/1.5", run("flavors").stdout)
    assert "Attempt 1 on west, flavor slow" in run("show", "first").stdout
    assert run.json("show", "first")["attempts"][0]["flavor"] == run.json("why", "first")["flavor"] == "slow"
    assert re.search(
        r"Share: +queue lab is under its share by cpu 0.5 on flavor", run("why", "second").stdout
    )
    moved = json.dumps({"flavors": [{"name": "slow", "clusters": ["east"]}]})
    assert re.search(
        r"flavor slow +cpu 1.5 +cpu 1 +cpu -0.5", run("apply", "-", "--dry-run", input=moved).stdout
    )
    assert "lists flavor slow" in run("delete", "flavor", "slow", code=1).stderr


def test_run_takes_flavors(run, flavored):
    ended = json.loads(run("run", "-o", "json", "--flavor", "slow", "true").stdout)
    assert (ended["cluster"], ended["attempts"][0]["flavor"]) == ("west", "slow")
    refusal = run("run", "--flavor", "slow", "--flavor", "fast", "true", code=2).stderr
    assert "--flavor" in refusal and "slow" in refusal
