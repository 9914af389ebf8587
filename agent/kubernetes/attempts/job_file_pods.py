"""The pods of a job file, and the Service through which they find each other."""

from __future__ import annotations

from agent.kubernetes.api import labels
from agent.kubernetes.attempts.tolerations import with_tolerations
from dispatcher.formats.manifests.plan import native_template
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.exclusive import without_exclusive
from dispatcher.model.jobs import Pod
from dispatcher.model.nodes import CLAIM_LABELS
from dispatcher.model.reports import Assignment
from dispatcher.model.resources import CPU, PODS
from dispatcher.model.specs import PodSet

MASTER_PORT = 29500  # This is torchrun's default. Jobs can share it, because every pod has its own address.


def name_prefix(assignment: Assignment) -> str:
    """Returns the Service's name, which must start with a letter. It is also the pods' name prefix."""
    name = labels.slug(assignment.job_name, 36)
    return "-".join(
        filter(None, ("" if name[:1].isalpha() else "job", name, labels.digest(assignment.attempt, 8)))
    )


def peers_service(name: str, namespace: str, label: str) -> Json:
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {labels.ATTEMPT: label}}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


def template(pods: PodSet) -> Json:
    made: Json = (
        native_template(pods)
        if pods.template
        else {"metadata": {}, "spec": {"containers": [_container(pods)]}}
    )
    spec: Json = made["spec"]
    spec["restartPolicy"] = spec.get("restartPolicy") or "Never"
    # Only the agent's report of a node has the labels for claims.
    spec["nodeSelector"] = {key: value for key, value in pods.filter.selector if key not in CLAIM_LABELS}
    spec["tolerations"] = with_tolerations(spec.get("tolerations") or [], pods.filter.tolerations)
    return made


def host(spec: Json, rank: int, service: str) -> Json:
    """Returns the fields of a pod's spec that give it a name in the cluster's DNS."""
    return {"hostname": spec.get("hostname") or f"rank-{rank}", "subdomain": spec.get("subdomain") or service}


def with_variables(container: Json, assignment: Assignment, pod: Pod, rendezvous: Json) -> Json:
    """Adds the dispatcher's variables, before the job's own so that those can refer to them.

    A job may override the rendezvous variables, but not those that identify the pod.
    """
    identity = {
        "DISPATCHER_JOB_ID": assignment.job,
        "DISPATCHER_ATTEMPT": assignment.number,
        "DISPATCHER_COPY": assignment.copy,
        "DISPATCHER_SET": pod.set,
        "DISPATCHER_POD": pod.index,
        "DISPATCHER_NODE": pod.node,
    }
    own = [each for each in container.get("env") or () if each.get("name") not in identity]
    taken = {each.get("name") for each in own}
    ours = [
        {"name": name, "value": str(value)}
        for name, value in (identity | rendezvous).items()
        if name not in taken
    ]
    return {**container, "env": ours + own}


def _container(pods: PodSet) -> Json:
    asked = without_exclusive(pods.requests)
    requests = {name: f"{n}m" if name == CPU else str(n) for name, n in asked.items() if name != PODS}
    # Kubernetes requires a limit for each resource that cannot be overcommitted.
    limits = {name: n for name, n in requests.items() if "/" in name or name.startswith("hugepages-")}
    return {
        "name": "main",
        "image": pods.image,
        "command": list(pods.command),
        # A job file's values are plain text, as on a local cluster, so `$` is escaped to stop Kubernetes from
        # expanding it.
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in pods.env.items()],
        "resources": {"requests": requests, "limits": limits},
    }
