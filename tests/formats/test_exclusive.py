"""Host ports and anti-affinity, read as requests."""

import pytest

from dispatcher.model.exclusive import is_exclusive
from tests.support.manifests import apart_from, batch_job, manifest, prepared, read, spec_of, template

FEATURE = "agent feature host-ports-and-anti-affinity"


def exclusive(document):
    return {pods.name: set(filter(is_exclusive, pods.requests)) for pods in spec_of(document).pod_sets}


def with_ports(*ports, **spec):
    pod = template(**spec)
    pod["spec"]["containers"][0]["ports"] = list(ports)
    return pod


def changed(pod, **fields):
    [term] = pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    term.update(fields)
    return pod


SETUP = {"name": "setup", "image": "x", "ports": [{"containerPort": 1, "hostPort": 1}]}


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (with_ports({"containerPort": 80}), set()),
        (with_ports({"containerPort": 80, "hostPort": 8080}), {"host-port-8080"}),
        (with_ports({"containerPort": 53, "protocol": "UDP"}, hostNetwork=True), {"host-port-53-udp"}),
        (template(initContainers=[SETUP]), set()),
        (template(initContainers=[SETUP | {"restartPolicy": "Always"}]), {"host-port-1"}),
        (apart_from(app="train"), {"one-per-node:app:train"}),
        (apart_from(**{"example.com/app": "a"}), {"one-per-node:example.com.app:a"}),
        (apart_from(**{"job-name": "work"}) | {"metadata": {}}, {"one-per-node:job-name:work"}),
    ],
)
def test_manifests_and_job_files_request_them_and_need_an_agent_that_knows_them(pod, expected):
    for document in (batch_job(pod), {"name": "work", "podSets": [{"template": pod}]}):
        assert exclusive(document) == {"main": expected} and not read(document).warnings
        stored = prepared(spec_of(document), privileged=True)
        assert set(filter(is_exclusive, stored.pod_sets[0].requests)) == expected
        assert (FEATURE in stored.needs) == bool(expected)


@pytest.mark.parametrize(
    "pod",
    [
        changed(apart_from(app="a"), topologyKey="zone"),
        changed(apart_from(app="a"), labelSelector={"matchLabels": {"app": "database"}}),
        changed(apart_from(app="a"), mismatchLabelKeys=["team"]),
    ],
)
def test_other_anti_affinity_is_left_to_the_scheduler_with_a_warning(pod):
    assert exclusive(batch_job(pod)) == {"main": set()}
    [warning] = read(batch_job(pod)).warnings
    assert "podAntiAffinity" in str(warning) and "planned again" in str(warning)


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("job-name", "work", {"master", "worker"}),
        ("replica-type", "worker", {"worker"}),
        ("replica-type", "master", set()),
    ],
)
def test_a_selector_of_an_operators_labels_applies_to_the_roles_that_get_them(key, value, expected):
    worker = apart_from(**{f"training.kubeflow.org/{key}": value}) | {"metadata": {}}
    roles = {"Master": {"template": template()}, "Worker": {"replicas": 3, "template": worker}}
    found = exclusive(manifest("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": roles}))
    assert {name for name, requests in found.items() if requests} == expected
