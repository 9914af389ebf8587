"""What each kind's own status says as its job waits, runs and ends."""

import copy

import pytest

from agent.kubernetes.adoption import holds
from agent.kubernetes.adoption.status_patches import status_patch
from agent.kubernetes.adoption.statuses import Shown, has_ended
from agent.kubernetes.attempts.copy_counts import copy_counts
from dispatcher.formats.manifests.adopted import origin_of
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.adoption import RoleCounts
from tests.support.manifests import manifest

NOW = "2030-01-01T00:00:00Z"
JOB_SET, PYTORCH = "jobset.x-k8s.io/v1alpha2/JobSet", "kubeflow.org/v1/PyTorchJob"
TRAIN_JOB = "trainer.kubeflow.org/v1alpha1/TrainJob"


def held(kind, **spec):
    obj = manifest(*kind.rsplit("/", 1), {"template": {}, **spec})
    holds.hold_new(obj)
    return obj


def show(obj, state, *counts):
    shown = Shown(state, state, "", "j-1", counts)
    obj["status"] = obj.get("status", {}) | copy.deepcopy(status_patch(obj, shown, NOW) or {})
    assert status_patch(obj, shown, "2030-01-01T00:00:09Z") is None
    return obj["status"]


def true_conditions(status):
    return " ".join(each["type"] for each in status["conditions"] if each["status"] == "True")


@pytest.mark.parametrize(
    ("kind", "path", "expected"),
    [
        ("batch/v1/Job", "", ["Suspended", "", "", "Suspended", "FailureTarget Failed"]),
        (JOB_SET, "", ["Suspended", "", "", "Suspended", "Failed"]),
        (TRAIN_JOB, "", ["Suspended", "", "", "Suspended", "Failed"]),
        (PYTORCH, "", ["Suspended", "Suspended", "Running", "Suspended", "Failed"]),
        (
            "ray.io/v1/RayJob",
            "jobDeploymentStatus",
            ["Suspended", "Initializing", "Running", "Suspended", "Failed"],
        ),
        ("ray.io/v1/RayCluster", "state", ["suspended", "suspended", "ready", "suspended", "failed"]),
        (
            "workload.codeflare.dev/v1beta2/AppWrapper",
            "phase",
            ["Suspended", "Resuming", "Running", "Suspended", "Failed"],
        ),
    ],
)
def test_a_workload_follows_its_job_through_an_eviction(kind, path, expected):
    obj = held(kind)
    statuses = (show(obj, state) for state in ("Pending", "Starting", "Running", "Pending", "Cancelled"))
    assert [status[path] if path else true_conditions(status) for status in statuses] == expected


def test_kubeflow_s_last_condition_is_its_state():
    obj = held(PYTORCH)
    statuses = (show(obj, state) for state in ("Pending", "Running", "Pending", "Running", "Succeeded"))
    last = [status["conditions"][-1]["type"] for status in statuses]
    assert last == ["Suspended", "Running", "Suspended", "Running", "Succeeded"]


def test_a_job_s_completions_never_fall():
    obj = held("batch/v1/Job", completions=9)

    def numbers(state, *counts):
        return [show(obj, state, *counts)[key] for key in ("active", "succeeded", "failed")]

    before = RoleCounts(active=2, succeeded=4, failed=1)
    assert numbers("Running", before) == numbers("Running") == [2, 4, 1]
    assert numbers("Pending", before) == [0, 4, 1]
    assert numbers("Running", RoleCounts(active=3, succeeded=1)) == [3, 4, 1]
    assert numbers("Succeeded") == [0, 9, 1]


@pytest.mark.parametrize(("kind", "key"), [(JOB_SET, "replicatedJobsStatus"), (TRAIN_JOB, "jobsStatus")])
def test_the_counts_of_child_jobs_are_carried_over(kind, key):
    obj = held(kind)
    listed = [{"name": "w", "active": 2, "ready": 1, "succeeded": 3, "failed": 4, "suspended": 0}]
    states = [None, {}, {"kind": "Service", "status": {}}, {"kind": obj["kind"], "status": {key: listed}}]
    assert show(obj, "Running", *copy_counts(origin_of("east", obj), states))[key] == listed
    assert show(obj, "Succeeded")[key] == [listed[0] | {"active": 0, "ready": 0}]


@pytest.mark.parametrize(
    "status", [None, "fine", {"replicaStatuses": []}, {"replicaStatuses": {"W": {"active": -1}}}]
)
def test_a_status_of_another_shape_has_no_counts(status):
    assert copy_counts(origin_of("east", held(PYTORCH)), [{"kind": "PyTorchJob", "status": status}]) == ()


@pytest.mark.parametrize(
    ("kind", "spec"),
    [(JOB_SET, {"ttlSecondsAfterFinished": 0}), (PYTORCH, {"runPolicy": {"ttlSecondsAfterFinished": 60}})],
)
def test_a_workload_that_its_operator_must_delete_stays_with_it(kind, spec):
    obj = held(kind, **spec)
    assert holds.is_held(obj) and not Field(obj).at("spec.managedBy") and not holds.is_delegated(obj)
    assert show(obj, "Running") == {}
    show(obj, "Succeeded")
    assert has_ended(obj)
