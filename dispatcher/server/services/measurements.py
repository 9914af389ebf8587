"""MeasurementService: agents report what pods use, and users list it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import nullcontext
from itertools import chain, islice

from dispatcher.api.measurements import POD_USES, measurements_from_proto
from dispatcher.api.v1 import measurements_pb2 as pb
from dispatcher.api.v1.measurements_pb2_grpc import MeasurementServiceServicer
from dispatcher.model.checks import quoted
from dispatcher.model.errors import NotFound
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import AttemptState
from dispatcher.server.jobs.selections import find_job, queues_under, unknown_queue
from dispatcher.server.leader.leader import Leader
from dispatcher.server.measurements.monitor import UseMonitor
from dispatcher.server.rpc.calls import Context, calling_agent, current_caller

_FEW = 20  # A report on more pods than this is bulk work, and waits for its turn.
_PODS_IN_PAGE = 250


class MeasurementService(MeasurementServiceServicer):
    def __init__(self, leader: Leader, monitor: UseMonitor) -> None:
        self._leader = leader
        self._monitor = monitor

    async def ReportMeasurements(
        self, request: pb.ReportMeasurementsRequest, context: Context
    ) -> pb.ReportMeasurementsResponse:
        calling_agent(request.cluster, "")
        async with self._leader.pacer.turn() if len(request.pods) > _FEW else nullcontext():
            self._monitor.take(request.cluster, measurements_from_proto(request))
        return pb.ReportMeasurementsResponse()

    async def ListPodUse(
        self, request: pb.ListPodUseRequest, context: Context
    ) -> AsyncIterator[pb.ListPodUseResponse]:
        latest, clock = self._monitor.latest, self._leader.clock
        running = await self._running(request)
        await self._leader.committed()
        # An attempt's pods are copied, since the engine may change the list between two pages.
        uses = chain.from_iterable(
            latest.pod_uses(job, each.snapshot(), clock.now()) for job, each in running
        )
        while True:
            async with self._leader.pacer.turn():
                page = list(map(POD_USES.to_proto, islice(uses, _PODS_IN_PAGE)))
            if not page:
                return
            yield pb.ListPodUseResponse(pods=page)

    async def _running(self, request: pb.ListPodUseRequest) -> list[tuple[Job, Attempt]]:
        leader, caller = self._leader, current_caller()
        queues = queues_under(leader, caller, request.queue) if request.queue else caller.queues
        if request.queue and request.queue not in leader.catalog.queues:
            raise unknown_queue(request.queue)
        only = await find_job(leader, caller, request.job) if request.job else None
        async with leader.pacer.turn():
            with leader.reading() as state:
                engine = state.engine.state
                if request.cluster and request.cluster not in engine.clusters:
                    raise NotFound(f"there is no cluster {quoted(request.cluster)}")
                found = [
                    (each.job, each.attempt)
                    for job_id, each in engine.allocation_of.items()
                    if each.attempt.state is AttemptState.RUNNING
                    and only in (None, job_id)
                    and request.cluster in ("", each.attempt.cluster)
                    and (queues is None or each.job.queue in queues)
                ]
            return sorted(found, key=lambda pair: pair[0].seq)
