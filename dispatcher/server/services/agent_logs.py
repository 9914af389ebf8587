"""AgentLogService: agents take requests for logs, send logs, and store the tails of ended attempts."""

from __future__ import annotations

from collections.abc import AsyncIterator
from functools import partial

from dispatcher.api.agent_logs import output_from_proto, request_to_proto, tails_from_proto
from dispatcher.api.v1 import agent_logs_pb2 as pb
from dispatcher.api.v1.agent_logs_pb2_grpc import AgentLogServiceServicer
from dispatcher.model.errors import Invalid
from dispatcher.server.leader.leader import Leader
from dispatcher.server.logs.relay import LogRelay
from dispatcher.server.rpc.calls import Context, calling_agent, current_caller, current_stream
from dispatcher.store.queries.log_tails import add_tails

_BYTES_PER_ACKNOWLEDGEMENT = 128 * 2**10


class AgentLogService(AgentLogServiceServicer):
    def __init__(self, leader: Leader, relay: LogRelay) -> None:
        self._leader = leader
        self._relay = relay

    async def WatchLogRequests(
        self, request: pb.WatchLogRequestsRequest, context: Context
    ) -> AsyncIterator[pb.LogRequest]:
        with self._relay.serve(calling_agent(request.cluster, request.node)) as requests:
            while True:
                transfer = await requests.next()
                yield request_to_proto(transfer.id, transfer.request)

    async def SendLogs(
        self, request_iterator: AsyncIterator[pb.SendLogsRequest], context: Context
    ) -> AsyncIterator[pb.SendLogsResponse]:
        incoming = aiter(request_iterator)
        first = await anext(incoming, None)
        if first is None or not first.request:
            raise Invalid("request", "must be the first message of a stream")
        transfer = self._relay.unanswered(first.request)
        current_caller().check_cluster(transfer.cluster)
        transfer.stream = current_stream()
        taken = 0
        try:
            async for message in incoming:
                if message.HasField("whole"):
                    transfer.whole = message.whole
                    break
                if message.output.data or message.note:
                    await transfer.put(output_from_proto(message))
                    taken += len(message.output.data)
                if taken >= _BYTES_PER_ACKNOWLEDGEMENT:
                    yield pb.SendLogsResponse(taken=taken)
                    taken = 0
        finally:
            transfer.end()

    async def StoreLogTails(
        self, request: pb.StoreLogTailsRequest, context: Context
    ) -> pb.StoreLogTailsResponse:
        agent = calling_agent(request.cluster, request.node)
        tails = tails_from_proto(request.attempts)
        await self._leader.write(partial(add_tails, cluster=agent.cluster, node=agent.node, tails=tails))
        return pb.StoreLogTailsResponse()
