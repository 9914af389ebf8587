"""The pods with which `placeholders.py` asks for nodes and keeps them."""

from __future__ import annotations

from dataclasses import dataclass

from agent.kubernetes.api import labels
from agent.kubernetes.attempts.tolerations import with_tolerations
from agent.kubernetes.cache.pods import REQUIRED_AFFINITY
from dispatcher.formats.manifests.options import PREFIX
from dispatcher.formats.parsing.raw import Json
from dispatcher.formats.pods import pod_request
from dispatcher.model.nodes import HOSTNAME_LABEL, Toleration
from dispatcher.model.pools import NodeRequest
from dispatcher.model.resources import CPU, Resources

DEFAULT_PLACEHOLDER_IMAGE = "registry.k8s.io/pause:3.10"
_POOL = f"{PREFIX}pool"  # An annotation with the pool's name.
_NODES = f"{PREFIX}nodes"  # An annotation on a request, with a digest of the nodes that it may get.
_KEEP_THE_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
# A bound placeholder ends by itself, so that no node is kept for long after its agent was removed.
_LONGEST_LIFE = 3600


@dataclass(frozen=True, slots=True)
class Placeholder:
    name: str
    uid: str
    pool: str
    node: str  # Empty until it is bound.
    finished: bool
    requests: Resources
    nodes_digest: str  # Empty for a marker.

    @property
    def is_marker(self) -> bool:
        return not self.nodes_digest

    def serves(self, request: NodeRequest) -> bool:
        return self.nodes_digest == _nodes_digest(request) and request.requests.fits_in(self.requests)


def trim_placeholder(pod: Json) -> Placeholder:
    metadata, annotations = pod["metadata"], pod["metadata"].get("annotations") or {}
    return Placeholder(
        name=metadata["name"],
        uid=metadata["uid"],
        pool=annotations.get(_POOL, ""),
        node=pod["spec"].get("nodeName", ""),
        finished=pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
        or "deletionTimestamp" in metadata,
        requests=pod_request(pod["spec"]),
        nodes_digest=annotations.get(_NODES, ""),
    )


class PlaceholderPods:
    def __init__(self, cluster: str, namespace: str, image: str) -> None:
        self.owner = labels.encode(cluster)  # The value of the label `PLACEHOLDER`.
        self.namespace = namespace
        self._image = image

    def request_name(self, pool: str, number: int) -> str:
        return f"request-{labels.slug(pool, 24)}-{labels.digest(f'{self.owner}/{pool}', 8)}-{number}"

    def request(self, request: NodeRequest, name: str) -> Json:
        amounts = {each: f"{n}m" if each == CPU else str(n) for each, n in request.requests.items()}
        tolerations = [Toleration(taint.key, effect=taint.effect) for taint in request.taints]
        tolerations += [Toleration(resource) for resource in amounts if "/" in resource]
        others = {
            "labelSelector": {"matchLabels": {labels.PLACEHOLDER: self.owner}},
            "topologyKey": HOSTNAME_LABEL,
        }
        spec = {
            "nodeSelector": dict(request.labels),
            "tolerations": with_tolerations([], tolerations),
            "affinity": {"podAntiAffinity": {REQUIRED_AFFINITY: [others]}},
        }
        annotations = {_POOL: request.pool, _NODES: _nodes_digest(request)}
        return self._pod(name, annotations, spec, {"requests": amounts, "limits": amounts})

    def marker(self, pool: str, node: str) -> Json:
        name = f"marker-{labels.slug(node, 40)}-{labels.digest(f'{self.owner}/{node}', 8)}"
        return self._pod(name, {_POOL: pool}, {"nodeName": node, "tolerations": [{"operator": "Exists"}]}, {})

    def _pod(self, name: str, annotations: dict[str, str], spec: Json, resources: Json) -> Json:
        """It meets the Pod Security Standard `restricted`."""
        container = {
            "name": "pause",
            "image": self._image,
            "resources": resources,
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": {labels.PLACEHOLDER: self.owner},
                "annotations": annotations | _KEEP_THE_NODE,
            },
            "spec": {
                **spec,
                "containers": [container],
                "activeDeadlineSeconds": _LONGEST_LIFE,
                "terminationGracePeriodSeconds": 0,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "securityContext": {
                    "runAsNonRoot": True,
                    "runAsUser": 65535,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            },
        }


def _nodes_digest(request: NodeRequest) -> str:
    taints = [(taint.key, str(taint.effect)) for taint in request.taints]
    return labels.digest(repr((sorted(request.labels.items()), taints)), 16)
