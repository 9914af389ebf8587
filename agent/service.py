"""The agent's process, from opening its backend to exiting."""

from __future__ import annotations

import asyncio
import logging
import os
import signal
import stat
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from agent.backend import Backend
from agent.concurrency import in_own_thread, race
from agent.local.backend import LocalBackend
from agent.logs.shipper import LogShipper
from agent.measuring import send_measurements
from agent.readiness import ReadyFile
from agent.reconciler import Reconciler
from agent.stream import Stream
from agent.tunnels.server import TunnelServer
from agent.view import ClusterView
from dispatcher.api.connection import Endpoint
from dispatcher.model.agents import AgentId

log = logging.getLogger(__name__)

_LAST_REPORTS_SECONDS = 2.0


async def serve(
    cluster: str, backend: Backend, endpoints: Sequence[Endpoint], ready_file: ReadyFile | None = None
) -> None:
    """Serves the dispatcher until SIGTERM or SIGINT, and leaves the pods running."""
    signals = _catch_signals()

    async def run() -> None:
        async with _attach(cluster, backend, ClusterView(), endpoints, ready_file) as stream:
            await stream.run()

    await race(run(), signals.get())


async def serve_then_stop_pods(cluster: str, backend: LocalBackend, endpoints: Sequence[Endpoint]) -> None:
    """Serves until a signal, a refusal or a line on a piped stdin, and then stops every pod.

    If that pipe closes without a line, the parent has crashed. The pods then run on, for the next agent.
    """
    signals = _catch_signals()
    view = ClusterView()
    async with _attach(cluster, backend, view, endpoints) as stream:
        streaming = asyncio.create_task(stream.run())
        orphaned = asyncio.Event()
        await race(signals.get(), asyncio.wait([streaming]), _wait_for_parent(orphaned))
        if orphaned.is_set():
            log.warning("its parent has gone, so this agent exits; the pods run on")
        else:
            await race(backend.drain(), _kill_at_next_signal(signals, backend))
            await race(_all_settled(view, stream), asyncio.sleep(_LAST_REPORTS_SECONDS))
        streaming.cancel()
        with suppress(asyncio.CancelledError):
            await streaming


@asynccontextmanager
async def _attach(
    cluster: str,
    backend: Backend,
    view: ClusterView,
    endpoints: Sequence[Endpoint],
    ready_file: ReadyFile | None = None,
) -> AsyncIterator[Stream]:
    try:
        agent_record = await backend.open(view)
        agent = AgentId(cluster, backend.node)
        logs = LogShipper(agent, backend.logs, backend.transfers) if backend.logs else None
        ship_logs = logs.serve if logs else None
        serve_tunnels = TunnelServer(agent, backend.tunnels).serve if backend.tunnels else None
        # An attempt's record is kept until its tails are stored, so that a restart of the agent or the
        # dispatcher loses no tail.
        before_forget = logs.store_tails if logs else None
        measure = partial(send_measurements, cluster, backend.meter) if backend.meter else None
        reconciler = Reconciler(
            cluster=cluster,
            process_id=uuid.uuid4().hex,
            backend=backend,
            view=view,
            agent_record=agent_record,
            before_forget=before_forget,
        )
        try:
            yield Stream(
                endpoints,
                reconciler,
                view,
                backend.how_to_start_afresh,
                ready_file,
                alongside=[each for each in (ship_logs, serve_tunnels, measure, backend.adopt) if each],
            )
        finally:
            await reconciler.close()
    finally:
        await backend.close()


def _catch_signals() -> asyncio.Queue[int]:
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
    return signals


async def _wait_for_parent(orphaned: asyncio.Event) -> None:
    """Returns when the parent writes to a piped stdin, or dies and so closes it."""
    if not stat.S_ISFIFO(os.fstat(0).st_mode):
        await asyncio.Event().wait()
    if not await in_own_thread(os.read, 0, 1):
        orphaned.set()


async def _kill_at_next_signal(signals: asyncio.Queue[int], backend: LocalBackend) -> None:
    await signals.get()
    log.info("killing the pods at once")
    await backend.drain(kill=True)


async def _all_settled(view: ClusterView, stream: Stream) -> None:
    """Waits until the dispatcher has committed every result. The records keep any that it misses."""
    while view.reports and stream.connected:  # noqa: ASYNC110 (only the stream may clear `view.changed`)
        await asyncio.sleep(0.01)
