"""Kinds whose operators build their pods, elastic training and helpers, each run to its end."""

import asyncio

from agent.kubernetes.api.client import ApiError
from agent.kubernetes.api.refusals import classify
from agent.kubernetes.api.resources import ApiResource
from dispatcher.model.states import Outcome, Reason
from tests.support import pod_builders
from tests.support.control_plane.kubelet import MISSING_IMAGE
from tests.support.kubernetes_agent import batch, until
from tests.support.kubernetes_fleet import service_object
from tests.support.manifests import (
    TRAINER,
    deployment,
    leader_worker_set,
    pytorch_job,
    runtime_job,
    spark_application,
    train_job,
    training_runtime,
)
from tests.support.pod_builders import LEADER_WORKER_SET, RUNTIME, SPARK_APPLICATION, TRAIN_JOB

BIG = ("big-0", "big-1")


async def test_each_runs_where_it_was_planned_and_leaves_nothing(cluster):
    """They run concurrently, since most of the time is spent waiting for controllers."""
    for name in BIG:
        cluster.kubelet.add_node(name, {"cpu": 100, "memory": "100Gi"})
    await until(lambda: all(map(cluster.usable, BIG)))

    await asyncio.gather(*(each(cluster) for each in (trainer, serving, spark, elastic_pytorch, with_helper)))

    for kind in ("Job", "StatefulSet", "Deployment", "Service", RUNTIME):
        assert cluster.api.list(kind, cluster.namespace) == []
    assert cluster.plane.forbidden_requests() == []


async def test_spark_runs_on_when_a_node_that_it_has_left_is_cordoned(cluster):
    left = "left"
    for name in ("driver", left):
        cluster.kubelet.add_node(name, {"memory": "100Gi"})
    await until(lambda: cluster.usable("driver") and cluster.usable(left))
    job = await cluster.start(spark_application(executor={"instances": 1}), nodes=("driver", left))
    (owner,) = await job.until(lambda: job.objects(SPARK_APPLICATION))
    cluster.create(pod_builders.spark_pod(owner, "driver"))
    cluster.create(pod_builders.spark_pod(owner, "executor", 1))
    await job.placed()
    cluster.api.patch(cluster.api.get("Node", left), {"spec": {"unschedulable": True}})
    await job.until(lambda: not cluster.usable(left))
    cluster.api.delete(job.pod(1), grace=0)
    await job.until(lambda: job.report.pods[1].log == "deleted with its pod")
    assert job.report.running and job.report.outcome is None


async def test_an_agents_first_report_has_the_runtimes(cluster):
    """Otherwise each restart would make waiting TrainJobs look as if no cluster could take them."""
    cluster.create(training_runtime(kind="TrainingRuntime"))
    await cluster.close()
    await cluster.open()
    assert f"TrainingRuntime {cluster.namespace}/torch" in cluster.view.offers


def test_a_train_job_is_sent_again_until_the_trainer_has_seen_its_runtime():
    said = (
        'admission webhook "validator.trainjob.trainer.kubeflow.org" denied the request: spec.runtimeRef: '
        "specified trainingRuntime must be created before the TrainJob is created"
    )
    resource = ApiResource(TRAINER, "TrainJob", "trainjobs")
    assert isinstance(classify(ApiError(403, {"message": said}), resource, "tune"), ApiError)


async def started(cluster, kind, name, *documents, **options):
    documents[0]["metadata"]["name"] = name
    job = await cluster.start(*documents, nodes=BIG, **options)
    (owner,) = await job.until(lambda: job.objects(kind))
    return job, owner


