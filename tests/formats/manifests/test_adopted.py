"""The job that is made of an object which a cluster has stored."""

import copy
import json

import pytest

from agent.kubernetes.adoption import holds, statuses
from agent.kubernetes.adoption.status_patches import status_patch
from dispatcher.formats.manifests.adopted import adopted_spec, origin_of
from dispatcher.formats.manifests.kinds import find_kind
from dispatcher.formats.manifests.plan import plan
from dispatcher.formats.parsing.raw import Field
from tests.support.manifests import EXAMPLES, prepared, spark_application

KINDS = {**EXAMPLES, ("sparkoperator.k8s.io", "SparkApplication"): spark_application()}
HELD_KINDS = sorted(KINDS.keys() & holds.HOLDS.keys() - {holds.POD})


def stored(kind, name="work"):
    body = json.loads(json.dumps(KINDS[kind]))
    labels = {"multicluster-dispatcher/queue": "default"}
    body["metadata"] = {"name": name, "namespace": "default", "uid": "u-1", "labels": labels}
    holds.hold_new(body)
    return body


def copy_of(body):
    spec = prepared(adopted_spec(origin_of("east", body), copy.deepcopy(body), "default"))
    [planned] = plan(spec).objects
    return planned.body


@pytest.mark.parametrize("kind", HELD_KINDS, ids="/".join)
def test_the_original_is_held_and_its_copy_is_neither_held_nor_adopted(kind):
    original = stored(kind)
    made = copy_of(original)
    assert holds.is_held(original) and holds.is_candidate(kind, original)
    assert not holds.is_held(made) and not holds.is_candidate(kind, made)
    assert made["metadata"]["name"].startswith("work-")


@pytest.mark.parametrize("state", ["Succeeded", "Failed", "Cancelled"])
@pytest.mark.parametrize("kind", [kind for kind in HELD_KINDS if kind[1] != "RayCluster"], ids="/".join)
def test_an_ending_is_written_as_the_kind_s_own_controller_would(kind, state):
    body = stored(kind)
    body["status"] = status_patch(body, statuses.Shown(state, state, "why"), "2030-01-01T00:00:00Z")
    assert find_kind(body["apiVersion"], body["kind"]).ending(body).succeeded == (state == "Succeeded")


def test_a_long_name_does_not_grow():
    assert len(copy_of(stored(holds.JOB, "n" * 63))["metadata"]["name"]) == 63


def test_host_names_in_commands_follow_the_copy_s_name():
    body = stored(("jobset.x-k8s.io", "JobSet"))
    path = "spec.replicatedJobs.*.template.spec.template.spec.containers.*"
    others = ["work", "/data/work-w-0", "work-1.log", "rework-w-0-0"]
    Field(body).each(path)[0].value["args"] = [
        "--master=work-w-0-0.work:29500",
        "tcp://work-w-1-0.work",
        *others,
    ]
    made = copy_of(body)
    name = made["metadata"]["name"]
    expected = [f"--master={name}-w-0-0.{name}:29500", f"tcp://{name}-w-1-0.{name}", *others]
    assert Field(made).each(path)[0].value["args"] == expected
