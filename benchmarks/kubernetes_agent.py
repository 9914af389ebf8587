"""An agent process on a large cluster: how soon it is ready, its memory, and what it sends afterwards.

Run from the repository's root: `python -m benchmarks.kubernetes_agent`. A missed target exits with 1.
The API server and etcd are real, and share the machine with the agent. Nothing else runs on the cluster.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil

from dispatcher.api.agents import (
    Hello,
    Orders,
    Position,
    Update,
    Welcome,
    decode_from_agent,
    encode_for_agent,
)
from dispatcher.api.connection import SERVER_OPTIONS
from dispatcher.api.v1.agent_pb2 import AgentMessage, DispatcherMessage
from dispatcher.api.v1.agent_pb2_grpc import AgentServiceServicer, add_AgentServiceServicer_to_server
from dispatcher.model.nodes import Node
from dispatcher.model.resources import PODS
from tests.support.control_plane import ControlPlane
from tests.support.control_plane.api import Json

TARGET_RATIO = 2  # to the time of only listing the same objects
TARGET_MEGABYTES = 300
CHANGED_NODES = 10
HEARTBEATS = 500


def node(number: int) -> Json:
    room = {"cpu": "96", "memory": "1Ti", "ephemeral-storage": "2Ti", "nvidia.com/gpu": "8", "pods": "110"}
    labels = {f"example.com/feature-{n}": "true" for n in range(20)} | {"rack": f"rack-{number // 20}"}
    images = [
        {"names": [f"registry.example/image-{n}@sha256:{n:064x}"], "sizeBytes": 10**9} for n in range(30)
    ]
    status = {"capacity": room, "allocatable": room, "images": images, **ready("2025-01-01T00:00:00Z")}
    metadata = {"name": f"node-{number}", "labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def ready(heartbeat: str) -> Json:
    return {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat}]}


def pod(number: int, nodes: int, namespace: str) -> Json:
    container = {
        "image": "registry.example/service:1",
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}-{number}"} for n in range(10)],
        "resources": {"requests": {"cpu": f"{100 + number % 50}m", "memory": "256Mi"}},
    }
    spec = {
        "nodeName": f"node-{number % nodes}",
        "containers": [{"name": n, **container} for n in ("a", "b")],
    }
    metadata = {"name": f"pod-{number}", "namespace": namespace, "labels": {"app": f"app-{number % 100}"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class Listener(AgentServiceServicer):
    """A dispatcher that assigns nothing, and counts what the agent sends."""

    def __init__(self) -> None:
        self.complete = False
        self.bytes = 0
        self.nodes: list[Node] = []

    async def Attach(
        self, requests: AsyncIterator[AgentMessage], context: object
    ) -> AsyncIterator[DispatcherMessage]:
        position = Position(database_id="benchmark", epoch=1, commit=1)
        async for request in requests:
            message = decode_from_agent(request)
            if isinstance(message, Hello):
                for answer in (Welcome(position, 600), Orders(position, complete=True)):
                    for page in encode_for_agent(answer):
                        yield page
            elif isinstance(message, Update):
                self.bytes += request.ByteSize()
                self.nodes += message.nodes
                self.complete |= message.complete

    def take(self) -> tuple[list[Node], int]:
        taken, self.nodes, self.bytes = (self.nodes, self.bytes), [], 0
        return taken


@dataclass(frozen=True)
class Figures:
    seconds: float
    cpu_seconds: float
    megabytes: float
    first: tuple[list[Node], int]  # The nodes and the number of bytes that the agent sent on connecting.
    later: tuple[list[Node], int]


def bare_list(plane: ControlPlane) -> float:
    """Times the baseline, which only fetches and parses the same pages."""
    start = time.perf_counter()
    for resource in ("nodes", "pods"):
        token = ""
        while page := plane.api.request("GET", f"/api/v1/{resource}?limit=500&continue={token}"):
            if not (token := page["metadata"].get("continue")):
                break
    return time.perf_counter() - start


async def wait_for(condition: Callable[[], bool], agent: asyncio.subprocess.Process) -> None:
    async with asyncio.timeout(300):
        while not condition():
            if agent.returncode is not None:
                sys.exit("the agent has exited")
            await asyncio.sleep(0.01)


def make_changes(plane: ControlPlane, nodes: int, pods: int, namespace: str) -> None:
    """Makes many changes that do not affect scheduling, and then a few that do."""
    for number in range(HEARTBEATS):
        plane.api.set_status(
            node(number % nodes), ready(f"2025-01-02T00:{number // 60:02}:{number % 60:02}Z")
        )
        plane.api.patch(pod(number % pods, nodes, namespace), {"metadata": {"labels": {"seen": str(number)}}})
    for number in range(CHANGED_NODES):
        plane.api.create(pod(pods + number, nodes, namespace))


async def measure(plane: ControlPlane, nodes: int, pods: int, namespace: str) -> Figures:
    listener, server = Listener(), grpc.aio.server(options=SERVER_OPTIONS)
    add_AgentServiceServicer_to_server(listener, server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    flags = ["--kubeconfig", str(plane.agent_kubeconfig([namespace])), "--job-namespace", namespace]
    variables = {"DISPATCHER_ADDRESS": f"127.0.0.1:{port}", "DISPATCHER_TOKEN": "benchmark"}
    start = time.perf_counter()
    agent = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-m", "agent", "--cluster", "large", *flags, env=variables
    )
    try:
        await wait_for(lambda: listener.complete, agent)
        seconds, first = time.perf_counter() - start, listener.take()
        cpu_seconds = sum(psutil.Process(agent.pid).cpu_times()[:2])
        await asyncio.to_thread(make_changes, plane, nodes, pods, namespace)
        await wait_for(lambda: len(listener.nodes) >= CHANGED_NODES, agent)
        return Figures(
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            megabytes=peak_megabytes(agent.pid),
            first=first,
            later=listener.take(),
        )
    finally:
        if agent.returncode is None:
            agent.terminate()
        await agent.wait()
        await server.stop(None)


def peak_megabytes(pid: int) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000)
    parser.add_argument("--pods", type=int, default=10_000)
    options = parser.parse_args()
    nodes, pods = options.nodes, options.pods
    with ControlPlane(bare=True) as plane:
        namespace = plane.new_namespace()
        with ThreadPoolExecutor(8) as pool:
            bodies = [*map(node, range(nodes)), *(pod(n, nodes, namespace) for n in range(pods))]
            list(pool.map(plane.api.create, bodies))
        baseline, load = bare_list(plane), os.getloadavg()[0]
        figures = asyncio.run(measure(plane, nodes=nodes, pods=pods, namespace=namespace))

    (first, first_bytes), (later, later_bytes) = figures.first, figures.later
    print(f"{nodes:,} nodes, {pods:,} pods; {os.cpu_count()} cores, load {load:.1f} before the agent started")
    print(f"bare list  {baseline:.1f} s")
    print(f"ready      {figures.seconds:.1f} s from exec ({figures.cpu_seconds:.1f} s of the agent's CPU)")
    print(f"memory     {figures.megabytes:.0f} MB at its peak")
    print(f"first sent {len(first):,} nodes, {first_bytes:,} bytes")
    print(
        f"then sent  {len(later)} nodes, {later_bytes:,} bytes, for {HEARTBEATS} heartbeats, "
        f"{HEARTBEATS} relabelled pods and {CHANGED_NODES} new pods"
    )
    targets = {
        "counts every node and pod": (len(first), sum(each.used[PODS] for each in first)) == (nodes, pods),
        f"is ready in {TARGET_RATIO} times the bare list": figures.seconds <= TARGET_RATIO * baseline,
        f"stays within {TARGET_MEGABYTES} MB": figures.megabytes <= TARGET_MEGABYTES,
        "sends only changes": len(later) == CHANGED_NODES,
    }
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED':10} {target}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
