"""Planning for what a cluster's scheduler enforces: exclusive resources, volumes, and taints of devices."""

from dataclasses import replace

import pytest

from dispatcher.formats.jobs import job_from_mapping
from dispatcher.formats.manifests.needs import existing_namespace, existing_object
from dispatcher.model.jobs import Job
from dispatcher.model.nodes import Operator, Requirement
from dispatcher.model.specs import Backend
from dispatcher.model.states import JobState, Outcome, Reason
from dispatcher.model.volumes import volume_offer
from dispatcher.scheduling.cache.exclusive_names import MOST_NAMED
from tests.support.engine import Bench
from tests.support.manifests import apart_from, prepared, template, with_port
from tests.support.scenarios import GPU, cluster, job, nodes, pods

STARTING = (JobState.STARTING, None)


def of(name, pod, count=1, least=None, **fields):
    return job(name, {"count": count, "min": least or count, "template": pod}, **fields)


def placed(bench, name):
    return sorted(pod.node for pod in bench.attempt(name).pods)


def test_a_host_port_is_held_by_one_pod_of_a_node_whoever_owns_it():
    taken = nodes("taken", cpu=64, used={"host-port-8080": 1})
    bench = Bench([cluster("east", nodes("free", 2, cpu=64), taken)])
    bench.submit(
        of("first", with_port(8080), 2), of("second", with_port(8080)), of("other", with_port(81), 3)
    )
    assert len(set(placed(bench, "first")) - {"taken"}) == 2 and len(set(placed(bench, "other"))) == 3
    assert bench.state("second") == (JobState.PENDING, Reason.NO_ROOM)
    assert "host-port-8080" in bench.engine.why("second")[1]

    bench.restart()
    bench.connect("east")
    assert bench.state("second") == (JobState.PENDING, Reason.NO_ROOM)
    bench.engine.cancel("first", "ada", bench.now)
    bench.step()
    bench.let_go("first")
    assert bench.state("second") == STARTING


def test_a_host_port_is_preempted_for_by_priority_and_is_in_no_share():
    bench = Bench([cluster("east", nodes(cpu=64))], [{"name": "a"}, {"name": "b"}])
    bench.submit(of("holder", with_port(80), queue="a"), job("plain", pods(cpu=1)))
    bench.submit(of("rival", with_port(80), queue="b"), after=1)
    assert bench.state("holder") == STARTING and bench.job("rival").state is JobState.PENDING
    queue = bench.queue("a")
    assert {*queue.allocated, *queue.deserved, *bench.cluster("east").capacity} == {"cpu", "pods"}

    bench.submit(of("urgent", with_port(80), queue="a", priority=5), after=1)
    assert (bench.job("holder").state, bench.state("plain")) == (JobState.STOPPING, STARTING)


def test_anti_affinity_spreads_a_gang_as_it_grows_and_leaves_room_for_others():
    bench = Bench([cluster("east", nodes(count=3, cpu=64))])
    bench.submit(of("elastic", apart_from(app="a"), 5, least=2), of("unrelated", apart_from(app="b"), 3))
    bench.submit(of("like", apart_from(app="a")), of("too-many", apart_from(app="c"), 4), after=1)
    assert len(set(placed(bench, "elastic"))) == len(placed(bench, "elastic")) == 3
    assert len(set(placed(bench, "unrelated"))) == 3
    assert bench.job("like").state is JobState.PENDING
    reason, message = bench.engine.why("too-many")
    assert reason is Reason.NEVER_FITS and "could hold 3 of 4" in message and "one-per-node:app:c" in message


def test_any_number_of_ports_takes_few_rows_and_each_is_still_exclusive():
    bench = Bench([cluster("east", nodes(count=40, cpu=200, pods=200))])
    bench.submit(*(of(f"{port}-{twin}", with_port(port)) for port in range(1000, 1100) for twin in "ab"))
    assert len(bench.engine.nodes("east").resources) <= 2 + 2 * MOST_NAMED
    assert all(placed(bench, f"{port}-a") != placed(bench, f"{port}-b") for port in range(1000, 1100))


def test_a_port_that_shares_a_resource_is_still_exclusive_after_a_restart():
    bench = Bench([cluster("east", nodes(cpu=200, pods=200))])
    earlier = [f"port-{port}" for port in range(1, 1 + MOST_NAMED)]
    bench.submit(*(of(name, with_port(port)) for port, name in enumerate(earlier, 1)))
    bench.submit(of("first", with_port(8080)))
    for name in earlier:
        bench.report(name, gone=True, outcome=Outcome.SUCCEEDED)
    bench.restart()
    bench.connect("east")
    bench.submit(of("second", with_port(8080)))
    assert (bench.state("first"), bench.state("second")) == (STARTING, (JobState.PENDING, Reason.NO_ROOM))


def test_the_pods_of_a_local_cluster_may_declare_the_same_port():
    bench = Bench([cluster("lab", nodes(cpu=8))])
    bench.engine.connect("lab", bench.nodes["lab"], 0, Backend.LOCAL)
    pod = with_port(29500)
    pod["spec"]["containers"][0]["command"] = ["train"]
    bench.submit(of("gang", pod, 4))
    assert bench.state("gang") == STARTING


@pytest.mark.parametrize("flavors", [[], [{"name": "any"}]])
def test_only_the_pods_that_mount_a_claim_follow_its_volume(flavors):
    zones = [nodes(zone, cpu=2, labels={"zone": zone}) for zone in "ab"]
    bench, claim = (
        Bench([cluster("east", *zones)], flavors=flavors),
        existing_object("PersistentVolumeClaim", "default", "data"),
    )

    def volume_is_in(zone):
        place = volume_offer(claim, ((Requirement("zone", Operator.IN, (zone,)),),))
        bench.engine.set_offers("east", frozenset({existing_namespace("default"), claim, place}), bench.now)
        bench.step()

    mounts = template(2, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    sets = {"name": "helper", "template": template(2)}, {"name": "reader", "template": mounts}
    terms = prepared(job_from_mapping(job("train", *sets))).terms()
    volume_is_in("nowhere")
    bench.engine.submit([Job("train", 0, "train", "ada", "default", 0, terms, 0, 0)], 0)
    bench.step()
    assert "volume claims (data) of set reader" in bench.engine.why("train")[1]
    volume_is_in("b")
    zone_of = {node.name: node.labels["zone"] for node in bench.nodes["east"]}
    assert {pod.set: zone_of[pod.node] for pod in bench.attempt("train").pods} == {
        "helper": "a",
        "reader": "b",
    }


@pytest.mark.parametrize("flavors", [[], [{"name": "any"}]])
def test_a_devices_taint_admits_the_pods_that_request_it_only_where_the_cluster_does(flavors):
    taint = {"key": GPU, "value": "present", "unlessRequested": True}
    bench = Bench([cluster("gke", nodes(cpu=8, gpu=8, taints=[taint]))], flavors=flavors)
    tolerant = pods(cpu=1, tolerations=[{"key": GPU, "value": "present"}])
    bench.submit(job("gpu", pods(gpu=1)), job("cpu", pods(cpu=1)), job("tolerant", tolerant))
    assert bench.state("gpu") == bench.state("tolerant") == STARTING
    assert bench.state("cpu") == (JobState.PENDING, Reason.NEVER_FITS)

    [node] = bench.nodes["gke"]
    bench.nodes["gke"] = [replace(node, taints=(replace(node.taints[0], unless_requested=False),))]
    bench.connect("gke")
    bench.submit(job("later", pods(gpu=1)))
    assert bench.state("later") == (JobState.PENDING, Reason.NEVER_FITS)
