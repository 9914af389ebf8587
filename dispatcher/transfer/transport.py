"""How a transfer reaches the dispatcher."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from dispatcher.api.connection import Endpoint
from dispatcher.api.v1 import files_pb2

_METHODS = files_pb2.DESCRIPTOR.services_by_name["FileService"].methods_by_name
_CALL_SECONDS = 900  # A block takes this long at about 15 KB/s. Keepalive pings notice a dead dispatcher.


class Transport(ABC):
    """Threads may share one."""

    @abstractmethod
    def route(self) -> tuple[Endpoint, grpc.Channel]: ...

    @abstractmethod
    def failed(self, endpoint: Endpoint, error: grpc.RpcError) -> None:
        """Returns when the call should be made again, or raises a `Refusal`."""

    @abstractmethod
    def succeeded(self) -> None: ...

    def call(self, method: str, request: Message | bytes) -> Any:
        """The request may be serialized already."""
        described = _METHODS[method]
        path = f"/{described.containing_service.full_name}/{method}"
        data = request if isinstance(request, bytes) else request.SerializeToString()
        while True:
            endpoint, channel = self.route()
            try:
                send: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
                answer = send(data, metadata=endpoint.metadata(), timeout=_CALL_SECONDS)
            except grpc.RpcError as error:
                self.failed(endpoint, error)
            else:
                self.succeeded()
                return GetMessageClass(described.output_type).FromString(answer)
