"""Tunnels into Kubernetes pods, through the API server's exec and portforward subresources."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from agent.kubernetes.api import channels
from agent.kubernetes.api.channels import ChannelError, ContainerCommand, PortConnection
from agent.kubernetes.api.client import ApiClient, ApiError, Unavailable
from agent.kubernetes.api.resources import PODS
from agent.kubernetes.cache.pods import LivePod
from agent.tunnels.source import TunnelSource, TunnelTarget
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Conflict
from dispatcher.model.tunnels import Command, TunnelRequest

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_ANSWER_SECONDS = 5.0
_GRANT = "; grant the agent pods/exec and pods/portforward, as its chart does"


class KubernetesTunnels(TunnelSource):
    client: ApiClient  # Set when the backend opens.

    def __init__(self, pods_of: Callable[[str], Sequence[LivePod]]) -> None:
        self._pods_of = pods_of

    @asynccontextmanager
    async def open(self, request: TunnelRequest) -> AsyncIterator[TunnelTarget]:
        pods = self._pods_of(request.attempt)
        pod = next((pod for pod in pods if pod.serial == request.serial and pod.running), None)
        if pod is None:
            raise Conflict("the pod is not running")
        try:
            if request.command:
                async with self._start(pod, request.container, request.command) as command:
                    yield _Command(command)
            else:
                async with channels.connect_to(self.client, pod.namespace, pod.name, request.port) as port:
                    yield _Connection(port)
        except ApiError as error:
            advice = _GRANT if error.code == 403 else ""
            raise Conflict(f"cannot enter the pod {pod.name}: {error}{advice}") from None
        except (ChannelError, Unavailable) as error:
            if "connection refused" in str(error) and isinstance(error, ChannelError) and not request.command:
                raise Conflict(f"nothing in the pod {pod.booking} listens on port {request.port}") from None
            raise Conflict(str(error)) from None

    @asynccontextmanager
    async def _start(self, pod: LivePod, container: str, command: Command) -> AsyncIterator[ContainerCommand]:
        found = await self.client.find(PODS.path(pod.namespace, pod.name))
        if found is None or found["metadata"]["uid"] != pod.uid:
            raise Conflict("the pod is not running")
        container, size = container or _main_container(found), command.terminal
        if container not in (running := [each.name for each in pod.started if each.running]):
            raise Conflict(
                f"the pod has no running container {quoted(container)}; it has {', '.join(running) or 'none'}"
            )
        async with channels.exec_in(
            self.client,
            pod.namespace,
            pod.name,
            container,
            command.words,
            stdin=command.stdin,
            tty=bool(size),
        ) as started:
            if size:
                await started.resize(size.rows, size.columns)
            yield started


def _main_container(pod: Json) -> str:
    chosen = pod["metadata"].get("annotations", {}).get(_DEFAULT_CONTAINER)
    return str(chosen or pod["spec"]["containers"][0]["name"])


class _Command(TunnelTarget):
    def __init__(self, command: ContainerCommand) -> None:
        self._command = command

    async def output(self) -> AsyncIterator[tuple[bytes, bool]]:
        async for channel, data in self._command.output():
            yield data, channel == channels.STDERR
        self.exit_code = self._command.exit_code

    async def write(self, data: bytes) -> None:
        await self._command.write(data)

    async def close_input(self) -> None:
        await self._command.close_input()

    async def resize(self, rows: int, columns: int) -> None:
        await self._command.resize(rows, columns)


class _Connection(TunnelTarget):
    """Kubernetes cannot pass on the end of the input. After it, the connection ends once the pod is quiet."""

    def __init__(self, connection: PortConnection) -> None:
        self._connection = connection
        self._input_ended = False
        self._waiting: asyncio.Timeout | None = None

    async def output(self) -> AsyncIterator[tuple[bytes, bool]]:
        output = self._connection.output()
        while True:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS if self._input_ended else None) as self._waiting:
                    data = await anext(output)
            except (StopAsyncIteration, TimeoutError):
                return
            finally:
                self._waiting = None
            yield data, False

    async def write(self, data: bytes) -> None:
        await self._connection.write(data)

    async def close_input(self) -> None:
        self._input_ended = True
        if self._waiting:
            self._waiting.reschedule(asyncio.get_running_loop().time() + _ANSWER_SECONDS)
