"""One control plane: starting it, setting it up for a test, and clearing it for the next."""

import itertools
import json
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from urllib3.exceptions import HTTPError

from tests.support.control_plane.api import Api, ApiError, Json, T, eventually
from tests.support.control_plane.helm import AGENT_CHART, AGENT_VALUES, render
from tests.support.control_plane.kubelet import Kubelet
from tests.support.control_plane.programs import Daemon
from tests.support.control_plane.servers import Servers

_ACCESS_KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding")


class ControlPlane:
    """`with ControlPlane() as plane:`. Its `api` and `kubeconfig` are an admin's."""

    def __init__(
        self, *, bare: bool = False, stand_in: bool = True, servers: type[Servers] = Servers
    ) -> None:
        """A bare one is only an API server: no scheduler, controllers or kubelet react to what is stored.

        Without the `stand_in` for the kubelet, the caller brings real nodes.
        """
        self._bare, self._stand_in, self._make_servers = bare, stand_in, servers

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="control-plane-")))
            self._servers = servers = self._make_servers(self.folder)
            self._serials = itertools.count()
            self._litter: list[Json] = []
            self._audited_bytes = 0
            self._startups: list[tuple[datetime, datetime]] = []
            self.kubeconfig, self.authority = servers.kubeconfig, servers.authority
            self.api = Api(servers.port, servers.ca, servers.token)
            stack.callback(self.api.close)
            for daemon in servers.all:
                stack.callback(daemon.stop)
            servers.etcd.start()
            self.start_api_server()
            if self._stand_in and not self._bare:
                self.kubelet = Kubelet(self.api, servers.certificate)
                stack.callback(self.kubelet.close)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def stop_api_server(self) -> None:
        self._servers.api_server.stop()

    def start_api_server(self) -> None:
        """A watch from before a restart has expired. Its clients restart too, to skip their backoff."""
        began = datetime.now(UTC)
        self._servers.api_server.start()
        self._await(lambda: self.api.request("GET", "/readyz"), "the API server")
        self._startups.append((began, datetime.now(UTC)))
        if not self._bare:
            _restart(self._servers.scheduler)
            self._restart_controllers()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def create(self, body: Json, namespace: str | None = None) -> Json:
        """Creates an object that `reset` deletes."""
        created = self.api.create(body, namespace)
        self._litter.append(created)
        return created

    def new_namespace(self, name: str | None = None, labels: dict[str, str] | None = None) -> str:
        """Makes a namespace in which pods can be created at once. By default, its name was never used."""
        name = name or f"test-{next(self._serials)}"
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        with suppress(ApiError):  # the controller manager was quicker
            self.api.create(
                {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, name
            )
        return name

    def add_volume(self, namespace: str, claim: str, node: str = "") -> None:
        """Makes a volume for a claim to bind to, as there is no provisioner."""
        spec = {
            "capacity": {"storage": "1Ti"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": namespace, "name": claim},
            "hostPath": {"path": str(self.folder / "volume")},
        }
        if node:
            host = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}}
        metadata = {"name": f"{namespace}-{claim}"}
        self.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})

    def install_crds(self, *kinds: str) -> None:
        """Serves kinds such as "ray.io/v1/RayJob", with any content and a status. They outlast `reset`."""
        wanted = {kind: _definition(kind) for kind in kinds}
        present = {each["metadata"]["name"] for each in self.api.list("CustomResourceDefinition")}
        new = [kind for kind, body in wanted.items() if body["metadata"]["name"] not in present]
        for kind in new:
            self.api.create(wanted[kind])
        self._await(lambda: all(self.api.request("GET", self.api.path(kind)) for kind in new), "the CRDs")
        if new and not self._bare:
            self._restart_controllers()  # or the garbage collector would take up to 30 s to learn of them

    def remove_crd(self, kind: str) -> None:
        body = _definition(kind)
        self.api.delete(body)
        self._await(lambda: not self.api.get(body["kind"], body["metadata"]["name"]), "a CRD to go")

    def agent_kubeconfig(self, namespaces: Iterable[str], **values: object) -> Path:
        """Credentials with exactly the rights that the agent's chart grants for these jobs' namespaces.

        Each call is a new installation, in a new namespace, which is the kubeconfig's default.
        """
        home = self.new_namespace()
        for body in render(AGENT_CHART, {**AGENT_VALUES, "jobNamespaces": list(namespaces), **values}, home):
            if body["kind"] in _ACCESS_KINDS:
                self.create(body, home)
        return self.service_account_kubeconfig(AGENT_CHART.name, home)

    def service_account_kubeconfig(self, name: str, namespace: str) -> Path:
        path = f"{self.api.path('ServiceAccount', namespace, name)}/token"
        token = self.api.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"]["token"]
        return self._servers.write_kubeconfig(f"{namespace}-{name}", token, namespace)

    def agent_requests(self) -> list[Json]:
        """The API server's audit events for all service accounts' requests since `reset`."""
        with self._servers.audit_log.open("rb") as log:
            log.seek(self._audited_bytes)
            return [json.loads(line) for line in log if line.endswith(b"\n")]

    def forbidden_requests(self) -> list[str]:
        """Those of `agent_requests` that RBAC refused, except while the server had yet to read its roles."""
        return [
            f"{event['verb']} {event['requestURI']}"
            for event in self.agent_requests()
            if event.get("annotations", {}).get("authorization.k8s.io/decision") == "forbid"
            and not self._came_during_startup(event)
        ]

    def reset(self) -> None:
        """Removes all nodes and pods, and what `create` made. Namespaces finish going in the background."""
        while self._litter:
            self.api.delete(self._litter.pop(0))
        for node in self.api.list("Node"):
            self.kubelet.remove_node(node["metadata"]["name"], leave_pods=True)
        self._await(self._remove_pods, "all pods to go")
        self._audited_bytes = self._servers.audit_log.stat().st_size

    def _came_during_startup(self, event: Json) -> bool:
        received = datetime.fromisoformat(event["requestReceivedTimestamp"])
        return any(began <= received <= ready for began, ready in self._startups)

    def _remove_pods(self) -> bool:
        pods = self.api.list("Pod")
        for pod in pods:
            self.api.patch(pod, {"metadata": {"finalizers": None}})
            self.api.delete(pod, grace=0)
        return not pods

    def _restart_controllers(self) -> None:
        _restart(self._servers.controller_manager)
        self.api.delete(self._await_default_account())
        self._await_default_account()  # only the new controller manager can have made this one

    def _await_default_account(self) -> Json:
        account: Json = self._await(
            lambda: self.api.get("ServiceAccount", "default", "default"), "controllers"
        )
        return account

    def _await(self, condition: Callable[[], T | None], what: str) -> T:
        def attempt() -> T | None:
            for daemon in self._servers.all:
                daemon.check()
            try:
                return condition()
            except (ApiError, HTTPError):
                return None

        return eventually(attempt, what, timeout=100)


def _restart(daemon: Daemon) -> None:
    daemon.stop()
    daemon.start()


def _definition(kind: str) -> Json:
    group, version, name = kind.split("/")
    plural = f"{name.lower()}s"
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        # A group under k8s.io, such as Spark's, needs this annotation.
        "metadata": {
            "name": f"{plural}.{group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": group,
            "scope": "Cluster" if name.startswith("Cluster") else "Namespaced",
            "names": {"kind": name, "plural": plural},
            "versions": [served],
        },
    }
