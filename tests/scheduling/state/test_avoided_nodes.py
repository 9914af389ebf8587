"""A job's next attempt keeps off the nodes that refused or failed its earlier ones."""

import pytest

from dispatcher.model.reports import PodReport
from dispatcher.model.states import JobState, Outcome, Reason
from tests.support.engine import Bench


def fleet(nodes, clusters=("lab",)):
    group = {"name": "n", "count": nodes, "resources": {"cpu": 1}}
    return Bench([{"name": name, "nodes": [group]} for name in clusters])


def job(name, pods=1, **fields):
    return {"name": name, "podSets": [{"name": "main", "count": pods, "requests": {"cpu": 1}}], **fields}


def places(bench, name):
    attempt = bench.attempt(name)
    return {(attempt.cluster, pod.node) for pod in attempt.pods}


def refuse(bench, name):
    node = bench.attempt(name).pods[0].node
    bench.report(name, outcome=Outcome.REFUSED, reason=Reason.DISPLACED, blamed_nodes=(node,))
    bench.report(name, gone=True)


def fail(bench, name, **facts):
    bench.report(name, running=True, gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED, **facts)


def test_a_refused_job_goes_at_once_to_each_other_node_and_uses_no_retry():
    bench, tried = fleet(2, ("east", "west")), set()
    bench.submit(job("a"))
    for _ in range(4):
        assert bench.job("a").state is JobState.STARTING
        tried |= places(bench, "a")
        refuse(bench, "a")
    assert (len(tried), bench.job("a").failures) == (4, 0)
    assert bench.state("a") == (JobState.PENDING, Reason.NO_USABLE_CLUSTER)
    assert "node n-0 of east has refused it for now" in bench.engine.why("a")[1]
    bench.step(bench.engine.next_wakeup() - bench.now)
    assert bench.job("a").state is JobState.STARTING


@pytest.mark.parametrize("restarts", [False, True])
def test_a_refused_job_waits_for_a_busy_node_for_a_bounded_time_and_holds_up_nobody(restarts):
    bench = fleet(2)
    bench.submit(job("busy"), job("a"))
    bench.report("busy", running=True)
    refuse(bench, "a")
    if restarts:
        bench.restart()
        bench.connect("lab")
    bench.submit(job("like"), after=1000)
    assert (bench.state("a"), bench.job("like").state) == (
        (JobState.PENDING, Reason.NO_ROOM),
        JobState.STARTING,
    )
    bench.report("like", gone=True, outcome=Outcome.SUCCEEDED)
    bench.step(800)
    assert bench.job("a").state is JobState.STARTING


@pytest.mark.parametrize("runs_for", [1, 3600])
@pytest.mark.parametrize(("nodes", "clusters"), [(3, ("lab",)), (1, ("a", "b", "c"))])
def test_each_retry_goes_to_a_new_node_until_none_is_left(nodes, clusters, runs_for):
    bench, tried = fleet(nodes, clusters), []
    bench.submit(job("a", retries=3))
    for _ in range(3):
        tried += places(bench, "a")
        bench.report("a", running=True)
        bench.step(runs_for)
        fail(bench, "a")
        bench.step(4)
    assert (len(set(tried)), bench.job("a").state) == (3, JobState.STARTING)


def test_a_retry_waits_briefly_for_a_busy_node_and_evicts_nobody():
    bench = fleet(2)
    bench.submit(job("busy"))
    bench.submit(job("a", retries=1, priority=5))
    first = places(bench, "a")
    fail(bench, "a")
    bench.step(1)
    assert (bench.state("a"), bench.decisions("evict")) == ((JobState.PENDING, Reason.NO_ROOM), [])
    assert bench.engine.why("a")[1].endswith("without 1 node that it avoids for now")
    bench.step(30)
    assert (bench.job("a").attempts, places(bench, "a"), bench.decisions("evict")) == (2, first, [])


