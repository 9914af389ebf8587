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
    assert run.json("apply", "-", input="queues: [{name: brief}]") == {"queues": ["brief"], "clusters": []}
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


@pytest.mark.parametrize("command", ["cordon", "uncordon", "drain", "delete cluster", "delete queue"])
def test_an_unknown_name_is_exit_1(run, command):
    assert "nowhere" in run(*command.split(), "nowhere", code=1).stderr


def test_a_guarantee_above_the_capability_is_warned_of(run):
    fleet = "queues: [{name: odd, guarantee: {cpu: 4, memory: 1Gi, x: 1}, capability: {cpu: 2, memory: 1Gi}}]"
    [warning] = run("apply", "-", input=fleet).stderr.splitlines()
    assert "odd is guaranteed cpu 4" in warning
    run("delete", "queue", "odd")
