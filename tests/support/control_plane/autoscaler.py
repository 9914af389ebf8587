"""A stand-in for Cluster Autoscaler and Karpenter, which acts only where both of them would."""

from itertools import count

from dispatcher.formats.parsing.quantities import parse_quantity
from dispatcher.formats.pods import pod_request

EXPENDABLE_BELOW = -10  # Cluster Autoscaler's --expendable-pods-priority-cutoff
HOSTNAME = "kubernetes.io/hostname"


def is_provisionable(pod):
    """A gated pod's condition has the reason SchedulingGated, so neither autoscaler counts it."""
    spec, status = pod["spec"], pod.get("status", {})
    unschedulable = any(
        each["type"] == "PodScheduled" and each.get("reason") == "Unschedulable"
        for each in status.get("conditions", ())
    )
    # Karpenter ignores a pod that selects by the host's name or by a field.
    affinity = str(spec.get("affinity", {}).get("nodeAffinity", ""))
    names_a_host = (
        HOSTNAME in spec.get("nodeSelector", {}) or HOSTNAME in affinity or "matchFields" in affinity
    )
    return (
        unschedulable
        and not (names_a_host or spec.get("nodeName") or status.get("nominatedNodeName"))
        and "deletionTimestamp" not in pod["metadata"]
        and spec.get("priority", 0) >= EXPENDABLE_BELOW
    )


def keeps_its_node(pod):
    annotations = pod["metadata"].get("annotations", {})
    return (
        annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict") == "false"
        and annotations.get("karpenter.sh/do-not-disrupt") == "true"
    )


class Autoscaler:
    """One node group. The test says when it looks at the cluster, and when the nodes that it ordered come."""

    _numbers = count()

    def __init__(self, plane, resources, labels, taints=()):
        self.plane, self.resources, self.labels, self.taints = plane, resources, labels, list(taints)
        self.nodes = []

    def nodes_wanted(self):
        """The placeholders repel each other, so each that fits the group's template needs its own node."""
        return sum(is_provisionable(pod) and self._fits(pod) for pod in self.plane.api.list("Pod"))

    def add_node(self):
        name = f"scaled-{next(self._numbers)}"
        self.plane.kubelet.add_node(name, self.resources, labels=self.labels, taints=self.taints)
        self.nodes.append(name)
        return name

    def removable(self):
        """The nodes that would be scaled down or consolidated: those with no pod that forbids it."""
        kept = {pod["spec"].get("nodeName") for pod in self.plane.api.list("Pod") if keeps_its_node(pod)}
        return [name for name in self.nodes if name not in kept]

    def _fits(self, pod):
        spec = pod["spec"]
        room = {name: parse_quantity(name, amount) for name, amount in self.resources.items()}
        tolerated = {each.get("key") for each in spec.get("tolerations", ())}
        return (
            spec.get("nodeSelector", {}).items() <= self.labels.items()
            and all(taint["key"] in tolerated for taint in self.taints)
            and pod_request(spec).fits_in(room)
        )
