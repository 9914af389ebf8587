"""The routes, and serving them under the same TLS rule as the API."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from dispatcher.api.addresses import split_address
from dispatcher.model.errors import Conflict
from dispatcher.server import Server

_SERVER = web.AppKey("server", Server)
_GRACE_SECONDS = 1


@asynccontextmanager
async def serve_web(server: Server, listen: str) -> AsyncIterator[str]:
    """Yields the address as bound, so with the real port."""
    server.config.check_address("--web", listen)
    app = web.Application()
    app[_SERVER] = server
    app.router.add_get("/healthz", _healthz)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_GRACE_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *split_address(listen), ssl_context=server.config.tls_context()).start()
        except OSError as error:
            raise Conflict(
                f"cannot listen on {listen}: {error.strerror}; choose another with --web"
            ) from None
        yield f"{listen.rpartition(':')[0]}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _healthz(request: web.Request) -> web.Response:
    """Needs no token, and tells little but whether changes are being accepted."""
    server = request.app[_SERVER]
    if not server.healthy():
        return web.Response(status=503, text="standby\n" if server.standing_by() else "unavailable\n")
    # Still 200: a probe that took it out of service would shut out `recover` too.
    return web.Response(text="awaiting recovery\n" if server.doubted_clusters() else "ok\n")
