"""A small blocking client for an API server, which shares no code with the agent under test."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import urllib3

Json = dict[str, Any]
T = TypeVar("T")

_BUILT_IN = (
    "v1",
    "apps/v1",
    "batch/v1",
    "rbac.authorization.k8s.io/v1",
    "apiextensions.k8s.io/v1",
    "admissionregistration.k8s.io/v1",
    "scheduling.k8s.io/v1",
    "storage.k8s.io/v1",
    "resource.k8s.io/v1",
)


def eventually(condition: Callable[[], T | None], what: str = "a condition", timeout: float = 60) -> T:
    """The first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.1)
    return value


class ApiError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


class Api:
    """A `kind` is a built-in one's name, such as "Pod", or has its version, as in "ray.io/v1/RayJob"."""

    def __init__(self, port: int, ca: Path, token: str) -> None:
        self._pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", port, ca_certs=str(ca), maxsize=16, retries=False, timeout=60
        )
        self._authorization = f"Bearer {token}"
        self._resources: dict[str, tuple[str, str, bool]] = {}

    def close(self) -> None:
        self._pool.close()

    def request(self, method: str, path: str, body: Json | None = None) -> Any:
        """A PATCH is a JSON merge patch. The answer is parsed if it is JSON."""
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._pool.request(
            method,
            path,
            body=None if body is None else json.dumps(body),
            headers={"Authorization": self._authorization, "Content-Type": content},
        )
        if response.status >= 400:
            raise ApiError(response.status, response.data.decode())
        is_json = response.headers.get("Content-Type") == "application/json"
        return response.json() if is_json else response.data.decode()

    def watch(self, path: str, **query: str) -> Iterator[Json]:
        response = self._pool.request(
            "GET",
            f"{path}?{urlencode({'watch': 'true', **query})}",
            headers={"Authorization": self._authorization},
            preload_content=False,
            timeout=None,
        )
        with response:
            if response.status >= 400:
                raise ApiError(response.status, response.data.decode())
            pending = b""
            for chunk in response.stream():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def path(self, kind: str, namespace: str | None = None, name: str | None = None) -> str:
        if kind not in self._resources:
            self._discover(kind)
        root, plural, namespaced = self._resources[kind]
        scope = f"namespaces/{namespace}" if namespaced and namespace else None
        return "/".join(part for part in (root, scope, plural, name) if part)

    def path_of(self, body: Json) -> str:
        return self.path(_kind_of(body), body["metadata"].get("namespace"), body["metadata"]["name"])

    def create(self, body: Json, namespace: str | None = None) -> Json:
        path = self.path(_kind_of(body), body["metadata"].get("namespace", namespace))
        created: Json = self.request("POST", path, body)
        return created

    def get(self, kind: str, name: str, namespace: str | None = None) -> Json | None:
        return self._unless_missing("GET", self.path(kind, namespace, name))

    def list(self, kind: str, namespace: str | None = None, labels: str = "") -> list[Json]:
        listed = self.request("GET", f"{self.path(kind, namespace)}?{urlencode({'labelSelector': labels})}")
        identity = {"apiVersion": listed["apiVersion"], "kind": listed["kind"].removesuffix("List")}
        return [identity | item for item in listed["items"]]

    def patch(self, body: Json, change: Json) -> Json:
        patched: Json = self.request("PATCH", self.path_of(body), change)
        return patched

    def set_status(self, body: Json, status: Json) -> Json:
        patched: Json = self.request("PATCH", f"{self.path_of(body)}/status", {"status": status})
        return patched

    def delete(self, body: Json, grace: int | None = None) -> None:
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        self._unless_missing("DELETE", self.path_of(body), options)

    def evict(self, pod: Json) -> None:
        """As `kubectl drain` does."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod["metadata"]["name"]},
        }
        self.request("POST", f"{self.path_of(pod)}/eviction", eviction)

    def _unless_missing(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            answer: Json = self.request(method, path, body)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return answer

    def _discover(self, kind: str) -> None:
        version, _, name = kind.rpartition("/")
        for each in [version] if version else _BUILT_IN:
            root = f"/apis/{each}" if "/" in each else f"/api/{each}"
            for resource in self.request("GET", root)["resources"]:
                if resource["kind"] == name and "/" not in resource["name"]:
                    self._resources[kind] = (root, resource["name"], resource["namespaced"])
                    return
        raise ApiError(404, f"the kind {kind} is not served")


def _kind_of(body: Json) -> str:
    return f"{body['apiVersion']}/{body['kind']}"
