"""What Volcano, KubeRay and Kubeflow's operators do that a plain controller does not."""

import asyncio

from dispatcher.model.states import Outcome, Reason
from tests.support import operators
from tests.support.kubernetes_agent import NODES
from tests.support.manifests import EXAMPLES, batch_job, manifest, ray_spec, template

MPI = EXAMPLES["kubeflow.org", "MPIJob"]


async def created(cluster, document, name):
    job = await cluster.start(document | {"metadata": {"name": name}})
    (owner,) = await job.until(lambda: job.objects(f"{document['apiVersion']}/{document['kind']}"))
    return job, owner


async def test_a_task_on_several_nodes_is_bound_whichever_operator_hands_it_to_volcano(cluster):
    volcano = EXAMPLES["batch.volcano.sh", "Job"]
    volcano = volcano | {"spec": volcano["spec"] | {"schedulerName": "volcano"}}
    for document in (volcano, EXAMPLES["kubeflow.org", "PyTorchJob"]):
        job, owner = await created(cluster, document, document["kind"].lower())
        for pod in operators.stages(owner, with_volcano=True)[0]:
            cluster.create(pod)
        await job.placed()  # No Volcano is running, so the default scheduler has bound them.
        if document is volcano:  # Its controller finds a pod's task by this annotation.
            assert all(operators.VOLCANO_TASK in pod["metadata"]["annotations"] for pod in job.pods())

    job, owner = await created(cluster, manifest("ray.io/v1", "RayCluster", ray_spec(replicas=2)), "ray")
    made = list(map(cluster.create, operators.stages(owner, with_volcano=True)[0]))
    await job.until(lambda: not job.gated())
    assert sorted(operators.volcano_nodes(job.pods(), NODES), key=str) == list(NODES)
    unchanged = [pod | {"metadata": before["metadata"]} for pod, before in zip(job.pods(), made, strict=True)]
    assert None in operators.volcano_nodes(unchanged, NODES)


async def test_an_operator_that_gives_up_with_an_event_ends_the_attempt(cluster):
    async def ending(document, name, reason, message):
        job, owner = await created(cluster, document, name)
        cluster.create(operators.warning(owner, reason, message))
        report = await job.gone()
        assert report.outcome is Outcome.REFUSED and report.message.endswith(f"{name}: {message}")
        return report.reason

    ray = manifest("ray.io/v1", "RayCluster", ray_spec())
    assert await asyncio.gather(
        ending(MPI, "a", "ValidationError", "Found validation errors: must have Launcher replica spec"),
        ending(MPI, "b", "MPIJobFailed", 'worker pod created failed: Pod "b-worker-0" is invalid: no image'),
        ending(ray, "c", "InvalidRayClusterSpec", "The RayCluster spec is invalid: no containers"),
        ending(ray, "d", "InvalidRayClusterSpec", "tlsOptions requires cert-manager, which is not installed"),
    ) == [Reason.INVALID, Reason.INVALID, Reason.INVALID, Reason.UNSUITABLE]


async def test_a_launcher_that_cannot_be_made_is_shown_and_the_job_is_not_running(cluster):
    await cluster.close()
    await cluster.open(late_set_seconds=0)
    job, owner = await created(cluster, MPI, "mpi")
    cluster.create(operators.warning(owner, "InvalidRayClusterSpec", "RayCluster spec warning: mere advice"))
    for pod in operators.stages(owner)[0]:
        cluster.create(pod)
    await job.running()
    assert (job.report.pods[0].log, job.report.pods[0].message) == ("", "its controller has not made it yet")
    cluster.create(operators.warning(owner, "MPIJobFailed", "launcher pod created failed: exceeded quota"))
    await job.stuck("MPIJob mpi: launcher pod created failed")
    await job.until(lambda: not job.report.running)  # The dispatcher's deadline then ends it.


async def test_the_training_operators_deadline_is_a_time_limit(cluster):
    job, owner = await created(cluster, EXAMPLES["kubeflow.org", "PyTorchJob"], "slow")
    message = "Job slow has failed because it was active longer than specified deadline"
    failed = {"type": "Failed", "status": "True", "reason": "PyTorchJobFailed", "message": message}
    cluster.api.set_status(owner, {"conditions": [failed]})
    assert (await job.gone()).reason is Reason.TIME_LIMIT


async def test_kuberay_accepts_a_cluster_without_its_autoscaler_and_can_clean_up_redis(cluster):
    spec = ray_spec() | {"enableInTreeAutoscaling": True}
    kept, dropped = {"name": "MINE", "value": "1"}, {"name": "RAY_enable_autoscaler_v2", "value": "1"}
    spec["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = [kept, dropped]
    job, owner = await created(cluster, manifest("ray.io/v1", "RayCluster", spec), "ray")
    assert operators.ray_objection(owner["spec"]) == ""
    assert owner["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"][1:] == [kept]
    cluster.api.patch(owner, {"metadata": {"finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"]}})
    cluster.create(operators.stages(owner)[0][0])
    await job.running()

    def only_redis_is_left():
        metadata = cluster.get("ray.io/v1/RayCluster", "ray")["metadata"]
        return "deletionTimestamp" in metadata and len(metadata["finalizers"]) == 1 and not job.pods()

    await cluster.backend.stop(job.attempt)
    await job.until(only_redis_is_left)
    cluster.create(operators.redis_clean_up(owner))
    await job.until(lambda: job.pods("Running"))
    assert not job.report.gone and job.report.pods[0].gone
    job.finish()
    await job.until(lambda: cluster.get("Job", "ray-redis-cleanup")["status"].get("succeeded"))
    cluster.api.patch(owner, {"metadata": {"finalizers": None}})
    await job.gone()


async def test_a_template_cannot_pass_its_pods_off_as_kuberays_clean_up(cluster):
    small = template("100m", {"labels": {"ray.io/node-type": "redis-cleanup"}}, restartPolicy="Never")
    job = await cluster.start(batch_job(small))
    await job.until(lambda: job.pods("Running"))
    assert job.placement() == job.planned()
