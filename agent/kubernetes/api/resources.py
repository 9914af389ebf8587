"""The API paths of Kubernetes kinds, and discovery of the kinds that a cluster serves."""

from __future__ import annotations

from dataclasses import dataclass
from urllib.parse import quote

from agent.kubernetes.api.client import ApiClient
from dispatcher.model.errors import Conflict

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"


@dataclass(frozen=True, slots=True)
class ApiResource:
    api_version: str
    kind: str
    plural: str
    namespaced: bool = True

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["apis" if "/" in self.api_version else "api", self.api_version]
        if namespace and self.namespaced:
            parts += ["namespaces", quote(namespace, safe="")]
        return "/" + "/".join([*parts, self.plural, *([quote(name, safe="")] if name else [])])


NODES = ApiResource(api_version="v1", kind="Node", plural="nodes", namespaced=False)
NAMESPACES = ApiResource(api_version="v1", kind="Namespace", plural="namespaces", namespaced=False)
PODS = ApiResource(api_version="v1", kind="Pod", plural="pods")
EVENTS = ApiResource(api_version="v1", kind="Event", plural="events")
CONFIG_MAPS = ApiResource(api_version="v1", kind="ConfigMap", plural="configmaps")
SECRETS = ApiResource(api_version="v1", kind="Secret", plural="secrets")
VOLUME_CLAIMS = ApiResource(api_version="v1", kind="PersistentVolumeClaim", plural="persistentvolumeclaims")
VOLUMES = ApiResource(api_version="v1", kind="PersistentVolume", plural="persistentvolumes", namespaced=False)
JOBS = ApiResource(api_version="batch/v1", kind="Job", plural="jobs")

ServedKinds = dict[tuple[str, str], ApiResource]  # Keyed by apiVersion and kind.


async def discover(client: ApiClient) -> ServedKinds:
    """Returns every version of every kind that can be created."""
    served: ServedKinds = {}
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
                        served[api_version, kind] = ApiResource(
                            api_version=api_version, kind=kind, plural=each["resource"], namespaced=namespaced
                        )
    return served
