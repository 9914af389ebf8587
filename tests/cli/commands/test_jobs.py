import json
from datetime import datetime

import pytest

from dispatcher.client import Scope

TOO_BIG = 99  # CPUs: such a job waits until it is cancelled

ELASTIC = """\
name: train
copies: 2
podSets:
  - {name: master, requests: {cpu: 1}, command: [x]}
  - {name: worker, count: 4, min: 2, requests: {cpu: 500m, memory: 16Gi}, command: [x]}
"""


def names(jobs):
    return [job["name"] for job in jobs]


def test_inspect_gives_each_jobs_minimum_and_total(run):
    jobs = run.json("inspect", "-", input=ELASTIC)
    assert names(jobs) == ["train-0", "train-1"]
    assert jobs[0]["minimum"] == {"pods": 3, "resources": {"cpu": 2000, "memory": 32 * 2**30}}
    assert jobs[0]["total"] == {"pods": 5, "resources": {"cpu": 3000, "memory": 64 * 2**30}}
    assert [(pods["name"], pods["count"], pods["min"]) for pods in jobs[0]["podSets"]] == [
        ("master", 1, 1),
        ("worker", 4, 2),
    ]
    text = run("inspect", "-", input=ELASTIC).stdout
    assert "cpu 0.5, memory 16Gi" in text
    assert "train-0 to train-1" in text


def test_inspect_shows_the_domains_that_it_has_read(run):
    workers = {"name": "w", "count": 4, "sliceSize": 2, "sliceDomain": "rack", "preferDomain": "block"}
    job = json.dumps({"name": "train", "sameDomain": "zone", "podSets": [workers]})
    assert run("inspect", "-", input=job).stdout.splitlines()[-3:] == [
        "  Requires all pods in one zone",
        "  Requires the set w with each slice of 2 in one rack",
        "  Prefers the set w in one block",
    ]


def test_flags_override_the_file_and_warnings_go_to_stderr(service, run):
    job = json.dumps(service.job("big", TOO_BIG, queue="speech", priority=1))
    result = run("submit", "-", "--queue", "vision", "--priority", "-4", "-o", "json", input=job)
    [job] = json.loads(result.stdout)
    assert (job["queue"], job["priority"], job["state"], job["reason"], job["cluster"]) == (
        "vision",
        -4,
        "Pending",
        "NeverFits",
        None,
    )
    assert datetime.fromisoformat(job["submittedAt"]).tzinfo
    assert result.stderr.startswith("Warning: big")


def test_a_repeated_key_returns_the_same_jobs(service, run):
    file = service.write("keyed.yaml", service.job("keyed", TOO_BIG))
    assert run.json("submit", file, "--key", "once") == run.json("submit", file, "--key", "once")
    assert "key" in run("submit", file, "--key", "once", "--priority", 1, code=1).stderr


def test_the_dispatchers_refusal_names_the_right_file(service, run):
    good = service.write("good.yaml", [service.job("a", copies=3), service.job("b")])
    bad = service.write("bad.yaml", service.job("c", queue="visoin"))
    message = run("submit", good, bad, code=2).stderr
    assert message.startswith(f"Error: {bad}: job 'c': queue: ")
    assert "vision" in message


def test_jobs_are_filtered(service, run):
    service.client.submit(
        service.job("a", TOO_BIG, queue="vision", labels={"set": "filter", "x": "1,2"}),
        service.job("b", TOO_BIG, labels={"set": "filter", "y": ""}),
        service.job("c", TOO_BIG, labels={"set": "filter"}),
    )
    run("cancel", "c")
    assert names(run.json("jobs")) == ["a", "b"]
    assert names(run.json("jobs", "--queue", "research")) == ["a"]
    assert names(run.json("jobs", "--all", "-l", "set=filter")) == ["a", "b", "c"]
    assert names(run.json("jobs", "--state", "cancelled", "-l", "set=filter")) == ["c"]
    assert names(run.json("jobs", "-l", "set=filter", "-l", "x=1,2")) == ["a"]
    assert names(run.json("jobs", "-l", "set=filter,y=")) == ["b"]
    assert names(run.json("jobs", "--limit", 1)) == ["a"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("jobs", "-l", "novalue"),
        ("jobs", "-l", "a!=b"),
        ("jobs", "-l", "a=1", "-l", "a=2"),
        ("jobs", "--state", "Done"),
        ("jobs", "--limit", "0"),
        ("jobs", "-o", "xml"),
        ("wait", "a", "--timeout", "soon"),
        ("wait",),
        ("cancel",),
        ("cancel", "a", "-l", "b=c"),
        ("set-priority", "a"),
        ("set-priority", "5"),
        ("set-priority", "a", "1.5"),
        ("set-priority", "a", str(2**31)),
        ("set-priority", "--all", "5"),
        ("extend",),
        ("extend", "a"),
        ("extend", "1h"),
        ("extend", "a", "0"),
        ("extend", "a", "-1h"),
        ("submit", "missing.yaml"),
        ("inspect", "missing.yaml"),
    ],
)
def test_bad_input_is_exit_2(run, arguments):
    result = run(*arguments, code=2)
    assert result.stdout == ""
    assert "Error: " in result.stderr


@pytest.mark.parametrize("command", ["show", "wait", "cancel", "hold", "release"])
def test_an_unknown_job_is_exit_1(run, command):
    assert "'nobody'" in run(command, "nobody", code=1).stderr


def test_a_wildcard_is_pointed_to_labels(run):
    assert "no wildcards" in run("cancel", "train-*", code=1).stderr


