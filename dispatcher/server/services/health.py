"""The standard gRPC health service, which says whether this dispatcher accepts changes."""

from __future__ import annotations

from grpc_health.v1 import health, health_pb2  # type: ignore[import-untyped]

from dispatcher.server.auth.access import CALLS, OPEN_CALLS
from dispatcher.server.leader.leader import Leader

SERVICES = sorted({method.split("/")[1] for method in (*CALLS, *OPEN_CALLS)})


async def report_health(leader: Leader, status: health.aio.HealthServicer) -> None:
    answers = health_pb2.HealthCheckResponse
    while True:
        leader.health_changed.clear()
        for service in ("", *SERVICES):
            await status.set(service, answers.SERVING if leader.healthy else answers.NOT_SERVING)
        await leader.health_changed.wait()
