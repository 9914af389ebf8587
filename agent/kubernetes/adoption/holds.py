"""How each kind of workload is held, so that none of its pods can run. It does no I/O.

The agent's chart has the same rules in its admission policy.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from agent.kubernetes.api import labels
from dispatcher.formats.manifests.adopted import queue_label
from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.manifests.options import PREFIX, QUEUE_LABELS
from dispatcher.formats.parsing.raw import Field, Json

MANAGER = f"{PREFIX}agent"  # With this `managedBy`, the kind's own controller ignores an object.
# Kubeflow and KubeRay refuse any `managedBy` but their own and this one. MultiKueue itself acts only on what
# Kueue has admitted.
_MULTIKUEUE = "kueue.x-k8s.io/multikueue"

GroupKind = tuple[str, str]
POD, JOB = ("", "Pod"), ("batch", "Job")


@dataclass(frozen=True, slots=True)
class Hold:
    suspend: str = ""  # The path of the flag that suspends it.
    also: Json = field(default_factory=dict)  # What its `spec` must have to be suspended.
    manager: str = ""  # The `managedBy` that makes its controller leave its status to us.
    ttl: bool = False  # Whether that controller would then no longer apply `ttlSecondsAfterFinished`.
    gated: str = ""  # If it cannot be suspended, the path of the pod specs that get our scheduling gate.

    def policy(self, obj: Json) -> Field:
        """The part of the object that has `suspend`, and `managedBy` beside it."""
        return Field(obj).at(self.suspend.rpartition(".")[0] or "spec")


KUBEFLOW_KINDS = [
    ("kubeflow.org", f"{name}Job") for name in ("PyTorch", "TF", "MPI", "JAX", "Paddle", "XGBoost")
]
HOLDS: dict[GroupKind, Hold] = {
    POD: Hold(gated="spec"),
    JOB: Hold("spec.suspend", manager=MANAGER),
    ("jobset.x-k8s.io", "JobSet"): Hold("spec.suspend", manager=MANAGER, ttl=True),
    **dict.fromkeys(KUBEFLOW_KINDS, Hold("spec.runPolicy.suspend", manager=_MULTIKUEUE, ttl=True)),
    ("trainer.kubeflow.org", "TrainJob"): Hold("spec.suspend", manager=_MULTIKUEUE),
    ("sparkoperator.k8s.io", "SparkApplication"): Hold("spec.suspend"),
    ("ray.io", "RayCluster"): Hold("spec.suspend", manager=_MULTIKUEUE),
    ("ray.io", "RayJob"): Hold("spec.suspend", {"shutdownAfterJobFinishes": True}, manager=_MULTIKUEUE),
    ("workload.codeflare.dev", "AppWrapper"): Hold("spec.suspend", manager=MANAGER),
    ("batch.volcano.sh", "Job"): Hold(gated="spec.tasks.*.template.spec"),
}
# These serve where their Services are. So their templates get the label, and each pod is adopted by itself.
_SERVERS: dict[GroupKind, tuple[str, ...]] = {
    ("apps", "Deployment"): ("spec.template",),
    ("apps", "StatefulSet"): ("spec.template",),
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): (
        "spec.leaderWorkerTemplate.leaderTemplate",
        "spec.leaderWorkerTemplate.workerTemplate",
    ),
}
_MAKE_WORKLOADS = ("JobSet", "TrainJob", "RayJob", "AppWrapper", "MPIJob", "LeaderWorkerSet")


def kind_of(obj: Json) -> GroupKind:
    """It also takes an owner reference."""
    return group_of(obj["apiVersion"]), obj["kind"]


def is_candidate(kind: GroupKind, obj: Json) -> bool:
    """Whether the object has a queue label, and is neither a job's copy nor a part of another workload.

    A pod is a part only of a workload that is held by gates, since no other held workload makes pods.
    """
    owners = [kind_of(each) for each in obj["metadata"].get("ownerReferences") or ()]
    if kind == POD:
        is_part = any(owner in HOLDS and owner != POD and HOLDS[owner].gated for owner in owners)
    else:
        is_part = any(name in _MAKE_WORKLOADS for _, name in owners)
    return bool(queue_label(obj)) and not is_part and not labels.label(obj, labels.ATTEMPT)


def is_managed(obj: Json) -> bool:
    return bool(Field(obj).at("spec.managedBy").value == MANAGER)


def is_delegated(obj: Json) -> bool:
    """Whether the kind's own controller leaves the object's status alone."""
    hold = HOLDS[kind_of(obj)]
    return bool(hold.manager) and hold.policy(obj)["managedBy"].value in (MANAGER, _MULTIKUEUE)


def is_held(obj: Json) -> bool:
    hold, body = HOLDS[kind_of(obj)], Field(obj)
    if hold.gated:
        return all(map(_has_gate, body.each(hold.gated)))
    return is_managed(obj) or body.at(hold.suspend).value is True


def suspension(obj: Json) -> Json | None:
    """The patch that holds an object which exists already, if its kind has one."""
    hold = HOLDS[kind_of(obj)]
    if not hold.suspend:
        return None
    patch: Json = {"spec": dict(hold.also)}
    _set(patch, hold.suspend)
    return patch


def hold_new(obj: Json) -> None:
    """Changes the `spec` of an object that is about to be created."""
    kind, body = kind_of(obj), Field(obj)
    for template in filter(None, map(body.at, _SERVERS.get(kind, ()))):
        template.value["metadata"] = template["metadata"].mapping()
        labels.add(template.value, "labels", {QUEUE_LABELS[0]: queue_label(obj)})
    if not (hold := HOLDS.get(kind)):
        return
    for spec in body.each(hold.gated) if hold.gated else ():
        if spec and not (spec["nodeName"] or _has_gate(spec)):  # A pod with a node cannot have a gate.
            spec.value["schedulingGates"] = [*(spec["schedulingGates"].value or ()), {"name": labels.GATE}]
    if hold.suspend:  # It is suspended even if it is managed, since Kubernetes before 1.32 drops `managedBy`.
        _set(obj, hold.suspend)
        obj["spec"].update(hold.also)
    policy = hold.policy(obj)
    if hold.manager and not (hold.ttl and policy["ttlSecondsAfterFinished"].value is not None):
        policy.value.setdefault("managedBy", hold.manager)


def is_winding_down(obj: Json) -> bool:
    """Whether a suspended Job may still have pods, which must not run beside its copy's."""
    body = Field(obj)
    if kind_of(obj) != JOB or body.at("spec.managedBy").text() not in ("", "kubernetes.io/job-controller"):
        return False
    conditions = {each["type"].text(): each["status"].text() for each in body.at("status.conditions")}
    return conditions.get("Suspended") != "True" or bool(
        body.at("status.active") or body.at("status.terminating")
    )


def _has_gate(spec: Field) -> bool:
    return any(gate["name"].value == labels.GATE for gate in spec["schedulingGates"])


def _set(holder: Json, path: str) -> None:
    *parents, key = path.split(".")
    for parent in parents:
        holder[parent] = holder.get(parent) or {}
        holder = holder[parent]
    holder[key] = True
