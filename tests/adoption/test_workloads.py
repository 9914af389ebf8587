"""A workload is held where it was created, and shows how its copy does."""

import json
import signal

import pytest

from dispatcher.formats.manifests.kinds import find_kind
from tests.adoption.conftest import KUEUES, labelled
from tests.support.control_plane import eventually
from tests.support.control_plane.api import ApiError
from tests.support.kubernetes_fleet import work
from tests.support.manifests import EXAMPLES, manifest, template

STATUS = ("--subresource=status", "--type=merge", "--patch")


def conditions(job):
    return {each["type"]: each["reason"] for each in job["status"]["conditions"] if each["status"] == "True"}


def jobs_named(fleet, name):
    return [job for job in fleet.client.jobs(include_finished=True) if job.name == name]


def test_a_job_runs_on_another_cluster_and_kubectl_follows_it(fleet, east, west):
    body = labelled(work("train", pods=2), "local", KUEUES)
    body["spec"]["completionMode"] = "Indexed"
    east.kubectl("apply", "-f", "-", input=body)
    east.made.append(original := east.read(body))
    job = fleet.client.get(east.shows(body, "Pending"))
    assert (job.name, job.queue, job.user) == ("train", "vision", fleet.namespace)
    assert job.spec.origin.uid == original["metadata"]["uid"]
    eventually(lambda: job.message in east.kubectl("describe", "job/train").partition("Events:")[2])
    assert "Suspended" in east.kubectl("get", "job/train")

    west.add_nodes("node")
    east.shows(body, "Running")
    east.kubectl("wait", "--for=jsonpath={.status.ready}=2", "job/train", "--timeout=60s")
    assert (len(west.pods()), east.pods()) == (2, [])
    west.kubelet.tell(west.pods()[0], exit_code=0)
    eventually(lambda: " 1/2 " in east.kubectl("get", "job/train"), "the first completion")
    assert east.read(body)["status"]["active"] == 1
    west.finish()
    east.kubectl("wait", "--for=condition=complete", "job/train", "--timeout=60s")
    status = east.read(body)["status"]
    assert (status["succeeded"], status["completedIndexes"], status.get("active", 0)) == (2, "0-1", 0)
    assert len(jobs_named(fleet, "train")) == 1 and west.objects() == set()


def test_a_copy_runs_beside_its_original_and_its_failure_shows_there(fleet, east):
    east.add_nodes("node")
    body = east.create(labelled(work("beside")))
    east.shows(body, "Running")
    [pod] = east.pods()
    east.kubelet.tell(pod, exit_code=3)
    east.shows(body, "Failed")
    assert conditions(east.read(body)) == {"FailureTarget": "PodFailed", "Failed": "PodFailed"}
    assert "exited with code 3" in east.noted(body, "message")
    assert [
        job.name for job in fleet.client.jobs(include_finished=True) if job.name.startswith("beside")
    ] == ["beside"]


def test_deleting_cancels_and_cancelling_shows(fleet, east):
    east.add_nodes("node")
    deleted, cancelled = (east.create(labelled(work(name))) for name in ("deleted", "cancelled"))
    ids = [east.shows(body, "Running") for body in (deleted, cancelled)]
    east.api.delete(deleted)
    fleet.client.cancel(ids[1])
    assert fleet.wait_until(ids[0], "Cancelled").message == f"Job {fleet.namespace}/deleted was deleted"
    east.shows(cancelled, "Cancelled")
    assert conditions(east.read(cancelled))["Failed"] == "Cancelled" and east.pods() == []


def test_restarts_lose_no_deletion_or_ending_and_double_no_job(fleet, east):
    bodies = [east.create(labelled(work(f"many-{n}"))) for n in range(12)]
    ids = [east.shows(body, "Pending") for body in bodies[:3]]
    with east.agent_down():
        east.api.delete(bodies[0])
        fleet.client.cancel(ids[1])
        east.api.delete(bodies[2])
        eventually(lambda: not east.read(bodies[2]))
        again = labelled(work("many-2"))
        with pytest.raises(ApiError, match="takes only workloads that are held"):
            east.create(again)
        east.create(labelled(work("for-kueue"), "kueues", KUEUES))
        again["spec"]["suspend"] = True
        east.create(again)
        # These look as if the agent had died between submitting them and noting that.
        for body in bodies[3:6]:
            east.api.patch(body, {"metadata": {"annotations": None}})
        fleet.dispatcher.stop(signal.SIGKILL)
    eventually(lambda: "not connected" in east.agent.log, "the agent")
    late = east.create(labelled(work("many-12")))
    fleet.serve()

    for job in (ids[0], ids[2]):
        fleet.wait_until(job, "Cancelled")
    east.shows(bodies[1], "Cancelled")
    live = [east.shows(body, "Pending") for body in (again, *bodies[3:], late)]
    assert sorted(live) == sorted(job.id for job in fleet.client.jobs())
    assert sum(job.name.startswith("many-") for job in fleet.client.jobs(include_finished=True)) == 14
    fleet.wait_until_connected("east", "west")


@pytest.mark.parametrize("queue", ["kueues", "foreign", "unknown"])
def test_other_queues_workloads_are_left_alone(fleet, east, queue):
    other = east.create(labelled(work(f"for-{queue}"), queue, KUEUES))
    east.shows(east.create(labelled(work(f"after-{queue}"))), "Pending")
    eventually(lambda: east.pods(f"for-{queue}"), "its own controller to run it")
    now = east.read(other)
    assert now["metadata"]["generation"] == 1 and not now["spec"]["suspend"]
    assert east.noted(other) is None and jobs_named(fleet, f"for-{queue}") == []