@pytest.mark.parametrize(
    ("facts", "avoided"),
    [
        ({"blamed_nodes": ("n-1",), "pods": (PodReport(0, exit_code=1), PodReport(1, exit_code=1))}, ["n-1"]),
        ({"pods": (PodReport(0), PodReport(1, exit_code=1))}, ["n-1"]),
        ({"pods": (PodReport(0, exit_code=1), PodReport(1, exit_code=1))}, []),
        ({"blamed_nodes": ("not-its-own",)}, []),
    ],
)
def test_a_gang_avoids_only_the_node_where_its_failure_is_known_to_have_begun(facts, avoided):
    bench = fleet(3)
    bench.submit(job("gang", pods=2, retries=1))
    fail(bench, "gang", **facts)
    bench.step(1)
    assert [each.node for each in bench.job("gang").avoided_nodes] == avoided
    assert places(bench, "gang") == {("lab", "n-0"), ("lab", "n-2" if avoided else "n-1")}


@pytest.mark.parametrize("ends", [refuse, fail])
def test_an_elastic_gang_does_not_grow_onto_a_node_while_it_avoids_that(ends):
    bench, elastic = fleet(3), job("a", pods=3, retries=1)
    elastic["podSets"][0]["min"] = 1
    bench.submit(elastic)
    bad = bench.attempt("a").pods[0].node
    ends(bench, "a", **({"blamed_nodes": (bad,)} if ends is fail else {}))
    bench.step(1)
    bench.report("a", running=True)
    assert len(places(bench, "a") - {("lab", bad)}) == len(places(bench, "a")) == 2
    bench.step(bench.engine.next_wakeup() - bench.now)
    assert len(places(bench, "a")) == 3


def test_an_elastic_gang_that_had_to_return_to_a_node_grows_there():
    bench, elastic = (
        Bench([{"name": "lab", "nodes": [{"name": "n", "resources": {"cpu": 3}}]}]),
        job("a", pods=3, retries=1),
    )
    elastic["podSets"][0]["min"] = 1
    bench.submit(elastic)
    fail(bench, "a")
    bench.step(1)
    assert (bench.attempt("a").number, len(bench.attempt("a").pods)) == (2, 3)


def running_elastic(nodes, cpu):
    bench = Bench([{"name": "lab", "nodes": [{"name": "n", "count": nodes, "resources": {"cpu": cpu}}]}])
    bench.submit({"name": "j", "podSets": [{"count": 2, "min": 1, "requests": {"cpu": 1}}]})
    bench.report("j", running=True)
    return bench


def refuse_last_pod(bench, blamed=True):
    pod = bench.attempt("j").pods[-1]
    bench.report("j", running=True, displaced_pods=(pod.serial,), blamed_nodes=(pod.node,) * blamed)
    bench.let_go("j")
    return pod.node


def booked_nodes(bench):
    return [pod.node for pod in bench.attempt("j").pods if pod.state == "Booked"]


def test_a_refused_pod_above_the_minimum_is_planned_again_even_off_a_node_that_the_gang_uses():
    bench = running_elastic(2, cpu=2)
    first, second = booked_nodes(bench)
    assert refuse_last_pod(bench) == first == second
    assert len(set(booked_nodes(bench))) == 2 and bench.job("j").attempts == 1
    assert [each.reason for each in bench.decisions("shrink")] == ["Displaced"]

    refuse_last_pod(bench)
    bench.restart()
    bench.connect("lab")
    bench.report("j", running=True, displaced_pods=(0,))  # The gang cannot do without this one.
    assert booked_nodes(bench) == [first]
    bench.step(1800)
    assert len(booked_nodes(bench)) == 2


def test_a_node_that_is_not_blamed_for_a_displaced_pod_is_not_avoided():
    bench = running_elastic(1, cpu=2)
    assert booked_nodes(bench) == [refuse_last_pod(bench, blamed=False)] * 2
    assert bench.attempt("j").pods[-1].serial == 2


def test_a_gang_stops_growing_once_ten_nodes_have_refused_it():
    bench = running_elastic(20, cpu=1)
    assert len({refuse_last_pod(bench) for _ in range(10)}) == 10
    assert len(booked_nodes(bench)) == 1


def test_a_job_that_a_refusing_node_disrupted_avoids_it():
    bench = running_elastic(3, cpu=1)
    refusing = booked_nodes(bench)[-1]
    bench.report("j", gone=True, outcome=Outcome.FAILED, reason=Reason.DISRUPTED, blamed_nodes=(refusing,))
    assert bench.job("j").attempts == 2 and len(set(booked_nodes(bench)) - {refusing}) == 2
