import json
from dataclasses import replace

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dispatcher.formats.jobs import job_from_mapping
from dispatcher.formats.scenario import read_scenario
from dispatcher.formats.scenario_writing import as_one_value
from dispatcher.model.errors import Invalid
from dispatcher.model.notation import flow
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend, JobSpec, PodSet
from dispatcher.model.states import Outcome, Reason
from dispatcher.simulation import recording
from dispatcher.simulation.simulator import Simulation
from dispatcher.simulation.summary import wait_of
from dispatcher.store.queries import history
from tests.support.past import HOUR, hour
from tests.support.postgres import only_on
from tests.support.scenarios import cluster, job, nodes, pods


class Export:
    def __init__(self, text):
        self.text = text
        self.scenario = read_scenario(text.encode(), "export")
        self.jobs = {entry.spec.name: entry for entry in self.scenario.jobs}
        timeline = Simulation(self.scenario).run(self.scenario.until)
        self.stories = {story.name: story for story in timeline.jobs}
        self.waits = [round(wait_of(story, timeline.last.time) / HOUR, 3) for story in timeline.jobs]
        self.recorded = [round(entry.recorded_wait / HOUR, 3) for entry in self.scenario.jobs]


async def exported(past, since=None, until=None):
    async with past.served() as client:
        return Export(await client.export(since=since and hour(since), until=until and hour(until)))


async def test_every_kind_of_ending_replays_with_the_waits_that_were_recorded(past, monkeypatch):
    monkeypatch.setattr(history, "_JOBS_IN_PAGE", 3)
    past.apply(cluster("east", nodes(cpu=1)))
    names = ("failed", "twin", "stopped", "gave-up", "evicted")
    past.submit(*(job(name, pods(cpu=1), grace=0) for name in names))
    past.at(1).end("failed", outcome=Outcome.FAILED, reason=Reason.POD_FAILED)
    past.at(2).end("twin")
    past.at(2.5).do("cancel", "gave-up")
    past.at(3).do("cancel", "stopped")
    past.let_stopped_pods_go()
    past.at(4).submit(job("twin", pods(cpu=1), priority=1))
    past.let_stopped_pods_go()
    past.at(5).end("twin")
    past.at(6).submit(job("running", pods(cpu=1)), job("waiting", pods(cpu=1)), job("huge", pods(cpu=9)))
    past.at(8).end("evicted")

    export = await exported(past, until=10)
    assert export.waits == export.recorded == [0, 1, 2, 2.5, 3, 0, 2, 4, 4]
    assert export.jobs["evicted"].runtime == 3 * HOUR
    assert [attempt.outcome for attempt in export.stories["evicted"].attempts] == ["preempted", "succeeded"]
    assert export.stories["gave-up"].state == "Cancelled"
    assert "an estimate for 4 jobs" in export.text


@only_on("sqlite")
async def test_a_window_starts_with_what_was_running_where_it_ran(past):
    past.apply(cluster("dear", nodes(cpu=1), cost=2), cluster("cheap", nodes(cpu=1)))
    past.submit(job("gone", pods(cpu=1)), job("long", pods(cpu=1), preemptible=False))
    past.at(1).do("cordon", "cheap")
    past.end("gone")
    past.submit(job("urgent", pods(cpu=1), priority=9))
    past.at(3).do("uncordon", "cheap")
    past.at(4).end("long", "urgent")
    past.at(6).submit(job("late", pods(cpu=1)))

    export = await exported(past, since=2, until=5)
    assert export.waits == export.recorded == [0, 1]
    assert [(s.attempts[0].cluster, s.attempts[0].end) for s in export.stories.values()] == [
        ("dear", 2 * HOUR),
        ("cheap", 2 * HOUR),
    ]


@only_on("sqlite")
async def test_holds_outages_and_retries_are_accounted_for(past):
    past.apply(cluster("east", nodes(cpu=1)))
    past.submit(job("flaky", pods(cpu=1), retries=1, timeLimit="90m"))
    past.at(1).end("flaky", outcome=Outcome.FAILED, reason=Reason.POD_FAILED)
    past.at(1.01).step()
    past.submit(job("released", pods(cpu=1)), job("held", pods(cpu=1)))
    past.do("hold", "released")
    past.do("hold", "held")
    past.at(2.01).end("flaky")
    past.engine.disconnect("east", hour(3))
    past.at(4).do("release", "released")
    past.at(5).apply(cluster("east", nodes(cpu=1)))
    past.at(6).end("released")

    export = await exported(past)
    assert export.waits == export.recorded == [0, 1]
    assert (export.jobs["flaky"].runtime, export.stories["flaky"].state) == (2 * HOUR, "Succeeded")
    assert "left out 1 held job" in export.text


@only_on("sqlite")
async def test_a_fleet_that_has_changed_since_still_takes_its_jobs(past):
    past.apply(
        cluster("east", nodes(cpu=4)), cluster("old", nodes(cpu=1)), queues=[{"name": "a"}, {"name": "b"}]
    )
    past.submit(job("pinned", pods(cpu=1), clusters=["old"]))
    past.submit(
        job("orphan", pods(cpu=1), queue="a"),
        job("bold", pods(cpu=1), queue="b", priority=5, preemptible=False),
    )
    past.at(1).end("pinned", "orphan", "bold")
    past.do("delete_cluster", "old")
    past.do("delete_queue", "a")
    stricter = {"name": "b", "maxPriority": 0, "allowNonPreemptible": False}
    past.apply(cluster("EAST", nodes(cpu=1)), queues=[stricter, {"name": "A", "parent": "b"}])

    export = await exported(past)
    assert {s.name: (s.queue, s.state) for s in export.stories.values()} == {
        "orphan": ("a", "Succeeded"),
        "bold": ("b-own-1", "Succeeded"),
    }
    warnings = [line.rpartition(": ")[2] for line in export.text.splitlines() if "Warning" in line]
    assert warnings == ["old", "a", "b-own-1", "left out 1 job that none of today's clusters would take"]


