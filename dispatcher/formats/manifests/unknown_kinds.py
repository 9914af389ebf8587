"""Refuses objects of unknown kinds that may make uncounted pods, and says what to do instead."""

from __future__ import annotations

from dispatcher.formats.manifests.kinds import KINDS, group_of
from dispatcher.formats.manifests.members import Member
from dispatcher.formats.manifests.operators.trainer import CLUSTER_RUNTIME
from dispatcher.formats.manifests.options import MAKES_PODS
from dispatcher.formats.manifests.slots import discovered
from dispatcher.formats.parsing.scalars import field_name
from dispatcher.model.errors import Invalid

_ON_A_SCHEDULE = (
    "starts jobs by itself, for which no room is booked; write its {} as a {} with a generateName, "
    "and run `dispatcher submit` on that file from cron"
)
_AS_DEPLOYMENT = "is not a kind of job that the dispatcher takes; write it as a Deployment of apps/v1"
_ADVICE = {
    ("batch", "CronJob"): _ON_A_SCHEDULE.format("spec.jobTemplate", "Job"),
    ("sparkoperator.k8s.io", "ScheduledSparkApplication"): _ON_A_SCHEDULE.format(
        "spec.template", "SparkApplication"
    ),
    ("ray.io", "RayCronJob"): _ON_A_SCHEDULE.format("spec.jobTemplate", "RayJob"),
    ("apps", "DaemonSet"): (
        "runs a pod on every node, which no job can book; apply it with kubectl, or write it as a Deployment"
    ),
    ("apps", "ReplicaSet"): _AS_DEPLOYMENT,
    ("", "ReplicationController"): _AS_DEPLOYMENT,
    ("ray.io", "RayService"): (
        "replaces its Ray cluster by itself; submit its spec.rayClusterConfig as the spec of a RayCluster"
    ),
}
# No kind of these groups makes pods, but for those above. An autoscaler only changes another object's count,
# and pods beyond the booked ones stay gated.
_GROUPS_WITHOUT_PODS = frozenset(
    {
        "",
        "autoscaling",
        "policy",
        *(
            f"{name}.k8s.io"
            for name in (
                *("coordination", "discovery", "networking", "node", "rbac.authorization"),
                *("resource", "scheduling", "snapshot.storage", "storage"),
            )
        ),
        *("scheduling.volcano.sh", "scheduling.x-k8s.io", "scheduling.sigs.k8s.io"),
        *("networking.istio.io", "route.openshift.io", "external-secrets.io"),
    }
)
_KINDS_WITHOUT_PODS = frozenset(
    {
        *(("monitoring.coreos.com", name) for name in ("PodMonitor", "ServiceMonitor", "PrometheusRule")),
        *(("gateway.networking.k8s.io", name) for name in ("HTTPRoute", "GRPCRoute")),
        ("cert-manager.io", "Certificate"),
    }
)
_NOT_CONTENT = frozenset({"apiVersion", "kind", "metadata", "status"})


def check_has_no_pods(member: Member) -> None:
    """Checks an object of an unknown kind for which no room is booked."""
    group, body = group_of(member.api_version), member.body
    if (group, member.kind_name) in _ADVICE:
        raise not_a_job(member)
    if not (_never_has_pods(member) or says_no_pods(member) or body.mapping().keys() <= _NOT_CONTENT):
        raise _misspelt(member) or body["kind"].invalid(
            "is unknown, and may make pods for which no room is booked; if it does, apply it with kubectl or "
            "describe its pods in an AppWrapper, and if it makes none, give it the annotation "
            f'`{MAKES_PODS}: "false"`'
        )


def says_no_pods(member: Member) -> bool:
    field = member.body.at("metadata.annotations")[MAKES_PODS]
    return field.value is not None and not field.flag()


def not_a_job(member: Member) -> Invalid:
    """Says why an object cannot be a job's workload."""
    body, kind = member.body, member.body["kind"]
    if member.kind_name == "Queue":
        return kind.invalid("is a queue, not a job; give it to `dispatcher apply`")
    if advice := _ADVICE.get((group_of(member.api_version), member.kind_name)):
        return kind.invalid(advice)
    if fault := _misspelt(member):
        return fault
    if member.kind or _never_has_pods(member):
        return kind.invalid("has no pods; put it in one file with the workload that uses it")
    unknown = "is not a kind of job that the dispatcher knows"
    if slot := next(discovered(body), None):
        path = field_name(("template", *slot.template.path[len(body.path) :]))
        return kind.invalid(
            f"{unknown}; make it a component of an AppWrapper whose podSets give each template's path, "
            f"such as {path}, and its replicas, and have the kind added to the queue's `kinds`"
        )
    return kind.invalid(
        f"{unknown}, and has no pod template by which to place its pods; apply it with kubectl, "
        "or write the work as a Job or a JobSet"
    )


def _never_has_pods(member: Member) -> bool:
    group = group_of(member.api_version)
    listed = group in _GROUPS_WITHOUT_PODS or (group, member.kind_name) in _KINDS_WITHOUT_PODS
    return listed and not any(discovered(member.body))


def _misspelt(member: Member) -> Invalid | None:
    """Suggests only a kind that differs by a slip, since a similar name is usually quite another kind."""
    kind = member.body["kind"]
    group, name = group_of(member.api_version), member.kind_name.casefold()
    groups = [each.group or "v1" for each in KINDS if each.name == member.kind_name]
    if groups and not member.kind:
        return member.body["apiVersion"].invalid(
            f"is unknown for this kind; use one of {' or '.join(groups)}"
        )
    for known in ("AppWrapper", CLUSTER_RUNTIME, *(each.name for each in KINDS if each.group == group)):
        if known != member.kind_name and _is_slip(name, known.casefold()):
            return kind.invalid(f"is not a kind that the dispatcher knows; did you mean {known!r}?")
    return None


def _is_slip(typed: str, known: str) -> bool:
    """Whether the names are equal after dropping at most one letter from each."""

    def shortened(word: str) -> set[str]:
        return {word, *(word[:n] + word[n + 1 :] for n in range(len(word)))}

    return abs(len(typed) - len(known)) <= 1 and bool(shortened(typed) & shortened(known))
