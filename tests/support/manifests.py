"""Small Kubernetes objects, and ways to read them as a user's file."""

import json

from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.submission import prepare
from dispatcher.model.fleet import QueueSpec, Settings

TRAINER = "trainer.kubeflow.org/v1alpha1"


def template(cpu=1, metadata=None, **spec):
    container = {"name": "main", "image": "example/work:1", "resources": {"requests": {"cpu": cpu}}}
    return {"metadata": metadata or {}, "spec": {"containers": [container], **spec}}


def with_port(port):
    pod = template()
    pod["spec"]["containers"][0]["ports"] = [{"containerPort": port, "hostPort": port}]
    return pod


def apart_from(**labels):
    """A template with these labels, whose pod shares no node with another that has them."""
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return template(metadata={"labels": labels}, affinity=rule)


def claim_template(name, count, device_class="gpu.nvidia.com", **request):
    requests = [{"name": "devices", "exactly": {"deviceClassName": device_class, "count": count, **request}}]
    spec = {"spec": {"devices": {"requests": requests}}}
    return manifest("resource.k8s.io/v1", "ResourceClaimTemplate", spec, name=name)


def claiming(name):
    """A template whose pod gets a claim of its own from the ResourceClaimTemplate of that name."""
    pod = template(
        restartPolicy="Never", resourceClaims=[{"name": "devices", "resourceClaimTemplateName": name}]
    )
    pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "devices"}]
    return pod


def manifest(api_version, kind, spec=None, **metadata):
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "work", **metadata}}
    return body if spec is None else body | {"spec": spec}


def batch_job(pod=None, metadata=None, **spec):
    return manifest("batch/v1", "Job", {"template": pod or template(), **spec}, **metadata or {})


def volcano_job(tasks, **spec):
    listed = [{"name": f"t{index}", "template": template(), **task} for index, task in enumerate(tasks)]
    return manifest("batch.volcano.sh/v1alpha1", "Job", {"tasks": listed, **spec})


def ray_spec(**group):
    workers = {"groupName": "small", "template": template(2), **group}
    return {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [workers]}


def ray_job(**spec):
    return manifest("ray.io/v1", "RayJob", {"rayClusterSpec": ray_spec(replicas=2), **spec})


def pytorch_job(workers, elastic, **worker):
    roles = {"Worker": {"replicas": workers, "template": template(), **worker}}
    return manifest("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": roles, "elasticPolicy": elastic})


def leader_worker_set(replicas=2, **group):
    spec = {"replicas": replicas, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template(), **group}}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)


def spark_application(driver=None, executor=None, **spec):
    roles = {"driver": driver or {}, "executor": executor or {}}
    spec = {"type": "Scala", "sparkVersion": "4.0.0", "image": "example/spark:4", **roles, **spec}
    return manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec)


def train_job(runtime="torch", name="work", **spec):
    return manifest(TRAINER, "TrainJob", {"runtimeRef": {"name": runtime}, **spec}, name=name)


def runtime_job(name, step=None, cpu=1, **pod_spec):
    """One replicated job of a runtime. `step` is the part of a TrainJob that applies to it."""
    pod = template(cpu, **pod_spec)
    pod["spec"]["containers"][0]["name"] = "node" if step in (None, "trainer") else step
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": step} if step else {}
    return {"name": name, "template": {"metadata": {"labels": labels}, "spec": {"template": pod}}}


def training_runtime(*jobs, name="torch", kind="ClusterTrainingRuntime", **policy):
    job_set = {"spec": {"replicatedJobs": list(jobs or [runtime_job("node", "trainer")])}}
    return manifest(TRAINER, kind, {"mlPolicy": {"numNodes": 1, **policy}, "template": job_set}, name=name)


def deployment(name="helper", cpu=1):
    pod = template(cpu, metadata={"labels": {"app": name}})
    return manifest(
        "apps/v1", "Deployment", {"selector": {"matchLabels": {"app": name}}, "template": pod}, name=name
    )


def wrapper_v1(*items, **spec):
    spec = {"resources": {"GenericItems": list(items)}, **spec}
    return manifest("workload.codeflare.dev/v1beta1", "AppWrapper", spec, name="wrapper")


def wrapper_v2(*components, **metadata):
    listed = [each if "template" in each else {"template": each} for each in components]
    return manifest(
        "workload.codeflare.dev/v1beta2", "AppWrapper", {"components": listed}, name="wrapper", **metadata
    )


def read(*documents):
    return read_jobs("\n---\n".join(json.dumps(each, indent=1) for each in documents).encode(), "work.yaml")


def spec_of(*documents):
    (spec,) = read(*documents).specs
    return spec


def prepared(spec, classes=None, offers=None, **queue):
    return prepare(
        spec, {spec.queue: QueueSpec(spec.queue, **queue)}, Settings(priority_classes=classes or {}), offers
    )


def _roles(kind):
    roles = {"Master": {"template": template()}, "Worker": {"replicas": 3, "template": template(2)}}
    policy = {"suspend": True, "ttlSecondsAfterFinished": 5}
    return manifest("kubeflow.org/v1", kind, {"anyReplicaSpecs": roles, "runPolicy": policy})


_JOB = {
    "parallelism": 4,
    "completions": 3,
    "suspend": True,
    "ttlSecondsAfterFinished": 5,
    "template": template(),
}

# One of each kind whose pods are read straight from its templates, by group and kind.
EXAMPLES = {
    ("", "Pod"): manifest("v1", "Pod", template()["spec"]),
    ("batch", "Job"): manifest("batch/v1", "Job", _JOB),
    ("apps", "Deployment"): manifest("apps/v1", "Deployment", {"replicas": 2, "template": template()}),
    ("apps", "StatefulSet"): manifest("apps/v1", "StatefulSet", {"template": template()}),
    ("jobset.x-k8s.io", "JobSet"): manifest(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        {"suspend": True, "replicatedJobs": [{"name": "w", "replicas": 2, "template": {"spec": _JOB}}]},
    ),
    **{
        ("kubeflow.org", kind): _roles(kind)
        for kind in ("PyTorchJob", "TFJob", "MPIJob", "JAXJob", "PaddleJob", "XGBoostJob")
    },
    ("ray.io", "RayCluster"): manifest("ray.io/v1", "RayCluster", ray_spec(replicas=2, numOfHosts=2)),
    ("ray.io", "RayJob"): ray_job(suspend=True, shutdownAfterJobFinishes=True, ttlSecondsAfterFinished=5),
    ("batch.volcano.sh", "Job"): volcano_job([{"replicas": 1}, {"replicas": 2}], ttlSecondsAfterFinished=5),
}
