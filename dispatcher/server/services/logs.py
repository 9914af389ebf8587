"""LogService: streams a job's logs to a user."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing

from dispatcher.api.log_streams import chunk_to_proto, query_from_proto
from dispatcher.api.v1 import logs_pb2 as pb
from dispatcher.api.v1.logs_pb2_grpc import LogServiceServicer
from dispatcher.server.jobs.selections import find_job
from dispatcher.server.leader.leader import Leader
from dispatcher.server.logs.job_logs import JobLogs
from dispatcher.server.rpc.calls import Context, current_caller


class LogService(LogServiceServicer):
    def __init__(self, leader: Leader, logs: JobLogs) -> None:
        self._leader = leader
        self._logs = logs

    async def ReadLogs(
        self, request: pb.ReadLogsRequest, context: Context
    ) -> AsyncIterator[pb.ReadLogsResponse]:
        caller = current_caller()
        job_id = await find_job(self._leader, caller, request.job)
        yield pb.ReadLogsResponse(job=job_id)
        async with aclosing(self._logs.read(caller, job_id, query_from_proto(request))) as chunks:
            async for chunk in chunks:
                yield pb.ReadLogsResponse(chunk=chunk_to_proto(chunk))
