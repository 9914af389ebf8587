"""ExplanationService: why a job waits, and dry runs of submissions and of fleet changes."""

from __future__ import annotations

import asyncio

from dispatcher.api.explanations import explanation_to_proto, preview_to_proto, share_change_to_proto
from dispatcher.api.fleet import diff_to_proto
from dispatcher.api.v1 import explanations_pb2 as pb
from dispatcher.api.v1.explanations_pb2_grpc import ExplanationServiceServicer
from dispatcher.api.v1.fleet_pb2 import ApplyFleetRequest
from dispatcher.api.v1.jobs_pb2 import SubmitJobsRequest
from dispatcher.server.auth.vault import Vault
from dispatcher.server.explain.explainer import Explainer
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.server.services.configuration import checked_fleet, diff_fleet


class ExplanationService(ExplanationServiceServicer):
    def __init__(self, leader: Leader, vault: Vault, explainer: Explainer) -> None:
        self._leader = leader
        self._vault = vault
        self._explainer = explainer

    async def ExplainJob(self, request: pb.ExplainJobRequest, context: Context) -> pb.ExplainJobResponse:
        return explanation_to_proto(await self._explainer.why(current_caller(), request.job))

    async def PreviewJobs(self, request: SubmitJobsRequest, context: Context) -> pb.PreviewJobsResponse:
        preview = await self._explainer.preview_submission(current_caller(), request)
        return await asyncio.to_thread(preview_to_proto, preview)  # a preview may list 100,000 jobs

    async def PreviewFleet(self, request: ApplyFleetRequest, context: Context) -> pb.PreviewFleetResponse:
        fleet, of_channels = await checked_fleet(self._leader, self._vault, request)
        changes = await diff_fleet(self._leader, fleet, request.prune)
        shares, warnings = await self._explainer.preview_fleet(fleet, request.prune)
        return pb.PreviewFleetResponse(
            queues=map(share_change_to_proto, shares),
            warnings=[*of_channels, *warnings],
            diff=diff_to_proto(changes),
        )