def test_a_name_of_several_live_jobs_is_refused(service, run):
    first, _ = service.client.submit(service.job("twin", TOO_BIG), service.job("twin", TOO_BIG))
    assert first.id in run("cancel", "twin", code=1).stderr
    assert len(run.json("jobs")) == 2


def test_wait_exits_by_how_the_jobs_ended(service, run):
    service.client.submit(
        service.job("fine", script="true", labels={"pair": "1"}),
        service.job("broken", script="exit 3", labels={"pair": "1"}),
        service.job("stuck", TOO_BIG),
    )
    assert run.json("wait", "fine")[0]["state"] == "Succeeded"
    assert [job["state"] for job in run.json("wait", "-l", "pair=1", code=1)] == ["Succeeded", "Failed"]
    assert names(run.json("wait", "broken", "stuck", "--timeout", "0.1s", code=124)) == ["broken", "stuck"]
    run("cancel", "stuck")
    assert "Cancelled" in run("wait", "stuck", code=1).stdout


@pytest.mark.parametrize(
    ("arguments", "priority"),
    [
        (("p", "5"), 5),
        (("6", "p"), 6),
        (("p", "-17"), -17),
        (("-8", "p"), -8),
        (("-l", "is=p", "9"), 9),
        (("p", "--priority", "-2"), -2),
    ],
)
def test_set_priority_takes_the_number_where_people_put_it(service, run, arguments, priority):
    service.client.submit(service.job("p", TOO_BIG, labels={"is": "p"}))
    assert [job["priority"] for job in run.json("set-priority", *arguments)] == [priority]


def test_extend_adds_to_a_running_jobs_time_limit(service, run):
    [job] = service.client.submit(service.job("longer", timeLimit="1h"))
    service.wait_until_running("longer")
    assert run("extend", "longer", "30m").stdout == f"longer ({job.id}) now has a time limit of 1h30m.\n"
    assert run.json("extend", "--mine", "+1h")[0]["timeLimit"] == 9000
    assert "2h30m" in run("show", "longer").stdout
    assert "by 30m, from 1h to 1h30m" in run("audit", "--job", job.id).stdout


def test_one_refusal_does_not_keep_the_others_from_changing(service, run):
    service.client.submit(service.job("held", TOO_BIG))
    assert [job["reason"] for job in run.json("hold", "nobody", "held", code=1)] == ["Held"]


def test_labels_that_match_nothing_change_nothing(run):
    assert "No live job" in run("cancel", "-l", "no=match").stderr
    assert run.json("cancel", "-l", "no=match") == []


def test_users_text_stays_text_and_whole(service, run):
    name, label = "[bold]" + "x" * 200, "\x1b]0;title\x07\r\n\u202e\x9b"
    [job] = service.client.submit(service.job(name, TOO_BIG, script="echo \x1b[2J", labels={"note": label}))
    assert run("jobs", COLUMNS="40").stdout.splitlines()[1].split()[:2] == [job.id, name]
    shown = run("show", job.id).stdout
    assert r"note=\x1b]0;title\x07\r\n\u202e\x9b" in shown
    assert r"echo \x1b[2J" in shown
    assert run.json("show", job.id)["labels"] == {"note": label}
    assert run("show", "\x1b]0;x\x07", code=1).stderr.strip().isprintable()


def test_a_template_that_a_local_cluster_cannot_honour_waits_and_says_why(run):
    job = "{name: deep, podSets: [{template: {spec: {containers: [{command: [pwd], workingDir: /tmp}]}}}]}"
    submitted = run("submit", "-", input=job)
    assert "NeverFits" in submitted.stdout
    for text in (submitted.stderr, run("show", "deep").stdout):
        assert "cannot honour podSets[0].template.spec.containers[0].workingDir" in text


def test_submit_stops_waiting_at_its_timeout(service, run):
    job = json.dumps(service.job("slow", TOO_BIG))
    assert "--wait" in run("submit", "-", "--timeout", "0", input=job, code=2).stderr
    assert service.client.jobs() == []
    [waiting] = run.json("submit", "-", "--wait", "--timeout", "0", input=job, code=124)
    assert waiting["state"] == "Pending"


def test_show_tells_what_each_pod_is_doing_and_which_was_replaced(service, run):
    def pods():
        rows = [line.split("  node-0") for line in run("show", "elastic").stdout.splitlines()]
        return [(row[0].strip(), row[1].split()[0]) for row in rows if len(row) == 2]

    service.client.submit(service.job("elastic", count=2, minAvailable=1, clusters=["east"]))
    service.wait_until_running("elastic", pods=2)
    assert pods() == [("main-0", "Running"), ("main-1", "Running")]
    assert run.json("show", "elastic")["attempts"][0]["pods"][0]["state"] == "Booked"
    service.client.wait(service.client.submit(service.job("u", script="true", priority=9, clusters=["east"])))
    service.wait_until_running("elastic", pods=2)
    assert pods() == [("main-0", "Running"), ("main-1 (earlier)", "Exited"), ("main-1", "Running")]
    service.finish("elastic")
    service.wait_until("elastic", "Succeeded")
    assert [state for _, state in pods()] == ["Exited"] * 3


def test_a_sweeps_name_leads_to_its_jobs_for_those_who_may_see_them(service, run):
    service.client.submit(service.job("grid", cpu=99, copies=2))
    for command in ("why", "logs", "wait", "cancel"):
        told = run(command, "grid", code=1).stderr
        assert "'grid-0'" in told and "`-l sweep=grid`" in told
    stranger = service.client.create_token("stranger", Scope(queues=("speech",)))
    assert "no job has" in run("why", "grid", code=1, DISPATCHER_TOKEN=stranger).stderr
