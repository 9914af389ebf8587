"""The API paths of Kubernetes kinds, and discovery of the kinds that a cluster serves."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

from agent.kubernetes.api.client import Client
from dispatcher.model.errors import Conflict

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["apis" if "/" in self.api_version else "api", self.api_version]
        if namespace and self.namespaced:
            parts += ["namespaces", quote(namespace, safe="")]
        return "/" + "/".join([*parts, self.plural, *([quote(name, safe="")] if name else [])])


NODES = Resource("v1", "Node", "nodes", namespaced=False)
NAMESPACES = Resource("v1", "Namespace", "namespaces", namespaced=False)
PODS = Resource("v1", "Pod", "pods")
EVENTS = Resource("v1", "Event", "events")
CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
SECRETS = Resource("v1", "Secret", "secrets")
CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
JOBS = Resource("batch/v1", "Job", "jobs")

Served = dict[tuple[str, str], Resource]  # Keyed by apiVersion and kind.


async def discover(client: Client) -> Served:
    """Returns every version of every kind that can be created."""
    served: Served = {}
    for root in ("/api", "/apis"):
        answer = await client.probe(root, _DISCOVERY)
        if answer.get("kind") != "APIGroupDiscoveryList":
            raise Conflict("the cluster is too old; the agent needs Kubernetes 1.30 or later")
        for group in answer["items"]:
            for version in group.get("versions") or ():
                api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                for each in version.get("resources") or ():
                    if "create" in (each.get("verbs") or ()):
                        kind, namespaced = each["responseKind"]["kind"], each["scope"] == "Namespaced"
                        served[api_version, kind] = Resource(api_version, kind, each["resource"], namespaced)
    return served