def test_a_refused_job_stays_held_until_its_queue_allows_it(fleet, east):
    fleet.apply_queues({"name": "strict", "adopt": True, "maxPriority": 1})
    body = labelled(work("urgent", options={"priority": 5}), "strict")
    body["spec"]["suspend"] = True
    east.shows(east.create(body), "Refused")
    assert "allows at most 1" in east.noted(body, "message")
    fleet.apply_queues({"name": "strict", "adopt": True})
    assert fleet.client.get(east.shows(body, "Pending")).priority == 5


def test_without_the_webhook_a_new_job_is_suspended_and_completes(fleet, east, west):
    body = west.create(labelled(work("unheld")))
    west.shows(body, "Pending")
    assert west.read(body)["spec"]["suspend"]
    # A Job stops counting a pod once that has ended, which is before its kubelet removes it.
    assert {each["status"]["phase"] for each in west.pods()} <= {"Failed"}
    eventually(lambda: not west.pods(), "its first pod to go")
    west.api.patch(body, {"spec": {"suspend": False}})
    eventually(lambda: west.read(body)["spec"]["suspend"] and not west.pods(), "it to be suspended again")
    east.add_nodes("node")
    west.shows(body, "Running")
    east.finish()
    west.kubectl("wait", "--for=condition=complete", "job/unheld", "--timeout=60s")
    assert west.read(body)["status"]["succeeded"] == 1


def test_a_job_that_the_dispatcher_does_not_know_is_not_submitted_again(fleet, west):
    body = work("forgotten")
    body["spec"]["suspend"] = True
    metadata = west.create(body)["metadata"]
    notes = {"job": "j-pruned", "state": "Running", "uid": metadata["uid"]}
    marks = {"annotations": {f"status.multicluster-dispatcher/{key}": value for key, value in notes.items()}}
    west.api.patch(west.read(body), {"metadata": labelled(body)["metadata"] | marks})
    west.shows(body, "Failed")
    assert conditions(west.read(body))["Failed"] == "Lost" and jobs_named(fleet, "forgotten") == []


def test_a_job_that_kueue_has_let_run_is_not_stopped(fleet, west):
    body = labelled(work("admitted"), "moved", KUEUES)
    body["spec"]["suspend"] = True
    body = west.api.patch(west.create(body), {"spec": {"suspend": False}})
    waiting = labelled(work("backlog"), "moved", KUEUES)
    waiting["spec"]["suspend"] = True
    west.create(waiting)
    fleet.apply_queues({"name": "moved", "adopt": True})
    west.shows(waiting, "Pending")
    assert not west.read(body)["spec"]["suspend"] and jobs_named(fleet, "admitted") == []


@pytest.mark.parametrize(
    "kind",
    [
        ("jobset.x-k8s.io", "JobSet"),
        ("kubeflow.org", "PyTorchJob"),
        ("ray.io", "RayJob"),
        ("batch.volcano.sh", "Job"),
    ],
    ids=lambda kind: kind[0],
)
def test_an_operator_s_workload_is_held_and_shows_its_ending(fleet, east, kind):
    body = labelled(EXAMPLES[kind])
    body["spec"] = {key: value for key, value in body["spec"].items() if key not in ("suspend", "runPolicy")}
    job = east.shows(east.create(body), "Pending")
    if kind[1] in ("PyTorchJob", "RayJob"):
        with pytest.raises(ApiError, match="must stay held"):
            east.api.patch(east.read(body), {"spec": {"suspend": False, "runPolicy": {"suspend": False}}})
    fleet.client.cancel(job)
    east.shows(body, "Cancelled")
    ending = find_kind(body["apiVersion"], body["kind"]).ending(east.read(body))
    assert not ending.succeeded and "cancelled by admin" in ending.message


def test_an_operator_s_workload_shows_the_progress_of_its_copy(fleet, east, west):
    roles = {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": template()}}}
    body = east.create(labelled(manifest("kubeflow.org/v1", "PyTorchJob", roles, name="tune")))
    assert body["spec"]["runPolicy"] == {"suspend": True, "managedBy": "kueue.x-k8s.io/multikueue"}
    east.kubectl("wait", "--for=condition=Suspended", "pytorchjob/tune", "--timeout=60s")
    west.add_nodes("node")
    [copy] = eventually(lambda: west.api.list("kubeflow.org/v1/PyTorchJob", fleet.namespace), "the copy")
    assert not copy["spec"].get("runPolicy")
    worker = copy["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]
    for name in ("tune-0", "tune-1"):  # This is the operator's work.
        metadata = worker["metadata"] | {"name": name}
        west.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": worker["spec"]})
    east.kubectl("wait", "--for=condition=Running", "pytorchjob/tune", "--timeout=60s")

    def count(**counts):
        status = {"status": {"replicaStatuses": {"Worker": counts}}}
        west.kubectl("patch", "pytorchjob", copy["metadata"]["name"], *STATUS, json.dumps(status))
        eventually(lambda: east.read(body)["status"]["replicaStatuses"] == {"Worker": counts}, "the counts")

    count(active=2, succeeded=0, failed=0)
    count(active=1, succeeded=1, failed=0)
    fleet.client.cancel(east.noted(body, "job"))
    east.shows(body, "Cancelled")
    assert conditions(east.read(body)) == {"Failed": "Cancelled"}
    assert east.read(body)["status"]["replicaStatuses"] == {
        "Worker": {"active": 0, "succeeded": 1, "failed": 0}
    }
