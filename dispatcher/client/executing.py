"""Runs a command in a pod to its end, for both clients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import grpc

from dispatcher.api.errors import Unavailable, refusal_from_error, was_answered
from dispatcher.api.tunnels import COMMANDS, Window, pieces
from dispatcher.api.v1.tunnels_pb2 import ExecRequest, TunnelFrame
from dispatcher.api.v1.tunnels_pb2_grpc import TunnelServiceStub
from dispatcher.client.arguments import check_type, wrong_type
from dispatcher.client.calls.base import JobRef, job_name
from dispatcher.client.results import ExecResult
from dispatcher.client.retrying import Retry
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.model.tunnels import Command, check_command


def exec_frame(job: JobRef, pod: str | None, command: Command, *, main: bool = False) -> TunnelFrame:
    check_type("pod", pod, str | None)
    check_command(command)
    request = ExecRequest(job=job_name(job), pod=pod or "", command=COMMANDS.to_proto(command), main=main)
    return TunnelFrame(exec=request)


def pause_before_reopening(retry: Retry[Any], error: grpc.RpcError) -> float:
    """For a tunnel that has yet to open. Raises if there should be no further try."""
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        raise Conflict("the dispatcher is of a release without exec and port-forward; upgrade it") from None
    if error.code() is grpc.StatusCode.INTERNAL and "execute_batch" in (error.details() or ""):
        # The call was refused while its first frame was being written, and gRPC has lost the status.
        empty = grpc.aio.Metadata()
        error = grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, empty, empty, "it hung up")
    return retry.pause_after(error)


def why_broken(error: grpc.RpcError) -> Refusal:
    """For a tunnel that was open. Its command may have run, so it is never tried again."""
    if was_answered(error):
        return refusal_from_error(error)
    return Unavailable("the connection to the dispatcher has ended")


class Execution:
    """The client sends `first`, and then what `read` returns for each frame, until there is a result."""

    def __init__(
        self, job: JobRef, command: Sequence[str], pod: str | None, input: bytes | None, retry: Retry[Any]
    ) -> None:
        check_type("command", command, tuple[str, ...])
        if not isinstance(input, bytes | None):
            raise wrong_type("input", "bytes", input)
        self.first = exec_frame(job, pod, Command(tuple(command), stdin=input is not None))
        self._retry = retry
        self.result: ExecResult | None = None
        self._pod = ""
        self._window = Window()
        self._input = (TunnelFrame(data=piece) for piece in pieces(input or b""))
        self._next = None if input is None else self._next_input()
        self._stdout, self._stderr = bytearray(), bytearray()

    def open(self, *frames: Any) -> Any:
        stub = TunnelServiceStub(self._retry.channel)
        return stub.OpenTunnel(*frames, metadata=self._retry.endpoint.metadata())

    def read(self, frame: TunnelFrame) -> list[TunnelFrame]:
        self._window.arrived(frame)
        self._pod = self._pod or frame.opened.pod
        self._stdout += frame.data
        self._stderr += frame.error_data
        if frame.HasField("exit_code"):
            self.result = ExecResult(frame.exit_code, bytes(self._stdout), bytes(self._stderr), self._pod)
            return []
        answers = [taken] if (taken := self._window.take(frame)) else []
        while self._next and self._window.spend(self._next):
            answers.append(self._next)
            self._next = None if self._next.end_of_data else self._next_input()
        return answers

    def pause_after(self, error: grpc.RpcError) -> float:
        if self._pod:  # The tunnel was open.
            raise why_broken(error) from None
        return pause_before_reopening(self._retry, error)

    def _next_input(self) -> TunnelFrame:
        return next(self._input, TunnelFrame(end_of_data=True))
