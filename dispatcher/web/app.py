"""The web port's routes, served under the same TLS rule as the API."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError

from dispatcher.api.addresses import split_address
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.server import Server
from dispatcher.web.auth.passes import Passes
from dispatcher.web.auth.sessions import PASSES, SERVER
from dispatcher.web.metrics import CONTENT_TYPE, Metrics
from dispatcher.web.middleware import (
    Page,
    add_headers,
    authenticated,
    caller_of,
    refusals_as_pages,
    status_of,
)
from dispatcher.web.page_context import QUEUE_HISTORY
from dispatcher.web.pages import actions, audit, fleet, job, jobs, logs, queues, sign_in, sweeps
from dispatcher.web.queue_history import QueueHistory, keep_sampling

_METRICS = web.AppKey("metrics", Metrics)
_GRACE_SECONDS = 1
_MAX_FORM_BYTES = 2**14

# Each page, and the gRPC call that shows the same data. Whoever may make that call may see the page.
_PAGES: dict[str, tuple[Page, str]] = {
    "/": (fleet.fleet_page, "FleetService/ListClusters"),
    "/clusters/{cluster:[^/]+}": (fleet.cluster_page, "FleetService/ListClusters"),
    "/queues": (queues.queues_page, "FleetService/ListQueues"),
    "/jobs": (jobs.jobs_page, "JobService/ListJobs"),
    "/jobs/{job:[^/]+}": (job.job_page, "JobService/GetJob"),
    "/sweeps/{sweep:[^/]+}": (sweeps.sweep_page, "JobService/GetSweep"),
    "/jobs/{job:[^/]+}/logs": (logs.logs_page, "LogService/ReadLogs"),
    "/jobs/{job:[^/]+}/logs/download": (logs.download, "LogService/ReadLogs"),
    "/audit": (audit.audit_page, "AuditService/ListDecisions"),
}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Filters out malformed requests, which aiohttp would log with their bytes and so perhaps a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_log = logging.getLogger(__name__)
_log.addFilter(_is_our_fault)


def make_app(server: Server) -> web.Application:
    app = web.Application(middlewares=[refusals_as_pages], client_max_size=_MAX_FORM_BYTES)
    app[SERVER] = server
    app[PASSES] = Passes(server.key)
    app[QUEUE_HISTORY] = QueueHistory(server.leader.clock.now())
    app[_METRICS] = Metrics(server)
    app.on_response_prepare.append(add_headers)
    for path, (page, call) in _PAGES.items():
        app.router.add_get(path, authenticated(page, call))
    for name, action in actions.ACTIONS.items():
        handler = authenticated(actions.action_handler(action), f"JobService/{action.call}")
        app.router.add_post(f"/jobs/{{job:[^/]+}}/{name}", handler)
    app.router.add_get("/metrics", _metrics)
    app.router.add_get("/healthz", _healthz)
    app.router.add_get("/sign-in", sign_in.by_link)
    app.router.add_post("/sign-in", sign_in.by_form)
    app.router.add_post("/sign-out", sign_in.sign_out)
    if server.credentials.sign_on:
        from dispatcher.web.pages.sign_on import SignOnPages

        SignOnPages(server.credentials.sign_on).add_to(app)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    return app


@asynccontextmanager
async def serve_web(server: Server, listen: str) -> AsyncIterator[str]:
    """Serves until the block ends. Yields the address, with the port that was actually bound."""
    server.config.check_address("--web", listen)
    app = make_app(server)
    runner = web.AppRunner(app, access_log=None, logger=_log, shutdown_timeout=_GRACE_SECONDS)
    await runner.setup()
    sampling = asyncio.create_task(keep_sampling(server.leader, app[QUEUE_HISTORY]))
    try:
        try:
            await web.TCPSite(runner, *split_address(listen), ssl_context=server.config.tls_context()).start()
        except OSError as error:
            raise Conflict(
                f"cannot listen on {listen}: {error.strerror}; choose another with --web"
            ) from None
        yield f"{listen.rpartition(':')[0]}:{runner.addresses[0][1]}"
    finally:
        sampling.cancel()
        await runner.cleanup()


async def _metrics(request: web.Request) -> web.Response:
    metrics, headers = request.app[_METRICS], {hdrs.CONTENT_TYPE: CONTENT_TYPE}
    # An unhealthy dispatcher may be unable to check a token, but monitoring must still see its health.
    if not request.app[SERVER].healthy():
        return web.Response(body=metrics.render_health(), headers=headers)
    try:
        _, caller = await caller_of(request, "FleetService/ListQueues")
        return web.Response(body=await metrics.render(caller.queues), headers=headers)
    except Refusal as refusal:
        message = str(refusal) or "send the header `Authorization: Bearer TOKEN`"
        return web.Response(status=status_of(refusal), text=f"{message}\n")


async def _healthz(request: web.Request) -> web.Response:
    """Says whether changes are being accepted. It needs no token."""
    server = request.app[SERVER]
    if not server.healthy():
        return web.Response(status=503, text="standby\n" if server.standing_by() else "unavailable\n")
    # Awaiting recovery is still 200. If a probe took the dispatcher out of service, `recover` could not reach
    # it.
    return web.Response(text="awaiting recovery\n" if server.mismatched_clusters() else "ok\n")
