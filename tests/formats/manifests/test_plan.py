import json

import pytest

from dispatcher.formats.manifests.endings import Ending
from dispatcher.formats.manifests.plan import plan
from tests.support.manifests import (
    EXAMPLES,
    batch_job,
    manifest,
    prepared,
    ray_job,
    ray_spec,
    spec_of,
    template,
    volcano_job,
    wrapper_v1,
    wrapper_v2,
)

RUNNING = {"status": {}}


def plan_for(*documents, **queue):
    return plan(prepared(spec_of(*documents), {"high": 1}, **queue))


def condition(name, status="True", **more):
    return {"conditions": [{"type": name, "status": status, **more}]}


@pytest.mark.parametrize("key", EXAMPLES)
def test_every_set_has_a_template_inside_an_object_that_nothing_holds_or_deletes(key):
    spec = prepared(spec_of(EXAMPLES[key]))
    (planned,) = plan(spec).objects
    assert list(planned.templates) == [pods.name for pods in spec.pod_sets]
    for pod in planned.templates.values():
        pod["metadata"]["labels"] = {"steered": "yes"}
    text = json.dumps(planned.body)
    assert text.count("steered") == text.count('"containers"')
    assert not any(word in text for word in ("suspend", "ttlSeconds", "shutdownAfter"))


def test_objects_are_unwrapped_and_cleaned():
    marks = {"labels": {"kueue.x-k8s.io/queue-name": "default", "app": "x"}}
    gates = [{"name": "kueue.x-k8s.io/admission"}]
    pod = template(metadata=marks, priorityClassName="high", schedulerName="other", schedulingGates=gates)
    job = batch_job(pod, {"name": None, "generateName": "j-", "uid": "1", "finalizers": ["f"], **marks})
    wrapper = wrapper_v2(job | {"status": {"active": 1}}, manifest("v1", "Service"))
    service, created = (each.body for each in plan_for(wrapper, namespaces=("lab",)).objects)
    assert service == manifest("v1", "Service", namespace="lab")
    assert created["metadata"] == {"generateName": "j-", "namespace": "lab", "labels": {"app": "x"}}
    assert created["spec"] == {"template": template("1", {"labels": {"app": "x"}}, schedulingGates=[])}
    assert "status" not in created


def test_a_volcano_job_keeps_its_scheduler_but_not_its_queue():
    job = volcano_job([{"replicas": 1, "template": template(schedulerName="volcano")}], queue="lab")
    (planned,) = plan_for(job).objects
    assert planned.templates["t0"]["spec"]["schedulerName"] == "volcano"
    assert "queue" not in planned.body["spec"]


def test_a_volcano_job_cannot_hand_its_pods_to_another_scheduler():
    for name, kept in (("volcano", "volcano"), ("other", None)):
        (planned,) = plan_for(volcano_job([{"replicas": 1}], schedulerName=name)).objects
        assert planned.body["spec"].get("schedulerName") == kept


def test_no_ray_autoscaler_gets_the_right_to_change_its_cluster():
    spec = ray_spec(idleTimeoutSeconds=5) | {"enableInTreeAutoscaling": True, "autoscalerOptions": {}}
    for document in (manifest("ray.io/v1", "RayCluster", spec), ray_job(rayClusterSpec=spec)):
        text = json.dumps(plan_for(document).objects[0].body).lower()
        assert "autoscal" not in text and "idletimeout" not in text


def test_a_template_cannot_name_a_namespace_of_its_own():
    job = batch_job(template(metadata={"namespace": "kube-system"}), {"namespace": "lab"})
    pod = manifest("v1", "Pod", template()["spec"], namespace="lab")
    for planned in plan_for(wrapper_v2(job, pod), namespaces=("default", "lab")).objects:
        assert planned.body["metadata"]["namespace"] == "lab"
        assert "kube-system" not in json.dumps(planned.body)


def test_a_ray_jobs_own_metadata_is_left_alone():
    (planned,) = plan_for(ray_job(metadata={"owner": "me"})).objects
    assert planned.body["spec"]["metadata"] == {"owner": "me"}


def test_sets_without_pods_and_room_without_templates():
    assert list(plan_for(volcano_job([{"replicas": 0}, {"replicas": 1}])).objects[0].templates) == [
        "t0",
        "t1",
    ]
    item = {"generictemplate": batch_job(), "custompodresources": [{"replicas": 2}]}
    assert plan_for(wrapper_v1(item)).room_only == {"extra"}


@pytest.mark.parametrize(
    ("key", "status", "succeeded"),
    [
        (("", "Pod"), {"phase": "Succeeded"}, True),
        (("", "Pod"), {"phase": "Failed"}, False),
        (("", "Pod"), {"phase": "Running"}, None),
        (("batch", "Job"), condition("Complete"), True),
        (("batch", "Job"), condition("Failed"), False),
        (("batch", "Job"), condition("Failed", "False"), None),
        (("batch", "Job"), {"conditions": "odd"}, None),
        (("apps", "Deployment"), condition("Available"), None),
        (("jobset.x-k8s.io", "JobSet"), condition("Completed"), True),
        (("kubeflow.org", "TFJob"), condition("Succeeded"), True),
        (("ray.io", "RayJob"), {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}, True),
        (("ray.io", "RayJob"), {"jobDeploymentStatus": "Complete", "jobStatus": "FAILED"}, False),
        (("ray.io", "RayJob"), {"jobDeploymentStatus": "Failed"}, False),
        (("ray.io", "RayJob"), {"jobDeploymentStatus": "Retrying", "jobStatus": "FAILED"}, None),
        (("batch.volcano.sh", "Job"), {"state": {"phase": "Completed"}}, True),
        (("batch.volcano.sh", "Job"), {"state": {"phase": "Aborted"}}, False),
        (("batch.volcano.sh", "Job"), {"state": {"phase": "Restarting"}}, None),
    ],
)
def test_endings(key, status, succeeded):
    ending = plan_for(EXAMPLES[key]).ending([{"status": status}])
    assert (ending and ending.succeeded) is succeeded


def test_a_wrapper_waits_for_all_its_workloads_and_fails_with_any():
    planned = plan_for(wrapper_v2(manifest("v1", "Service"), batch_job(), batch_job(metadata={"name": "b"})))
    done = {"status": condition("Complete")}
    failed = batch_job() | {"status": condition("Failed", reason="Deadline", message="too slow")}
    assert planned.ending([{}, done, RUNNING]) is None
    assert planned.ending([{}, done, done]) == Ending(True)
    assert planned.ending([{}, failed, RUNNING]) == Ending(False, "Job work: Deadline: too slow")


def test_completionstatus_says_which_items_end_a_wrapper_and_how():
    custom = manifest("example.com/v1", "Swarm", {"template": template()})
    items = (
        {"generictemplate": EXAMPLES["apps", "Deployment"]},
        {"generictemplate": custom, "completionstatus": "done, Failure"},
    )
    planned = plan_for(wrapper_v1(*items), kinds=("Swarm",))
    assert planned.ending([RUNNING, {"status": condition("Started")}]) is None
    assert planned.ending([RUNNING, {"status": condition("AllDone")}]).succeeded
    assert not planned.ending([RUNNING, {"status": condition("Failure")}]).succeeded