@only_on("sqlite")
async def test_all_that_scheduling_reads_comes_back_and_nothing_else(past):
    odd = 'a "b": #c \\ \x1b[31m\u2028\U0001f600'
    taints = [{"key": "spot", "value": "true"}]
    gpus = nodes(
        "gpu", 12, {"zone": odd, "rack": "010", "unused": "x"}, taints, {"cpu": "1m"}, cpu=9, memory=10**10
    )
    queue = {
        "name": "q",
        "weight": 1e-5,
        "guarantee": {"cpu": 1.5},
        "capability": {"x": 0},
        "reclaimFreelyFor": 0,
    }
    past.apply(cluster("kube", gpus, cost=0), queues=[queue], backend=Backend.KUBERNETES)
    past.apply(cluster("laptop", nodes(cpu=9, pods=3)), backend=Backend.LOCAL)
    terms = [
        {"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["007"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["gpu-3"]}]},
    ]
    pod = {
        "containers": [
            {"image": "i", "args": ["hunter2"], "resources": {"limits": {"cpu": "1001m", "memory": "1G"}}}
        ],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        },
        "tolerations": [{"key": "spot", "value": "true"}, {"operator": "Exists", "effect": "NoExecute"}],
    }
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "wrapped"}}
    entries = [
        manifest | {"spec": {"parallelism": 2, "template": {"spec": pod}}},
        job(
            "null",
            pods("a", 3, cpu=1, min=1, priority=2, nodeSelector={"zone": odd}, env={"KEY": "hunter2"}),
            pods("b", 2, memory="1536Mi"),
            queue="q",
            minAvailable=4,
            sameDomain="rack",
            requeueAfterLost=0,
            timeLimit="99d",
        ),
    ]
    past.submit(*entries)

    export = await exported(past, until=1)
    wrapped, plain = (job_from_mapping(entry).terms() for entry in entries)
    got = [entry.spec.terms() for entry in export.scenario.jobs]
    assert got[0].gang.sets == wrapped.gang.sets
    assert (got[0].gang.clusters, export.stories["wrapped"].state) == (("kube",), "Running")
    assert got[1] == plain
    assert "hunter2" not in export.text
    assert export.text.replace("\n", "").isprintable()

    fleet = export.scenario.fleet
    assert fleet.queues == tuple(status.spec for status in past.engine.queues(past.now))
    assert fleet.clusters == tuple(status.cluster.spec for status in past.engine.clusters())
    written = read_scenario(json.dumps({"clusters": [cluster("kube", gpus)]}).encode(), "").fleet.nodes[
        "kube"
    ]
    assert fleet.nodes["kube"] == tuple(
        replace(node, labels={"zone": odd, "rack": "010"}) for node in written
    )
    assert fleet.nodes["laptop"][0].allocatable["pods"] == 3
    assert "count: 12" in export.text
    assert (
        read_scenario(json.dumps(as_one_value(export.text)).encode(), "").jobs[1] == export.scenario.jobs[1]
    )


@only_on("sqlite")
async def test_a_job_that_no_file_could_list_does_not_spoil_the_scenario(past):
    past.apply(cluster("east", nodes(cpu=1)))
    slip = JobSpec("slip", (PodSet("main", requests=Resources({"CPU": 1})),))
    past.submit(slip, job("n" * 253, pods(cpu=1), copies=2))
    export = await exported(past, until=1)
    assert export.waits == export.recorded == [0, 1]
    assert "left out 1 job" in export.text


@only_on("sqlite")
async def test_an_empty_dispatcher_exports_a_scenario_too(past):
    assert (await exported(past)).waits == []


@only_on("sqlite")
async def test_a_large_export_comes_in_pieces_and_one_that_could_not_be_read_is_refused(past, monkeypatch):
    past.submit(job("\U0001f600" * 240, pods(cpu=1), copies=4500))
    past.apply(cluster("east"))
    async with past.served() as client:
        text = await client.export()
        assert len(text.encode()) > 4 * 2**20
        assert text.count("recordedWait") == 4500
        monkeypatch.setattr(recording, "MAX_FILE_BYTES", 4 * 2**20)
        with pytest.raises(Invalid, match="export a shorter period"):
            await client.export()


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(
    st.text(st.characters(exclude_categories=["Cs"]))
    | st.sampled_from(["~", "No", "null", "1e3", "<<", "2Gi"])
)
def test_any_text_is_written_so_that_it_reads_back(text):
    line = flow({"key": {text: [text]}})
    assert as_one_value(line) == yaml.safe_load(line) == {"key": {text: [text]}}


async def test_domains_and_the_levels_above_them_are_replayed(past):
    sizes = {"a1": 2, "b1": 2, "b2": 1}
    past.apply(cluster("east", *(nodes(r, n, {"rack": r, "block": r[0]}, cpu=1) for r, n in sizes.items())))
    past.submit(job("near", pods(count=3, cpu=1, preferDomain="rack")))
    past.submit(job("sliced", pods(count=2, cpu=1, sliceSize=1, sliceDomain="rack", exclusiveSlices=True)))
    past.at(1).end("near")
    past.at(2).end("sliced")
    export = await exported(past)
    assert export.waits == export.recorded == [0, 1]
