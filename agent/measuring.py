"""Sends measurements of pods' use to the dispatcher, on a connection apart from the agent's stream."""

from __future__ import annotations

import asyncio
import logging
from typing import NoReturn, Protocol

import grpc

from dispatcher.api.connection import Endpoint
from dispatcher.api.measurements import measurements_to_proto
from dispatcher.api.v1.measurements_pb2_grpc import MeasurementServiceStub
from dispatcher.model.measurements import Measurements

log = logging.getLogger(__name__)

_CALL_SECONDS = 10.0


class Meter(Protocol):
    interval: float  # The pause between two measurements, in seconds.

    async def measure(self) -> Measurements:
        """Returns what the pods have used since the last call, leaving out what cannot be measured."""


async def send_measurements(cluster: str, meter: Meter, endpoint: Endpoint) -> NoReturn:
    """Runs until it is cancelled. No failure here may end the agent's stream, and nothing is sent twice."""
    logged = ""
    async with endpoint.async_channel() as channel:
        report = MeasurementServiceStub(channel).ReportMeasurements
        while True:
            try:
                for request in measurements_to_proto(cluster, await meter.measure()):
                    await report(request, metadata=endpoint.metadata(), timeout=_CALL_SECONDS)
            except Exception as error:
                problem = error.details() or "" if isinstance(error, grpc.aio.AioRpcError) else repr(error)
                if problem != logged:
                    log.warning("cannot report what pods use: %s", logged := problem)
            await asyncio.sleep(meter.interval)
