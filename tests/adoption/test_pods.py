"""A plain pod is gated, and runs where it was made."""

import pytest

from tests.adoption.conftest import labelled
from tests.support.control_plane import eventually
from tests.support.control_plane.api import ApiError
from tests.support.kubernetes_fleet import work
from tests.support.manifests import deployment, manifest, template

GPU = {"nvidia.com/gpu": 1}


def pod(name, limits=None, **spec):
    body = manifest("v1", "Pod", template(restartPolicy="Never", **spec)["spec"], name=name)
    body["spec"]["containers"][0]["resources"]["limits"] = limits or {}
    return body


@pytest.mark.parametrize(("code", "phase"), [(0, "Succeeded"), (2, "Failed")])
def test_a_pod_runs_in_place_and_is_kept_when_it_ends(fleet, east, west, code, phase):
    west.add_nodes("roomy", **GPU)
    body = east.create(labelled(pod("step", GPU)))
    job = east.shows(body, "Pending")
    assert east.read(body)["spec"]["schedulingGates"]
    east.add_nodes("node", **GPU)
    east.shows(body, "Running")
    assert east.read(body)["spec"]["nodeName"] == "node" and east.status().available["nvidia.com/gpu"] == 0
    east.kubelet.tell(body, exit_code=code)
    east.shows(body, phase)
    [kept] = east.pods()
    assert (kept["metadata"]["uid"], kept["status"]["phase"]) == (body["metadata"]["uid"], phase)
    assert "deletionTimestamp" not in kept["metadata"] and west.pods() == []
    assert fleet.client.get(job).attempts[0].pods[0].exit_code == code


def test_deleting_a_pod_cancels_its_job_and_cancelling_ends_the_pod(fleet, east):
    east.add_nodes("node", cpu=2)
    bodies = [east.create(labelled(pod(f"step-{n}"))) for n in range(4)]
    jobs = [east.shows(body, "Running" if n < 2 else "Pending") for n, body in enumerate(bodies)]
    east.api.delete(bodies[2])
    fleet.client.cancel(jobs[3])
    east.shows(bodies[3], "Cancelled")
    assert east.read(bodies[3])["status"]["phase"] == "Failed"
    east.api.delete(bodies[0])
    fleet.client.cancel(jobs[1])
    for job in jobs:
        fleet.wait_until(job, "Cancelled")
    eventually(lambda: east.read(bodies[1]) is None, "the running pod to be deleted")


def test_pods_outlast_the_agent(fleet, east):
    east.add_nodes("node")
    bodies = [east.create(labelled(pod(f"step-{n}"))) for n in range(3)]
    jobs = [east.shows(body, "Running") for body in bodies]
    with east.agent_down():
        east.api.delete(bodies[0], grace=0)
        east.kubelet.tell(bodies[1], exit_code=0)
    fleet.wait_until(jobs[0], "Cancelled")
    east.shows(bodies[1], "Succeeded")
    assert len(fleet.wait_until(jobs[2], "Running").attempts) == 1


def test_a_preempted_pod_is_deleted_and_its_job_ends(fleet, east):
    east.add_nodes("node", cpu=1)
    job = east.shows(east.create(labelled(pod("victim"))), "Running")
    east.shows(east.create(labelled(work("urgent", options={"priority": 9}))), "Running")
    fleet.wait_until(job, "Cancelled")
    assert fleet.outcomes(job) == ["preempted"]


def test_a_deployment_s_pods_are_queued_one_by_one(fleet, east):
    east.add_nodes("node", cpu=1)
    body = labelled(deployment("server"))
    body["spec"]["replicas"] = 2
    made = east.create(body)
    eventually(lambda: sorted(job.state for job in fleet.client.jobs()) == ["Pending", "Running"])
    assert {job.name for job in fleet.client.jobs()} == {each["metadata"]["name"] for each in east.pods()}
    # A ReplicaSet that outlasted this test would replace its pods, and leave their jobs to the next one.
    east.api.delete(made)
    eventually(lambda: not east.pods() and not fleet.client.jobs(), "the pods and their jobs to go")


def test_without_the_webhook_only_a_pod_with_the_gate_is_queued(fleet, west):
    gated = pod("gated", schedulingGates=[{"name": "multicluster-dispatcher/placement"}])
    west.shows(west.create(labelled(pod("free"))), "NotQueued")
    west.shows(west.create(labelled(gated)), "Pending")
    assert [job.name for job in fleet.client.jobs()] == ["gated"]


def test_the_policy_lets_gpus_be_used_only_through_a_queue(fleet, east):
    claim = {"name": "gpu", "resourceClaimTemplateName": "gpu"}
    for body in (
        pod("direct", GPU),
        labelled(pod("direct", GPU), "kueues"),
        pod("dra", resourceClaims=[claim]),
    ):
        with pytest.raises(ApiError, match="must go through a queue"):
            east.create(body)
    east.create(pod("no-gpu", {"nvidia.com/gpu": 0}))
    gated = east.create(pod("gated", GPU, schedulingGates=[{"name": "multicluster-dispatcher/placement"}]))
    with pytest.raises(ApiError, match="must go through a queue"):
        east.api.patch(gated, {"spec": {"schedulingGates": []}})

    east.add_nodes("node", **GPU)
    submitted = work("submitted")
    submitted["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = GPU
    fleet.wait_until(fleet.submit(submitted), "Running")
