"""Stand-ins for the operators of custom kinds: what each makes of its object, and how it says it ended.

They follow the source of Volcano, KubeRay, Kubeflow's training operator 1.9 and its MPI operator, and share
nothing with the table of kinds.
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


VOLCANO_TASK = "volcano.sh/task-spec"


def stages(owner, *, with_volcano=False):
    """Lists of objects to create, each once all that came before is running.

    `with_volcano` is for an operator that is set up to have Volcano schedule its gangs.
    """
    made = _stages(owner)
    for pod in (each for stage in made for each in stage if each["kind"] == "Pod"):
        role = pod["metadata"].pop("role")
        if with_volcano or owner["kind"] == "Job":
            _hand_to_volcano(owner, pod, role)
    return made


def _hand_to_volcano(owner, pod, role):
    spec, metadata = pod["spec"], pod["metadata"]
    # KubeRay and the MPI operator overwrite a template's scheduler. The others only fill it in.
    overwrites = owner["kind"] in ("RayCluster", "RayJob", "MPIJob")
    if overwrites or not spec.get("schedulerName"):
        spec["schedulerName"] = "volcano"
    marks = {} if owner["kind"] == "MPIJob" else {VOLCANO_TASK: role}
    if owner["kind"] == "Job":
        marks["volcano.sh/job-name"] = owner["metadata"]["name"]
        metadata["labels"] = metadata.get("labels", {}) | marks
    metadata["annotations"] = metadata.get("annotations", {}) | marks


def volcano_nodes(pods, nodes):
    """The node that Volcano's scheduler finds for each pinned pod in one cycle, or None.

    A node that one pod of a task does not fit is not tried again for the task's other pods.
    """
    failed, found = {}, []
    for pod in pods:
        metadata = pod["metadata"]
        task = metadata["annotations"].get(VOLCANO_TASK) or metadata["labels"].get(VOLCANO_TASK)
        affinity = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        (node,) = affinity["nodeSelectorTerms"][0]["matchFields"][-1]["values"]
        ruled_out = failed.setdefault(task, set()) if task else set()
        found.append(None if node in ruled_out else node)
        ruled_out.update(set(nodes) - {node})
    return found


def ray_objection(spec):
    """Why KubeRay 1.5 finds a RayCluster's spec invalid, as far as the autoscaler goes."""
    variables = spec["headGroupSpec"]["template"]["spec"]["containers"][0].get("env", ())
    second = any(
        each["name"] == "RAY_enable_autoscaler_v2" and each["value"] in ("1", "true") for each in variables
    )
    return "autoscaler v2 needs autoscaling" if second and not spec.get("enableInTreeAutoscaling") else ""


def redis_clean_up(owner):
    """The Job that KubeRay makes from the head's template once a fault-tolerant cluster's head has gone."""
    template = copy.deepcopy(owner["spec"]["headGroupSpec"]["template"])
    template["metadata"]["labels"]["ray.io/node-type"] = "redis-cleanup"
    amounts = {"cpu": "200m", "memory": "256Mi"}
    main = template["spec"]["containers"][0]
    template["spec"]["containers"] = [main | {"resources": {"requests": amounts, "limits": amounts}}]
    job = _job(owner, "redis-cleanup", {"template": template, "backoffLimit": 0})
    job["metadata"]["labels"] = template["metadata"]["labels"]
    return job


def warning(owner, reason, message):
    """The event with which an operator reports a problem."""
    about = {key: owner[key] for key in ("apiVersion", "kind")}
    about |= {key: owner["metadata"][key] for key in ("name", "namespace", "uid")}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "event-"}, "type": "Warning"}
    return event | {"involvedObject": about, "reason": reason, "message": message}


def _replica(jobs, index):
    """JobSet tells each pod which of the replicated Jobs it belongs to."""
    spec = copy.deepcopy(jobs["template"]["spec"])
    spec["template"].setdefault("metadata", {}).setdefault("annotations", {}).update(
        {
            "jobset.sigs.k8s.io/job-index": str(index),
            "jobset.sigs.k8s.io/replicatedjob-replicas": str(jobs.get("replicas", 1)),
        }
    )
    return spec


def _stages(owner):
    spec = owner["spec"]
    match owner["kind"]:
        case "JobSet":
            return [
                [
                    _job(owner, f"{jobs['name']}-{n}", _replica(jobs, n))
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
        metadata = template["metadata"] | _child(owner, f"{name}-{index}") | {"role": name}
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
