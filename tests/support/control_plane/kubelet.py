"""A stand-in for every node's kubelet. It runs nothing: it writes the statuses that a real one would.

A bound pod becomes `Running` and stays so, unless its command is `sleep SECONDS`, its image is
`MISSING_IMAGE`, or it has annotations that start with `stand-in/`:

    run-for     seconds until it exits
    exit-code   what it exits with, at once unless `run-for` is given
    reason      of that exit, such as OOMKilled
    stuck       `pulling` or `terminating`
    log         what each container has printed, unless there is a `log.CONTAINER`
    last-words  what it prints as it ends

A test may put those in a manifest, or change them later with `Kubelet.tell`.
"""

import contextlib
import threading
import time
from collections.abc import Iterable, Mapping

import trustme
from urllib3.exceptions import HTTPError

from tests.support.control_plane import statuses
from tests.support.control_plane.api import Api, ApiError, Json
from tests.support.control_plane.logs import LogServer

MISSING_IMAGE = "registry.invalid/missing"
_PREFIX = "stand-in/"
_SIGTERM_EXIT = 143


class Kubelet:
    def __init__(self, api: Api, certificate: trustme.LeafCert) -> None:
        self._api = api
        self._nodes: set[str] = set()  # those that are alive
        self._pods: dict[tuple[str, str], Json] = {}  # the bound ones
        self._deleted: dict[tuple[str, str], Json] = {}  # a log that is open can be read to its end
        self.rejecting: set[str] = set()  # the nodes that admit no pod, as with a broken device plugin
        self._started: dict[str, float] = {}  # by UID
        self._closed = threading.Event()
        self._logs = LogServer(certificate, self._read_log)
        for loop in (self._watch, self._work):
            threading.Thread(target=loop, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self._logs.close()

    def add_node(
        self,
        name: str,
        resources: Mapping[str, object] | None = None,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[Json] = (),
    ) -> Json:
        amounts = {"cpu": 4, "memory": "16Gi", "pods": 110, **(resources or {})}
        room = {resource: str(amount) for resource, amount in amounts.items()}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
            "status": {
                "capacity": room,
                "allocatable": room,
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self._logs.server_port}},
                **statuses.node_condition(ready=True),
            },
        }
        self._nodes.add(name)
        # Replacing the taints removes `not-ready`, which every new node is given.
        return self._api.patch(self._api.create(node), {"spec": {"taints": list(taints)}})

    def set_ready(self, name: str, ready: bool) -> None:
        """Nothing happens to the pods of a node that is not ready: not even their deletions finish."""
        (self._nodes.add if ready else self._nodes.discard)(name)
        self._api.set_status(_node(name), statuses.node_condition(ready))

    def remove_node(self, name: str, *, leave_pods: bool = False) -> None:
        """Its pods go at once. If left, they go when Kubernetes collects them, in about a minute."""
        self._nodes.discard(name)
        self.rejecting.discard(name)
        self._api.delete(_node(name))
        for pod in () if leave_pods else self._api.list("Pod"):
            if pod["spec"].get("nodeName") == name:
                self._api.delete(pod, grace=0)

    def tell(self, pod: Json, **orders: object) -> None:
        """Sets the annotations above, as in `tell(pod, exit_code=0)`. None removes one."""
        annotations = {
            _PREFIX + key.replace("_", "-"): None if value is None else str(value)
            for key, value in orders.items()
        }
        self._api.patch(pod, {"metadata": {"annotations": annotations}})

    def _watch(self) -> None:
        bound = "spec.nodeName!="
        while not self._closed.wait(0.1):
            with contextlib.suppress(ApiError, HTTPError):  # the API server is restarting
                listed = self._api.request("GET", f"/api/v1/pods?fieldSelector={bound}")
                self._pods = {_key(pod): {"apiVersion": "v1", "kind": "Pod"} | pod for pod in listed["items"]}
                version = listed["metadata"]["resourceVersion"]
                for event in self._api.watch("/api/v1/pods", fieldSelector=bound, resourceVersion=version):
                    if event["type"] == "DELETED":
                        self._deleted[_key(event["object"])] = event["object"]
                        self._pods.pop(_key(event["object"]), None)
                    elif event["type"] != "ERROR":
                        self._pods[_key(event["object"])] = event["object"]

    def _work(self) -> None:
        acted_on: dict[str, str] = {}  # each pod's version, so as to act only once on what the watch showed
        while not self._closed.wait(0.05):
            for pod in list(self._pods.values()):
                uid, version = pod["metadata"]["uid"], pod["metadata"]["resourceVersion"]
                if pod["spec"]["nodeName"] in self._nodes and acted_on.get(uid) != version:
                    with contextlib.suppress(ApiError, HTTPError):  # it changed or went: look again
                        if self._step(pod):
                            acted_on[uid] = version

    def _step(self, pod: Json) -> bool:
        if "deletionTimestamp" not in pod["metadata"]:
            status = self._next_status(pod)
        elif _order(pod, "stuck") == "terminating":
            return False
        elif _has_ended(pod):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            self._api.request("DELETE", self._api.path_of(pod), options)
            return True
        else:
            status = statuses.ended(pod, int(_order(pod, "exit-code") or _SIGTERM_EXIT))
        if status:
            change = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}
            self._api.request("PATCH", f"{self._api.path_of(pod)}/status", change)
        return bool(status)

    def _next_status(self, pod: Json) -> Json | None:
        if pod["status"]["phase"] == "Pending":
            if pod["spec"]["nodeName"] in self.rejecting:
                return statuses.rejected()
            if _order(pod, "stuck") == "pulling" or pod["spec"]["containers"][0]["image"] == MISSING_IMAGE:
                return None if pod["status"].get("containerStatuses") else statuses.pulling(pod)
            return statuses.running(pod)
        runtime = _runtime(pod)
        if runtime is None or not _is_running(pod):
            return None
        if time.monotonic() < self._started.setdefault(pod["metadata"]["uid"], time.monotonic()) + runtime:
            return None
        return statuses.exited(pod, int(_order(pod, "exit-code") or 0), _order(pod, "reason"))

    def _read_log(self, namespace: str, name: str, container: str) -> tuple[str, bool]:
        live = self._pods.get((namespace, name))
        if not (pod := live or self._deleted.get((namespace, name))):
            return "", False
        text, is_open = _order(pod, f"log.{container}") or _order(pod, "log"), live and not _has_ended(pod)
        return (text, True) if is_open else (text + _order(pod, "last-words"), False)


def _node(name: str) -> Json:
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}


def _key(pod: Json) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


def _order(pod: Json, name: str) -> str:
    return str(pod["metadata"].get("annotations", {}).get(_PREFIX + name, ""))


def _has_ended(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _is_running(pod: Json) -> bool:
    return any("running" in each["state"] for each in pod["status"].get("containerStatuses", ()))


def _runtime(pod: Json) -> float | None:
    if _order(pod, "run-for") or _order(pod, "exit-code"):
        return float(_order(pod, "run-for") or 0)
    main = pod["spec"]["containers"][0]
    match [*main.get("command", ()), *main.get("args", ())]:
        case ["sleep", seconds] if seconds.isdigit():
            return float(seconds)
    return None
