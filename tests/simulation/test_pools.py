"""Pools in the simulator, and in the files that are written for it."""

import json

import pytest
from click.testing import CliRunner

from dispatcher.cli.commands.simulate import simulate
from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.fleet_warnings import mismatch_warnings
from dispatcher.formats.fleet_writing import fleet_lines
from dispatcher.formats.scenario import read_scenario
from dispatcher.model.changes import Stored
from dispatcher.model.fleet import Cluster
from dispatcher.simulation.recording import Recording
from tests.support.pools import pool
from tests.support.scenarios import GPU, as_bytes, cluster, job, nodes, pods

HOUR = 3600


def scenario(*jobs, pool_fields=None, **more):
    return {"clusters": [cluster("cloud", pools=[pool(**pool_fields or {})])], "jobs": list(jobs), **more}


def gang(name, count, **fields):
    return job(name, pods(count=count, gpu=8), **{"runtime": HOUR, **fields})


@pytest.fixture
def run(tmp_path):
    def run(document, *flags):
        (path := tmp_path / "scenario.yaml").write_bytes(as_bytes(document))
        result = CliRunner().invoke(simulate, [str(path), *flags], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "json" in flags else result.stdout

    return run


def starts(result):
    return [[attempt["start"] for attempt in each["attempts"]] for each in result["jobs"]]


def test_a_node_is_paid_for_from_when_it_joins_until_it_has_been_idle_for_long_enough(run, tmp_path):
    document = scenario(gang("first", 2), gang("soon", 1, submit=4000), gang("later", 1, submit=5 * HOUR))
    result = run(document, "-o", "json")
    assert starts(result) == [[300], [4000], [5 * HOUR + 300]]
    spans = sorted((each["start"], each["end"]) for each in result["addedNodes"])
    assert spans == [(300, 4500), (300, 8200), (18_300, 22_500)]
    hours = pytest.approx(16_300 / HOUR)
    summary = result["summary"]
    assert summary["pools"] == [
        {"cluster": "cloud", "name": "gpu", "nodesAdded": 3, "mostNodes": 2, "nodeHours": hours}
    ]
    assert (summary["duration"], summary["nodeHours"]) == (21_900, hours)
    assert summary["utilisation"][GPU] == pytest.approx(4 * HOUR / 15_700)
    text = run(document, "--report", str(tmp_path / "report.html"))
    assert ["gpu", "cloud", "3", "2", "4.5"] in map(str.split, text.splitlines())
    assert "<dt>Node-hours</dt><dd>4.5</dd>" in (tmp_path / "report.html").read_text()


def test_a_pool_never_has_more_than_its_max_and_idle_nodes_go_before_until(run):
    result = run(scenario(gang("j", 1, copies=10), until="1d"), "-o", "json")
    assert sorted(start for [start] in starts(result)) == [300] * 4 + [3900] * 4 + [7500] * 2
    assert (result["summary"]["pools"][0]["mostNodes"], result["clusters"][0]["nodes"]) == (4, 0)


def test_a_node_that_nobody_wants_any_more_still_comes_and_is_paid_for(run):
    result = run(scenario(gang("j", 1, cancel=60)), "-o", "json")
    assert (result["summary"]["duration"], result["summary"]["nodeHours"]) == (60, pytest.approx(600 / HOUR))


def test_nodes_may_come_and_go_at_once(run):
    result = run(scenario(gang("j", 2), pool_fields={"provisionTime": 0, "scaleDownAfter": 0}), "-o", "json")
    assert (starts(result), result["summary"]["nodeHours"]) == ([[0]], 2)


def test_a_node_that_joins_a_disconnected_cluster_is_used_once_that_is_back(run):
    events = [
        {"at": at, "action": action, "cluster": "cloud"}
        for at, action in ((250, "disconnect"), (350, "reconnect"))
    ]
    result = run(scenario(gang("j", 1), events=events), "-o", "json")
    assert (starts(result), len(result["addedNodes"])) == ([[350]], 1)


def test_flavors_and_resources_that_only_a_pool_has_get_no_warning():
    document = {
        "clusters": [cluster("cloud", nodes(cpu=4), pools=[pool()])],
        "flavors": [{"name": "new", "nodeSelector": {"pool": "gpu"}}],
        "queues": [{"name": "q", "capability": {GPU: 8}}],
        "jobs": [],
    }
    fleet = read_scenario(as_bytes(document), "scenario").fleet
    assert mismatch_warnings(fleet, fleet.nodes) == []


def test_a_printed_fleet_and_an_export_keep_a_pool_but_an_export_leaves_out_its_nodes():
    fields = {
        "taints": [{"key": "spot", "effect": "NoExecute"}],
        "provisionTime": 0,
        "provisionTimeout": "1h",
    }
    listed = nodes("own", cpu=4), nodes("bought", labels={"pool": "gpu"}, cpu=32, gpu=8)
    fleet = read_fleet(as_bytes({"clusters": [cluster("cloud", *listed, pools=[pool(**fields)])]}), "fleet")
    assert read_fleet("\n".join(fleet_lines(fleet)).encode(), "printed").clusters == fleet.clusters
    stored = Stored(clusters=[Cluster(fleet.clusters[0])], nodes={"cloud": list(fleet.nodes["cloud"])})
    exported = read_scenario("\n".join(Recording(stored, 0, 1, 1).lines((), None)).encode(), "export").fleet
    assert (exported.clusters, [node.name for node in exported.nodes["cloud"]]) == (fleet.clusters, ["own-0"])