async def trainer(cluster):
    runtime = training_runtime(runtime_job("data", "dataset-initializer"), runtime_job("node", "trainer"))
    asked = train_job(trainer={"numNodes": 2, "resourcesPerNode": {"requests": {"cpu": 3}}})
    job, owner = await started(cluster, TRAIN_JOB, "tune", asked, runtime)
    data, node = pod_builders.trainer_jobs(cluster.api, owner)
    cluster.create(data)
    await job.until(lambda: job.pod(0))
    job.finish(0)
    cluster.create(node)
    await job.running()
    assert job.placement() == {serial: job.planned()[serial] for serial in (1, 2)}
    cluster.api.set_status(owner, {"conditions": [{"type": "Complete", "status": "True"}]})
    assert (await job.gone()).outcome is Outcome.SUCCEEDED


async def serving(cluster):
    job, owner = await started(cluster, LEADER_WORKER_SET, "serve", leader_worker_set(size=2))
    cluster.create(pod_builders.leaders(owner))
    for leader in await job.until(lambda: len(pods := job.pods("Running")) == 2 and pods):
        cluster.create(pod_builders.workers(owner, leader))
    await job.running()
    assert job.placement() == job.planned()
    assert (await job.stop()).outcome is None


async def spark(cluster):
    executor = {"instances": 2, "memory": "2000m", "schedulerName": "other"}
    asked = spark_application(executor=executor, type="Python", batchScheduler="volcano")
    job, owner = await started(cluster, SPARK_APPLICATION, "etl", asked)
    cluster.create(pod_builders.spark_pod(owner, "driver"))
    await job.running()  # The driver may work for any time before it asks for executors.

    for number in (1, 2):
        cluster.create(pod_builders.spark_pod(owner, "executor", number))
    await job.placed()
    booked = job.assignment.spec.pod_sets[1].requests["memory"]
    assert job.pod(1)["spec"]["containers"][0]["resources"]["requests"]["memory"] == f"{booked >> 20}Mi"

    cluster.api.delete(job.pod(1), grace=0)
    await job.until(lambda: job.report.pods[1].log == "deleted with its pod")
    assert job.report.running
    stuck = pod_builders.spark_pod(owner, "executor", 3)
    stuck["spec"]["containers"][0]["image"] = MISSING_IMAGE
    stuck = cluster.create(stuck)
    await job.until(lambda: not job.report.running)  # An executor that cannot start is a fault.
    cluster.api.delete(stuck, grace=0)
    cluster.create(pod_builders.spark_pod(owner, "executor", 4))
    await job.placed()
    await job.running()

    cluster.api.set_status(owner, {"applicationState": {"state": "FAILED", "errorMessage": "it broke"}})
    report = await job.gone()
    assert (report.reason, report.message) == (Reason.POD_FAILED, "SparkApplication etl: FAILED: it broke")


async def elastic_pytorch(cluster):
    asked = pytorch_job(3, {"minReplicas": 2, "maxReplicas": 3})
    job, owner = await started(cluster, "kubeflow.org/v1/PyTorchJob", "elastic", asked, granted={"worker": 1})
    for index in (1, 2):
        cluster.create(pod_builders.pytorch_worker(owner, index))
    await job.until(lambda: job.pod(1))
    assert job.pod(0) is None  # That room is kept for the worker at which the others meet.
    cluster.create(pod_builders.pytorch_worker(owner, 0))
    await job.running()
    assert job.pod(0)["metadata"]["name"] == "elastic-worker-0" and len(job.gated()) == 1

    await job.grow(BIG[0])
    await job.until(lambda: job.pod(2))
    await job.shrink(1)
    await job.until(lambda: len(job.pods()) == 2)
    cluster.create(pod_builders.pytorch_worker(owner, 1))
    cluster.api.set_status(owner, {"conditions": [{"type": "Succeeded", "status": "True"}]})
    assert (await job.gone()).outcome is Outcome.SUCCEEDED


async def with_helper(cluster):
    job = await cluster.start(deployment(), service_object("helper"), batch("train"), nodes=BIG)
    await job.running()
    assert job.placement() == job.planned() == {0: ("train", "big-0"), 1: ("helper", "big-1")}
    job.finish(0)
    assert (await job.gone()).outcome is Outcome.SUCCEEDED
