"""AdoptionService: agents queue the workloads that are created in their clusters."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing

from dispatcher.api.adoption import ADOPTED_JOBS, ORIGINS
from dispatcher.api.v1 import adoption_pb2 as pb
from dispatcher.api.v1.adoption_pb2_grpc import AdoptionServiceServicer
from dispatcher.server.jobs.adoptions import Adoptions
from dispatcher.server.rpc import paging
from dispatcher.server.rpc.calls import Context, calling_agent
from dispatcher.server.runtime.shielding import run_shielded


class AdoptionService(AdoptionServiceServicer):
    def __init__(self, adoptions: Adoptions) -> None:
        self._adoptions = adoptions

    async def WatchAdoptingQueues(
        self, request: pb.WatchAdoptingQueuesRequest, context: Context
    ) -> AsyncIterator[pb.WatchAdoptingQueuesResponse]:
        calling_agent(request.cluster, "")
        async for queues in self._adoptions.queues():
            yield pb.WatchAdoptingQueuesResponse(queues=queues)

    async def WatchAdoptedJobs(
        self, request: pb.WatchAdoptedJobsRequest, context: Context
    ) -> AsyncIterator[pb.WatchAdoptedJobsResponse]:
        calling_agent(request.cluster, "")
        async with aclosing(self._adoptions.jobs(request.cluster)) as changes:
            async for jobs, caught_up in changes:
                pages = list(paging.by_bytes(map(ADOPTED_JOBS.to_proto, jobs))) or [[]]
                for page in pages:
                    yield pb.WatchAdoptedJobsResponse(jobs=page, caught_up=caught_up and page is pages[-1])

    async def Adopt(self, request: pb.AdoptRequest, context: Context) -> pb.AdoptResponse:
        calling_agent(request.origin.cluster, "")
        origin = ORIGINS.from_proto(request.origin)
        return pb.AdoptResponse(job=await run_shielded(self._adoptions.adopt(origin, request.manifest)))

    async def CancelAdoptedJob(
        self, request: pb.CancelAdoptedJobRequest, context: Context
    ) -> pb.CancelAdoptedJobResponse:
        calling_agent(request.origin.cluster, "")
        await self._adoptions.cancel(ORIGINS.from_proto(request.origin))
        return pb.CancelAdoptedJobResponse()
