"""Refusals, to and from gRPC statuses with google.rpc details."""

from __future__ import annotations

import grpc
from google.rpc import code_pb2, error_details_pb2, status_pb2  # type: ignore[import-untyped]
from grpc_status import rpc_status  # type: ignore[import-untyped]

from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal


class Unauthenticated(Refusal):
    """The call has no token, or one that is unknown, revoked or expired."""


class Forbidden(Refusal):
    """The token's scope, or the person's queues and groups, do not allow the call."""


class LimitReached(Refusal):
    """The request is too large, or the dispatcher has reached a limit such as that on waiting jobs."""


class Unavailable(Refusal):
    """No dispatcher can answer now. The call may or may not have taken effect, and is safe to repeat."""


_DOMAIN = "dispatcher.api.v1"
_CODES: dict[type[Refusal], int] = {
    Invalid: code_pb2.INVALID_ARGUMENT,
    NotFound: code_pb2.NOT_FOUND,
    Conflict: code_pb2.FAILED_PRECONDITION,
    Unauthenticated: code_pb2.UNAUTHENTICATED,
    Forbidden: code_pb2.PERMISSION_DENIED,
    LimitReached: code_pb2.RESOURCE_EXHAUSTED,
    Unavailable: code_pb2.UNAVAILABLE,
}
_REFUSALS = {code: kind for kind, code in _CODES.items()}
# A status is sent in headers, where its text is escaped and appears more than once. Clients drop headers over
# 8 KiB.
_MAX_TEXT_BYTES = 900


def status_code(refusal: Refusal) -> int:
    return _CODES[_kind(refusal)]


def refusal_to_status(refusal: Refusal) -> grpc.Status:
    """The status that a server passes to `abort_with_status`."""
    status = status_pb2.Status(code=status_code(refusal), message=_shortened(str(refusal)))
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=code_pb2.Code.Name(status.code), domain=_DOMAIN)
    )
    if isinstance(refusal, Invalid):
        request = error_details_pb2.BadRequest()
        request.field_violations.add(field=_shortened(refusal.field), description=_shortened(refusal.problem))
        status.details.add().Pack(request)
    result: grpc.Status = rpc_status.to_status(status)
    return result


def refusal_from_code(code: int, message: str) -> Refusal:
    kind = _REFUSALS.get(code)
    if kind is None:
        return Refusal(f"the call failed with {code_pb2.Code.Name(code)}: {message}")
    return Invalid("", message) if kind is Invalid else kind(message)


def refusal_from_error(error: grpc.RpcError) -> Refusal:
    """The refusal that a failed call stands for, whether the call was blocking or asynchronous."""
    status = rpc_status.from_call(error)
    request = error_details_pb2.BadRequest()
    if status and any(detail.Unpack(request) for detail in status.details) and request.field_violations:
        return Invalid(request.field_violations[0].field, request.field_violations[0].description)
    return refusal_from_code(error.code().value[0], error.details() or "")


def was_answered(error: grpc.RpcError) -> bool:
    """Whether the status came from a dispatcher, and not from a failure to reach one."""
    return rpc_status.from_call(error) is not None


def _kind(refusal: Refusal) -> type[Refusal]:
    return next((kind for kind in _CODES if isinstance(refusal, kind)), Conflict)


def _shortened(text: str) -> str:
    data = text.encode(errors="replace")
    return data[:_MAX_TEXT_BYTES].decode(errors="ignore") + ("…" if len(data) > _MAX_TEXT_BYTES else "")
