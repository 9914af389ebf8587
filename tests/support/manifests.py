"""Small Kubernetes objects, and ways to read them as a user's file."""

import json

from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.submission import prepare
from dispatcher.model.fleet import QueueSpec, Settings


def template(cpu=1, metadata=None, **spec):
    container = {"name": "main", "image": "example/work:1", "resources": {"requests": {"cpu": cpu}}}
    return {"metadata": metadata or {}, "spec": {"containers": [container], **spec}}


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


def prepared(spec, classes=None, **queue):
    return prepare(
        spec, {spec.queue: QueueSpec(spec.queue, **queue)}, Settings(priority_classes=classes or {})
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

# One of each kind with pods, by group and kind.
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
