import math
from dataclasses import replace

import pytest

from dispatcher.model import limits
from dispatcher.model.checks import check_name
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import ClusterSpec, Fleet, QueueSpec
from dispatcher.model.fleet_checks import check_fleet, check_node
from dispatcher.model.job_checks import check_job
from dispatcher.model.nodes import Node, NodeFilter, Taint, Toleration
from dispatcher.model.resources import MAX_AMOUNT, Resources
from dispatcher.model.specs import JobSpec, PodSet

JOB = JobSpec("Träin_v1.2", (PodSet("worker", count=4),))


def refused_field(check, *arguments):
    with pytest.raises(Invalid) as caught:
        check(*arguments)
    str(caught.value).encode()  # it must be fit to send
    return caught.value.field


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"name": ""}, "name"),
        ({"name": "a/b"}, "name"),
        ({"name": "a\x1b[2J"}, "name"),
        ({"name": "a\ud800"}, "name"),
        ({"name": "a" * 254}, "name"),
        ({"queue": ""}, "queue"),
        ({"priority": 2**31}, "priority"),
        ({"pod_sets": ()}, "podSets"),
        ({"pod_sets": (PodSet("a"), PodSet("A"))}, "podSets[1].name"),
        ({"pod_sets": (PodSet("a", limits.MAX_PODS_IN_JOB), PodSet("b"))}, "podSets"),
        ({"min_available": 5}, "minAvailable"),
        ({"min_available": 0}, "minAvailable"),
        ({"clusters": ("east", "../west")}, "clusters[1]"),
        ({"time_limit": 0}, "timeLimit"),
        ({"grace": math.nan}, "grace"),
        ({"requeue_after_lost": math.inf}, "requeueAfterLost"),
        ({"retries": -1}, "retries"),
        ({"copies": 0}, "copies"),
        ({"copies": limits.MAX_JOBS_IN_CALL + 1}, "copies"),
        ({"namespace": "Team"}, "namespace"),
        ({"labels": {"a=b": "c"}}, "labels"),
        ({"labels": {"a": "b\0"}}, "labels.a"),
        ({"working_directory": "/a\0"}, "workingDirectory"),
    ],
)
def test_a_bad_job_is_refused_by_field(change, field):
    check_job(JOB)
    assert refused_field(check_job, replace(JOB, **change)) == field


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"name": ".."}, "name"),
        ({"count": 0}, "count"),
        ({"min": 2}, "min"),
        ({"requests": Resources({"cpu": -1})}, "requests.cpu"),
        ({"requests": Resources({"memory": MAX_AMOUNT + 1})}, "requests.memory"),
        ({"requests": Resources({"pods": 2})}, "requests.pods"),
        ({"command": ("echo", "\0")}, "command[1]"),
        ({"command": ("x" * 2**17,)}, "command[0]"),
        ({"env": {"A=B": ""}}, "env"),
        ({"env": {"A": "\udc80"}}, "env.A"),
        ({"filter": NodeFilter(selector=(("", "x"),))}, "nodeSelector"),
        ({"filter": NodeFilter(tolerations=(Toleration("a b"),))}, "tolerations[0].key"),
    ],
)
def test_a_bad_pod_set_is_refused_by_field(change, field):
    job = replace(JOB, pod_sets=(replace(PodSet("p"), **change),))
    assert refused_field(check_job, job) == f"podSets[0].{field}"


def test_a_jobs_text_is_limited_as_a_whole():
    with pytest.raises(Invalid, match="over the limit"):
        check_job(replace(JOB, pod_sets=(PodSet("p", command=("x" * 100_000,) * 21),)))


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a\\b", "-a", "a b", "a\n", "é" * 32])
def test_a_name_that_may_become_a_file_is_strict(name):
    check_name("cluster", "Zürich-1.a")
    assert refused_field(check_name, "cluster", name) == "cluster"


@pytest.mark.parametrize(
    ("fleet", "field"),
    [
        (Fleet(clusters=(ClusterSpec("a"), ClusterSpec("a"))), "clusters[1].name"),
        (Fleet(clusters=(ClusterSpec("a", cost=math.nan),)), "clusters[0].cost"),
        (Fleet(clusters=(ClusterSpec("a", start_timeout=0),)), "clusters[0].startTimeout"),
        (Fleet(queues=(QueueSpec("a"), QueueSpec("a"))), "queues[1].name"),
        (Fleet(queues=(QueueSpec("a", weight=0),)), "queues[0].weight"),
        (Fleet(queues=(QueueSpec("a", weight=math.inf),)), "queues[0].weight"),
        (Fleet(queues=(QueueSpec("a", capability={"cpu": -1}),)), "queues[0].capability.cpu"),
        (Fleet(queues=(QueueSpec("a", namespaces=()),)), "queues[0].namespaces"),
        (Fleet(priority_classes={"high": 2**31}), "priorityClasses.high"),
        (Fleet(usage_half_life=0), "usageHalfLife"),
    ],
)
def test_a_bad_fleet_is_refused_by_field(fleet, field):
    assert refused_field(check_fleet, fleet) == field


def test_a_bad_node_is_refused_by_field():
    assert refused_field(check_node, Node("n", Resources({"cpu": -1}))) == "resources.cpu"
    assert refused_field(check_node, Node("n", Resources(), taints=(Taint(""),))) == "taints[0].key"
