"""AuditService: lists past decisions."""

from __future__ import annotations

from dispatcher.api.audit import decisions_to_proto
from dispatcher.api.v1 import audit_pb2 as pb
from dispatcher.api.v1.audit_pb2_grpc import AuditServiceServicer
from dispatcher.api.values import read_time
from dispatcher.model.checks import check_name
from dispatcher.server.jobs.selections import find_job, queues_under
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc import paging
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.store.queries.audit import AuditFilter, list_decisions, with_names

_MAX_PAGE_SIZE = 200  # smaller than usual, because an admission lists every cluster as a candidate


class AuditService(AuditServiceServicer):
    def __init__(self, leader: Leader) -> None:
        self._leader = leader

    async def ListDecisions(
        self, request: pb.ListDecisionsRequest, context: Context
    ) -> pb.ListDecisionsResponse:
        caller, size = current_caller(), min(paging.page_size(request.page_size), _MAX_PAGE_SIZE)
        if request.cluster:
            check_name("cluster", request.cluster)
        chosen = AuditFilter(
            job=await find_job(self._leader, caller, request.job) if request.job else None,
            queues=queues_under(self._leader, caller, request.queue) if request.queue else None,
            cluster=request.cluster or None,
            since=read_time(request, "since"),
            until=read_time(request, "until"),
            concerning=caller.queues,
        )
        found = await self._leader.storage.read(
            list_decisions, chosen, paging.key_in(request.page_token), size + 1
        )
        visible = [caller.view_of(decision) for _, decision in found]
        shown = decisions_to_proto(await self._leader.storage.read(with_names, visible, caller.queues))
        page, token = paging.first_page(shown, [key for key, _ in found], size)
        return pb.ListDecisionsResponse(decisions=page, next_page_token=token)
