"""AgentLogService."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial

from dispatcher.api.agent_logs import output_from_proto, request_to_proto, tails_from_proto
from dispatcher.api.v1 import agent_logs_pb2 as pb
from dispatcher.api.v1.agent_logs_pb2_grpc import AgentLogServiceServicer
from dispatcher.model.checks import check_name
from dispatcher.model.errors import Invalid
from dispatcher.server.leader.commit_loop import Core
from dispatcher.server.logs.relay import Suppliers
from dispatcher.server.rpc.interceptor import Context, current_caller, current_stream
from dispatcher.store.queries.log_tails import add_tails

_BYTES_FOR_RECEIPT = 128 * 2**10


class AgentLogService(AgentLogServiceServicer):
    def __init__(self, core: Core, suppliers: Suppliers) -> None:
        self._core = core
        self._suppliers = suppliers

    async def WatchLogRequests(
        self, request: pb.WatchLogRequestsRequest, context: Context
    ) -> AsyncIterator[pb.LogRequest]:
        _check_cluster(request.cluster)
        with self._suppliers.serve(request.cluster) as supplier:
            while True:
                supply = await supplier.next()
                yield request_to_proto(supply.id, supply.request)

    async def SendLogs(
        self, request_iterator: AsyncIterator[pb.SendLogsRequest], context: Context
    ) -> AsyncIterator[pb.SendLogsResponse]:
        incoming = aiter(request_iterator)
        first = await anext(incoming, None)
        if first is None or not first.request:
            raise Invalid("request", "must be the first message of a stream")
        supply = self._suppliers.unanswered(first.request)
        current_caller().check_cluster(supply.cluster)
        supply.stream = current_stream()
        taken = 0
        try:
            async for message in incoming:
                if message.HasField("whole"):
                    supply.whole = message.whole
                    break
                if message.output.data or message.note:
                    await supply.give(output_from_proto(message))
                    taken += len(message.output.data)
                if taken >= _BYTES_FOR_RECEIPT:
                    yield pb.SendLogsResponse(taken=taken)
                    taken = 0
        finally:
            supply.end()

    async def StoreLogTails(
        self, request: pb.StoreLogTailsRequest, context: Context
    ) -> pb.StoreLogTailsResponse:
        _check_cluster(request.cluster)
        tails = tails_from_proto(request.attempts)
        await self._core.write(partial(add_tails, cluster=request.cluster, tails=tails))
        return pb.StoreLogTailsResponse()


def _check_cluster(cluster: str) -> None:
    check_name("cluster", cluster)
    current_caller().check_cluster(cluster)
