"""Refusals cross a real connection."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from dispatcher.api.connection import SERVER_OPTIONS, find_endpoints
from dispatcher.api.errors import (
    Forbidden,
    LimitReached,
    Unauthenticated,
    Unavailable,
    refusal_from_error,
    refusal_to_status,
)
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal


def error_for(refusal):
    def refuse(request, context):
        context.abort_with_status(refusal_to_status(refusal))

    handler = grpc.method_handlers_generic_handler(
        "test", {"Call": grpc.unary_unary_rpc_method_handler(refuse)}
    )
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [handler], options=SERVER_OPTIONS)
        [endpoint] = find_endpoints(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "", "", False)
        server.start()
        try:
            with endpoint.channel() as channel, pytest.raises(grpc.RpcError) as raised:
                channel.unary_unary("/test/Call")(b"")
        finally:
            server.stop(None).wait()
    return raised.value


@pytest.mark.parametrize(
    ("refusal", "code"),
    [
        (Invalid("jobs[0].queue", "no queue is named 'é'"), "INVALID_ARGUMENT"),
        (NotFound("no such job"), "NOT_FOUND"),
        (Conflict("it runs"), "FAILED_PRECONDITION"),
        (Unauthenticated("no token"), "UNAUTHENTICATED"),
        (Forbidden("not yours"), "PERMISSION_DENIED"),
        (LimitReached("too many"), "RESOURCE_EXHAUSTED"),
        (Unavailable("shutting down"), "UNAVAILABLE"),
    ],
)
def test_a_refusal_arrives_as_itself(refusal, code):
    error, info = error_for(refusal), ErrorInfo()
    assert rpc_status.from_call(error).details[0].Unpack(info)
    assert error.code().name == info.reason == code
    received = refusal_from_error(error)
    assert (type(received), str(received), vars(received)) == (type(refusal), str(refusal), vars(refusal))


def test_any_other_refusal_is_a_failed_precondition():
    assert error_for(Refusal("no")).code() is grpc.StatusCode.FAILED_PRECONDITION


def test_a_long_text_is_cut_so_that_the_status_arrives():
    received = refusal_from_error(error_for(Invalid("界" * 50_000, "é" * 50_000)))
    assert isinstance(received, Invalid)
    assert received.problem.startswith("ééé")
    assert received.problem.endswith("…")
