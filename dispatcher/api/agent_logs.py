"""Pods' output as agents send it, to and from protobuf. Reading checks each value against its limits."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dispatcher.api.v1 import agent_logs_pb2 as pb
from dispatcher.model import logs
from dispatcher.model.checks import check_range, check_text
from dispatcher.model.errors import Invalid
from dispatcher.model.logs import LogRequest, Output, Tail


def request_to_proto(id: str, request: LogRequest) -> pb.LogRequest:
    return pb.LogRequest(
        id=id,
        attempt=request.attempt,
        pod=request.pod,
        tail=request.tail,
        follow=request.follow,
        after=request.after,
        tail_bytes=request.tail_bytes,
    )


def request_from_proto(message: pb.LogRequest) -> LogRequest:
    tail = message.tail if message.HasField("tail") else None
    return LogRequest(
        attempt=message.attempt,
        pod=message.pod,
        tail=tail,
        follow=message.follow,
        after=dict(message.after),
        tail_bytes=message.tail_bytes,
    )


def output_to_proto(output: Output) -> pb.SendLogsRequest:
    if output.note:
        return pb.SendLogsRequest(note=output.note)
    return pb.SendLogsRequest(output=pb.LogOutput(pod=output.pod, data=output.data, position=output.position))


def output_from_proto(message: pb.SendLogsRequest) -> Output:
    output = message.output
    check_text("note", message.note)
    check_text("output.pod", output.pod, logs.MAX_LOG_NAME_BYTES)
    check_range("output.data", len(output.data), 0, logs.MAX_CHUNK_BYTES)
    return Output(pod=output.pod, data=output.data, position=output.position, note=message.note)


def tails_to_proto(attempt: str, tails: Iterable[Tail]) -> pb.AttemptTails:
    return pb.AttemptTails(
        attempt=attempt, tails=[pb.LogTail(pod=t.pod, data=t.data, ends=t.ends, cut=t.cut) for t in tails]
    )


def tails_from_proto(messages: Sequence[pb.AttemptTails]) -> dict[str, list[Tail]]:
    """The tails of each attempt, by the attempt's id."""
    check_range("attempts", len(messages), 0, logs.MAX_ATTEMPTS_IN_CALL)
    for message in messages:
        check_text("attempts.attempt", message.attempt)
        check_range("attempts.tails", len(message.tails), 0, logs.MAX_TAILS)
    return {message.attempt: list(map(_tail, message.tails)) for message in messages}


def _tail(message: pb.LogTail) -> Tail:
    data = message.data
    check_text("attempts.tails.pod", message.pod, logs.MAX_LOG_NAME_BYTES)
    check_range("attempts.tails.data", len(data), 1, logs.MAX_TAIL_BYTES)
    check_range("attempts.tails.ends", len(message.ends), 1, logs.MAX_TAIL_LINES)
    if len(message.ends) != data.count(b"\n") + (not data.endswith(b"\n")):
        raise Invalid("attempts.tails.ends", "must have one position for each line")
    return Tail(message.pod, data, tuple(message.ends), message.cut)
