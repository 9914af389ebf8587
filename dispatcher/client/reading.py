"""Tracks how far a job's logs have been read, so that a broken call can resume where it stopped."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import grpc

from dispatcher.api.log_streams import chunk_from_proto, query_to_proto
from dispatcher.api.v1.logs_pb2 import ReadLogsResponse
from dispatcher.api.v1.logs_pb2_grpc import LogServiceStub
from dispatcher.client.arguments import check_type
from dispatcher.client.calls.base import JobRef, job_name
from dispatcher.client.retrying import Retry
from dispatcher.client.watching import OUTAGE_SECONDS
from dispatcher.model.checks import check_range
from dispatcher.model.logs import LogChunk, LogCursor, LogQuery

_MAX_INT32 = 2**31 - 1


def log_query(
    follow: bool, pod: str | None, attempt: int | None, tail: int | None, from_start: bool
) -> LogQuery:
    check_type("pod", pod, str | None)
    for field, number, least in (("attempt", attempt, 1), ("tail", tail, 0)):
        check_type(field, number, int | None)
        if number is not None:
            check_range(field, number, least, _MAX_INT32)
    return LogQuery(
        pod=pod or "",
        attempt=attempt,
        tail=tail,
        follow=bool(follow),
        after=LogCursor(attempt=1) if from_start else None,
    )


class LogReading:
    """One reading of a job's logs, over as many streams as it takes.

    The client calls `open`, and `read` for each message. If the stream fails, it sleeps for the time that
    `pause_after` returns and opens another.
    """

    def __init__(self, job: JobRef, query: LogQuery, retry: Retry[Any]) -> None:
        self._job = job_name(job)
        self._cursor = query.after or LogCursor()
        self._query = replace(query, after=self._cursor)
        self._retry = retry

    def open(self) -> Any:
        return LogServiceStub(self._retry.channel).ReadLogs(
            query_to_proto(self._job, self._query), metadata=self._retry.endpoint.metadata()
        )

    def read(self, message: ReadLogsResponse) -> LogChunk | None:
        if message.HasField("chunk"):
            chunk = chunk_from_proto(message.chunk)
            self._cursor.advance(chunk)
            return chunk
        self._job = message.job or self._job  # Resume by id, since the job's name may later mean another job.
        if self._query.follow:
            self._retry.restart(OUTAGE_SECONDS)
        return None

    def pause_after(self, error: grpc.RpcError) -> float:
        return self._retry.pause_after(error)
