"""Measures the real kube-scheduler's time to choose a node, by its own metrics.

It runs its default profile. The nodes and pods exist before it starts, and no controller or kubelet runs.
"""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import trustme
from prometheus_client.parser import text_string_to_metric_families

from dispatcher.model.nodes import Node
from dispatcher.model.resources import CPU, MEMORY, PODS, Amounts, Resources
from tests.support.control_plane import Api, ControlPlane
from tests.support.control_plane.programs import Daemon, free_ports

_METRIC = "scheduler_scheduling_algorithm_duration_seconds"
# This is twice kube-scheduler's default. It binds in the background, and at a higher rate the API server
# would compete with it for cores.
_REQUESTS_A_SECOND = 100
_PATIENCE = 120


def seconds_for_each_pod(nodes: list[Node], pods: list[Resources]) -> float:
    """Returns kube-scheduler's mean time for a pod, or raises unless every pod was bound."""
    with ControlPlane(bare=True) as plane, ExitStack() as stack:
        namespace = plane.new_namespace()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(partial(_add_node, plane.api), nodes))
            list(pool.map(partial(_add_pod, plane.api, namespace), range(len(pods)), pods))
        scheduler, endpoint = _start_scheduler(plane, stack)
        _await_binding(plane.api, namespace, scheduler, len(pods))
        families = text_string_to_metric_families(endpoint.request("GET", "/metrics"))
        totals = {s.name: s.value for family in families if family.name == _METRIC for s in family.samples}
    if (runs := totals[f"{_METRIC}_count"]) < len(pods):
        raise RuntimeError(f"kube-scheduler timed only {runs:g} of {len(pods)} pods")
    return totals[f"{_METRIC}_sum"] / runs


def _await_binding(api: Api, namespace: str, scheduler: Daemon, pods: int) -> None:
    """Polls late, seldom and with a small query, since the API server shares the scheduler's cores."""
    time.sleep(pods / _REQUESTS_A_SECOND)
    for _ in range(_PATIENCE):
        scheduler.check()
        if not api.request("GET", f"{api.path('Pod', namespace)}?fieldSelector=spec.nodeName%3D&limit=1")[
            "items"
        ]:
            return
        time.sleep(1)
    raise RuntimeError("kube-scheduler has not bound every pod")


def _start_scheduler(plane: ControlPlane, stack: ExitStack) -> tuple[Daemon, Api]:
    [port], authority = free_ports(1), trustme.CA()
    ca, identity = plane.folder / "scheduler-ca.pem", plane.folder / "scheduler.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(identity)
    flags: dict[str, object] = {
        "kubeconfig": plane.kubeconfig,
        "bind-address": "127.0.0.1",
        "secure-port": port,
        "tls-cert-file": identity,
        "tls-private-key-file": identity,
        "authorization-always-allow-paths": "/metrics",
        "leader-elect": "false",
        "kube-api-qps": _REQUESTS_A_SECOND,
    }
    scheduler, endpoint = Daemon("kube-scheduler", flags, plane.folder), Api(port, ca, token="")
    stack.callback(scheduler.stop)
    stack.callback(endpoint.close)
    scheduler.start()
    return scheduler, endpoint


def _add_node(api: Api, node: Node) -> None:
    room = _quantities(node.allocatable.less(node.used))
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": node.name, "labels": dict(node.labels)}
    created = api.create({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
    taints = [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in node.taints]
    # This replaces the not-ready taint that every new node gets.
    api.patch(created, {"spec": {"taints": taints}})


def _add_pod(api: Api, namespace: str, number: int, requests: Resources) -> None:
    asked = _quantities({name: amount for name, amount in requests.items() if name != PODS})
    limits = {name: amount for name, amount in asked.items() if name not in (CPU, MEMORY)}
    container = {
        "name": "main",
        "image": "registry.example/job:1",
        "resources": {"requests": asked, "limits": limits},
    }
    metadata = {"name": f"pod-{number:06d}"}  # The scheduler queues pods in the order of their names.
    api.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}},
        namespace,
    )


def _quantities(amounts: Amounts) -> dict[str, str]:
    return {name: f"{amount}m" if name == CPU else str(amount) for name, amount in amounts.items()}
