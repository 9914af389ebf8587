"""Pods that controllers make: replacements, later completions, sets made in order, and elastic gangs."""

from dataclasses import replace

import pytest

from agent.kubernetes.attempts import disruptions
from dispatcher.model.nodes import Toleration
from dispatcher.model.states import Outcome, Reason
from tests.support import operators
from tests.support.kubernetes_agent import batch, job_file, until
from tests.support.manifests import EXAMPLES, batch_job, manifest, template, volcano_job, wrapper_v2


async def test_later_completions_take_the_bookings_of_finished_pods(cluster):
    job = await cluster.start(batch(parallelism=2, completions=3))
    await job.running()
    first = job.pod(1)
    job.finish(1)
    await job.until(lambda: (pod := job.pod(1)) and pod["metadata"]["uid"] != first["metadata"]["uid"])
    assert job.placement() == job.planned()

    job.finish(0)  # No pod replaces this one, and it does not count as lost.
    await job.until(lambda: job.report.pods[0].exit_code == 0)
    assert job.report.running
    job.finish(1)
    assert (await job.gone()).outcome is Outcome.SUCCEEDED


async def test_a_replacement_is_pinned_and_waits_a_while_if_its_node_is_taken(cluster, monkeypatch):
    monkeypatch.setattr(disruptions, "OBJECTION_SECONDS", 600)
    pods = template(metadata={"labels": {"app": "web"}})
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": pods}
    job = await cluster.start(manifest("apps/v1", "Deployment", spec))
    await job.running()
    other = cluster.other_pod("other", "node-1", 8)
    await job.until(lambda: cluster.used_cpus("node-1") == 8)
    cluster.api.delete(job.pod(1))

    await job.stuck("node-1, planned for pod main-1, was taken by another owner's pod")
    assert not job.report.running and len(job.gated()) == 1  # It has run, so it cannot be refused.
    cluster.api.delete(other)
    await job.running()
    assert job.placement() == job.planned() and job.report.message == ""


@pytest.mark.parametrize("preemptible", [True, False])
async def test_a_job_whose_later_completion_cannot_start_moves_if_it_may(cluster, monkeypatch, preemptible):
    job = cluster.job(batch(completions=2))
    job.assignment = replace(job.assignment, spec=replace(job.assignment.spec, preemptible=preemptible))
    await job.run()
    await job.running()
    # Any earlier, a scheduler that had yet to see the new node would displace the first pod.
    monkeypatch.setattr(disruptions, "OBJECTION_SECONDS", 0)
    cluster.api.patch(cluster.api.get("Node", "node-0"), {"spec": {"unschedulable": True}})
    await job.until(lambda: not cluster.usable("node-0"))
    job.finish()
    if preemptible:
        report = await job.gone()
        assert report.reason is Reason.DISRUPTED and "is cordoned" in report.message
    else:
        await job.stuck("is cordoned")
        await job.until(lambda: not job.report.running)  # The dispatcher's deadline then applies.
        assert (job.report.displaced_pods, job.report.blamed_nodes) == ((0,), ())


async def test_an_eviction_from_a_healthy_node_counts_only_if_the_controller_does_not_repair_it(cluster):
    strict = await cluster.start(batch(backoffLimit=0))
    await strict.running()
    cluster.api.evict(strict.pod(0))
    report = await strict.gone()
    assert report.reason is Reason.DISRUPTED and "EvictionByEvictionAPI" in report.message

    patient = await cluster.start(volcano_job([{"replicas": 1}]))
    (owner,) = await patient.until(lambda: patient.objects("batch.volcano.sh/v1alpha1/Job"))
    ((pod,),) = operators.stages(owner)
    cluster.create(pod)
    await patient.running()
    cluster.api.evict(patient.pod(0))
    await patient.until(lambda: not (patient.pods() or patient.report.running))
    cluster.create(pod)
    await patient.running()
    cluster.api.set_status(owner, operators.final_status(owner, succeeded=False))
    assert (await patient.gone()).reason is Reason.POD_FAILED


async def test_pods_above_the_grant_stay_gated_and_a_shrunk_one_sets_off_no_policy(cluster):
    job = await cluster.start(volcano_job([{"replicas": 3}], minAvailable=1), granted={"t0": 1})
    (owner,) = await job.until(lambda: job.objects("batch.volcano.sh/v1alpha1/Job"))
    (pods,) = operators.stages(owner)
    for pod in pods:
        cluster.create(pod)
    await job.running()
    assert len(job.gated()) == 2
    await job.grow("node-2")
    await job.placed()
    assert job.pod(1)["metadata"]["name"] == "work-t0-1"

    cluster.kubelet.tell(job.pod(1), stuck="terminating")
    await job.shrink(1)
    await job.until(lambda: "deletionTimestamp" in job.pod(1)["metadata"])
    assert job.pod(1)["metadata"]["annotations"]["volcano.sh/job-version"] == "-1"
    assert not job.report.pods[1].gone
    cluster.kubelet.tell(job.pod(1), stuck=None)
    await job.until(lambda: job.report.pods[1].gone)
    assert job.report.running and job.report.pods[1].exit_code is None

    await job.until(lambda: not cluster.get("Pod", "work-t0-1"))
    cluster.create(pods[1])  # Volcano would recreate the pod like this.
    await job.grow("node-1")
    await job.placed()
    assert len(job.gated()) == 1


