"""Stand-ins for the operators of custom kinds: what each makes of its object, and how it says it ended.

They are written from the operators' own conventions, and share nothing with the table of kinds.
"""

import copy

from tests.support import pod_builders

CUSTOM_KINDS = (
    "jobset.x-k8s.io/v1alpha2/JobSet",
    *(f"kubeflow.org/v1/{name}Job" for name in ("PyTorch", "TF", "MPI", "JAX", "Paddle", "XGBoost")),
    "ray.io/v1/RayCluster",
    "ray.io/v1/RayJob",
    "batch.volcano.sh/v1alpha1/Job",
    *pod_builders.KINDS,
)


def stages(owner):
    """Lists of objects to create, each once all that came before is running."""
    spec = owner["spec"]
    match owner["kind"]:
        case "JobSet":
            return [
                [
                    _job(owner, f"{jobs['name']}-{n}", jobs["template"]["spec"])
                    for jobs in spec["replicatedJobs"]
                    for n in range(jobs.get("replicas", 1))
                ]
            ]
        case "RayCluster":
            return [_ray_pods(owner, spec)]
        case "RayJob":
            submitter = _job(owner, "submitter", {"template": spec["submitterPodTemplate"]})
            return [_ray_pods(owner, spec["rayClusterSpec"]), [submitter]]
        case "Job":
            return [[pod for task in spec["tasks"] for pod in _pods(owner, task["name"], task)]]
    (roles,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
    leader, workers = (_pods(owner, name.lower(), role) for name, role in sorted(roles.items()))
    return [workers, leader] if owner["kind"] == "MPIJob" else [leader + workers]


def final_status(owner, succeeded):
    match owner["kind"]:
        case "RayJob" if succeeded:
            return {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
        case "RayJob":
            return {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED", "message": "it broke"}
        case "Job":
            return {"state": {"phase": "Completed" if succeeded else "Failed", "message": "it broke"}}
    success = "Completed" if owner["kind"] == "JobSet" else "Succeeded"
    condition = {"type": success} if succeeded else {"type": "Failed", "message": "it broke"}
    return {"conditions": [{"type": "Running", "status": "False"}, {**condition, "status": "True"}]}


def _ray_pods(owner, spec):
    pods = _pods(owner, "head", spec["headGroupSpec"])
    for group in spec["workerGroupSpecs"]:
        pods += _pods(owner, group["groupName"], group, group.get("numOfHosts", 1))
    return pods


def _pods(owner, name, role, hosts=1):
    pods = []
    for index in range(role.get("replicas", 1) * hosts):
        template = copy.deepcopy(role["template"])
        template["spec"].pop("schedulerName", None)  # Volcano's is not running
        metadata = template["metadata"] | _child(owner, f"{name}-{index}")
        spec = {"restartPolicy": "Never", **template["spec"]}
        pods.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return pods


def _job(owner, name, spec):
    spec = copy.deepcopy(spec)
    spec["template"]["spec"].setdefault("restartPolicy", "Never")
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": _child(owner, name), "spec": spec}


def _child(owner, name):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {
        "name": f"{owner['metadata']['name']}-{name}",
        "ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}],
    }
