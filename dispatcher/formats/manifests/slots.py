"""Where each kind keeps its pod templates, and how many pods it makes of each."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.formats.pods import read_template
from dispatcher.model.resources import CPU, MEMORY, NOTHING, Resources

_SUBMITTER_REQUESTS = Resources({CPU: 500, MEMORY: 200 * 2**20})


@dataclass(frozen=True, slots=True)
class Slot:
    role: str  # The template's name, such as `worker`. Empty if the kind has only one template.
    template: Field
    count: int  # It may be 0. Such a template still gets a scheduling gate.
    min: int | None = None  # The template's own minimum, for the kinds that state one.
    added: Resources = NOTHING  # The requests of a container that the controller adds.
    merged: Field | None = (
        None  # The pod as it will be, if the controller builds it from more than the template.
    )
    marked: Field | None = None  # A field outside the template whose `labels` and `annotations` the pods get.
    on_demand: bool = False  # The running job makes and deletes these pods, so missing ones are no fault.
    # The name of its pod set, if it is for only the first pod of a template. The next slot is for the rest.
    first_replica: str = ""
    job_size: int = 0  # If its pods belong to batch Jobs, how many each of those runs at once.

    @property
    def pod(self) -> Field:
        """What to read the pod's requests and needs from. Changes go into `template`."""
        return self.merged or self.template


def itself(pod: Field) -> Iterator[Slot]:
    yield Slot("", pod, 1)


def replicas(owner: Field) -> Iterator[Slot]:
    yield Slot("", owner.at("spec.template"), owner.at("spec.replicas").count(1))


def batch_job(job: Field) -> Iterator[Slot]:
    yield Slot("", job.at("spec.template"), _parallelism(job), job_size=_parallelism(job))


def job_set(owner: Field) -> Iterator[Slot]:
    for jobs in owner.at("spec.replicatedJobs"):
        size = _parallelism(jobs["template"])
        count = jobs["replicas"].count(1) * size
        yield Slot(jobs["name"].text(), jobs.at("template.spec.template"), count, job_size=size)


def leader_worker_set(owner: Field) -> Iterator[Slot]:
    """Also gives the leaders a template of their own, since their workers may be made only after them."""
    groups, group = owner.at("spec.replicas").count(1), owner.at("spec.leaderWorkerTemplate")
    if not group["workerTemplate"]:
        raise group["workerTemplate"].invalid("is required; add it")
    if not group["size"].count(1):
        raise group["size"].invalid("must be at least 1, since it counts the leader")
    if not group["leaderTemplate"]:
        read_template("", group["workerTemplate"])  # This reports a fault where the file has it.
        group.value["leaderTemplate"] = copy.deepcopy(group["workerTemplate"].value)
    yield Slot("leader", group["leaderTemplate"], groups)
    yield Slot("worker", group["workerTemplate"], groups * (group["size"].count(1) - 1))


def roles(job: Field) -> Iterator[Slot]:
    for key, specs in job["spec"].items():
        if key.endswith("ReplicaSpecs"):
            for name, role in specs.items():
                if role.value is not None:
                    yield Slot(name, role["template"], role["replicas"].count(1))


def volcano_tasks(job: Field) -> Iterator[Slot]:
    for task in job.at("spec.tasks"):
        count, stated = task["replicas"].count(0), task["minAvailable"]
        if stated.count(0) > count:
            raise stated.invalid(f"is more than the task's {count} replicas; lower it")
        yield Slot(
            role=task["name"].text(),
            template=task["template"],
            count=count,
            min=None if stated.value is None else stated.count(0),
        )


def ray_cluster(cluster: Field) -> Iterator[Slot]:
    return _ray_groups(cluster["spec"], NOTHING)


def ray_job(job: Field) -> Iterator[Slot]:
    """Also adds the default submitter's template to the object, since only a template can carry our gate."""
    spec = job["spec"]
    if spec["clusterSelector"]:
        raise spec["clusterSelector"].invalid(
            "runs the job on a Ray cluster that is not the dispatcher's; give a rayClusterSpec in its place"
        )
    mode = spec["submissionMode"].text() or "K8sJobMode"
    yield from _ray_groups(spec["rayClusterSpec"], _SUBMITTER_REQUESTS if mode == "SidecarMode" else NOTHING)
    if mode == "K8sJobMode":
        if not spec["submitterPodTemplate"]:
            spec.mapping()["submitterPodTemplate"] = _submitter(
                spec.at("rayClusterSpec.headGroupSpec.template")
            )
        yield Slot("submitter", spec["submitterPodTemplate"], 1)


def discovered(field: Field) -> Iterator[Slot]:
    """Finds whatever looks like a pod template in an object of an unknown kind."""
    children = field.items() if isinstance(field.value, dict) else [("", item) for item in field]
    for key, child in children:
        spec = child.value.get("spec") if isinstance(child.value, dict) else None
        if isinstance(spec, dict) and isinstance(spec.get("containers"), list):
            owner = str(field.path[-1]) if len(field.path) and key == "template" else key
            yield Slot("" if owner == "spec" else owner, child, field["replicas"].count(1) if key else 1)
        elif isinstance(child.value, dict | list) and key != "status":
            yield from discovered(child)


def _parallelism(job: Field) -> int:
    parallelism = job.at("spec.parallelism").count(1)
    return min(parallelism, job.at("spec.completions").count(parallelism))


def _ray_groups(spec: Field, added_to_head: Resources) -> Iterator[Slot]:
    yield Slot("head", spec.at("headGroupSpec.template"), 1, added=added_to_head)
    for group in spec["workerGroupSpecs"]:
        wanted = max(group["replicas"].count(0), group["minReplicas"].count(0))
        count = min(wanted, group["maxReplicas"].count(wanted)) * (group["numOfHosts"].count(1) or 1)
        yield Slot(group["groupName"].text(), group["template"], 0 if group["suspend"].flag() else count)


def _submitter(head: Field) -> Json:
    """KubeRay's default template for the submitter. KubeRay supplies the command itself."""
    resources = {
        "requests": {CPU: f"{_SUBMITTER_REQUESTS[CPU]}m", MEMORY: str(_SUBMITTER_REQUESTS[MEMORY])},
        "limits": {CPU: "1", MEMORY: "1Gi"},
    }
    image = next((container["image"].text() for container in head.at("spec.containers")), "")
    container = {"name": "ray-job-submitter", "image": image, "resources": resources}
    spec: Json = {"restartPolicy": "Never", "containers": [container]}
    if secrets := head.at("spec.imagePullSecrets"):
        spec["imagePullSecrets"] = secrets.value
    return {"spec": spec}