async def test_an_object_that_has_succeeded_may_be_collected(cluster):
    pods = [
        manifest("v1", "Pod", template(restartPolicy="Never")["spec"], name=name) for name in ("one", "two")
    ]
    job = await cluster.start(wrapper_v2(*pods))
    await job.running()
    job.finish(0)
    await job.until(lambda: '"phase":"Succeeded"' in str(cluster.records()))
    cluster.api.delete(cluster.get("Pod", "one"))
    job.finish(1)
    assert (await job.gone()).outcome is Outcome.SUCCEEDED


async def test_a_set_that_is_made_much_later_is_not_awaited_for_ever(cluster):
    await cluster.close()
    await cluster.open(late_set_seconds=0.2)
    job = await cluster.start(EXAMPLES["kubeflow.org", "MPIJob"])
    (owner,) = await job.until(lambda: job.objects("kubeflow.org/v1/MPIJob"))
    workers, (launcher,) = operators.stages(owner)
    for pod in workers:
        cluster.create(pod)
    await job.running()
    cluster.create(launcher)
    await job.placed()


async def test_a_controllers_failure_names_the_pod_that_ran_out_of_memory(cluster):
    job = await cluster.start(batch(backoffLimit=0))
    await job.running()
    job.finish(code=137, reason="OOMKilled")
    report = await job.gone()
    assert (report.reason, report.pods[0].exit_code) == (Reason.OUT_OF_MEMORY, 137)
    assert "BackoffLimitExceeded" in report.message and "ran out of memory" in report.message


async def test_a_pod_that_kept_running_out_of_memory_is_blamed_after_it_is_deleted(cluster):
    job = await cluster.start(batch_job(template(restartPolicy="OnFailure"), backoffLimit=5))
    await job.running()
    job.finish(code=137, reason="OOMKilled")
    await job.stuck("CrashLoopBackOff")
    cluster.api.patch(cluster.get("Job", "work"), {"spec": {"backoffLimit": 0}})
    assert (await job.gone()).reason is Reason.OUT_OF_MEMORY


async def test_a_pod_that_lost_its_gate_fails_the_job(cluster):
    job = await cluster.start(EXAMPLES["kubeflow.org", "TFJob"])
    (owner,) = await job.until(lambda: job.objects("kubeflow.org/v1/TFJob"))
    pod = operators.stages(owner)[0][0]
    del pod["spec"]["schedulingGates"]
    cluster.create(pod)
    report = await job.gone()
    assert report.reason is Reason.INVALID and "without its template's scheduling gate" in report.message


OWN = {"tolerations": [{"key": "own", "operator": "Exists"}]}


@pytest.mark.parametrize(
    "document", [job_file(2, OWN), batch(pod=OWN, parallelism=2)], ids=["job file", "manifest"]
)
async def test_a_pod_gets_its_flavors_tolerations_and_keeps_its_own(cluster, document):
    cluster.kubelet.add_node(
        "cheap", {"cpu": 8}, taints=[{"key": "spot", "value": "yes", "effect": "NoSchedule"}]
    )
    await until(lambda: cluster.usable("cheap") and len(cluster.view.nodes["cheap"].taints) == 1)
    job = cluster.job(document, nodes=("cheap", "node-0"))
    job.assignment = replace(job.assignment, tolerations={"spot": (Toleration("spot", "yes"),)})
    on_spot, plain = job.assignment.pods
    await job.run([on_spot._replace(flavor="spot"), plain])

    await job.running()
    assert job.placement() == job.planned()
    keys = [{each["key"] for each in job.pod(serial)["spec"]["tolerations"]} for serial in (0, 1)]
    assert keys[0] == keys[1] | {"spot"} and keys[1] & {"own", "spot"} == {"own"}


async def test_each_job_of_a_job_set_gets_its_own_slice_in_whatever_order_they_appear(cluster):
    jobs = {"parallelism": 2, "completions": 2, "completionMode": "Indexed", "template": template()}
    spec = {"replicatedJobs": [{"name": "w", "replicas": 2, "template": {"spec": jobs}}]}
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "kubernetes.io/hostname"}
    job_set = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", spec, annotations=exclusive)
    job = await cluster.start(job_set, nodes=("node-0", "node-0", "node-1", "node-1"))
    (owner,) = await job.until(lambda: job.objects("jobset.x-k8s.io/v1alpha2/JobSet"))
    first, second = operators.stages(owner)[0]
    cluster.create(second)
    await job.until(lambda: len(job.pods("Running")) == 2)
    assert job.placement() == {2: ("w", "node-1"), 3: ("w", "node-1")}
    cluster.create(first)
    await job.running()
