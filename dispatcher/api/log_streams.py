"""Clients' requests for logs and the chunks that answer them, to and from protobuf."""

from __future__ import annotations

from dispatcher.api.v1 import logs_pb2 as pb
from dispatcher.model.logs import LogChunk, LogCursor, LogQuery


def query_to_proto(job: str, query: LogQuery) -> pb.ReadLogsRequest:
    after = (
        pb.LogCursor(attempt=query.after.attempt, positions=query.after.positions) if query.after else None
    )
    return pb.ReadLogsRequest(
        job=job, pod=query.pod, attempt=query.attempt, tail=query.tail, follow=query.follow, after=after
    )


def query_from_proto(request: pb.ReadLogsRequest) -> LogQuery:
    after = LogCursor(request.after.attempt, dict(request.after.positions))
    return LogQuery(
        pod=request.pod,
        attempt=request.attempt if request.HasField("attempt") else None,
        tail=request.tail if request.HasField("tail") else None,
        follow=request.follow,
        after=after if after.attempt else None,
    )


def chunk_to_proto(chunk: LogChunk) -> pb.LogChunk:
    return pb.LogChunk(
        attempt=chunk.attempt, pod=chunk.pod, data=chunk.data, position=chunk.position, note=chunk.note
    )


def chunk_from_proto(chunk: pb.LogChunk) -> LogChunk:
    return LogChunk(
        attempt=chunk.attempt, pod=chunk.pod, data=chunk.data, position=chunk.position, note=chunk.note
    )
