"""How a transfer reaches the dispatcher."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import grpc
from google.protobuf.message import Message

from dispatcher.api.connection import Endpoint
from dispatcher.api.v1.files_pb2_grpc import FileServiceStub

_CALL_SECONDS = 900  # A block takes this long at about 15 KB/s. Keepalive pings notice a dead dispatcher.


class Link(ABC):
    """Threads may share one."""

    @abstractmethod
    def route(self) -> tuple[Endpoint, grpc.Channel]: ...

    @abstractmethod
    def failed(self, endpoint: Endpoint, error: grpc.RpcError) -> None:
        """Returns when the call should be made again, or raises a `Refusal`."""

    @abstractmethod
    def succeeded(self) -> None: ...

    def call(self, method: str, request: Message) -> Any:
        while True:
            endpoint, channel = self.route()
            try:
                send = getattr(FileServiceStub(channel), method)
                answer = send(request, metadata=endpoint.metadata(), timeout=_CALL_SECONDS)
            except grpc.RpcError as error:
                self.failed(endpoint, error)
            else:
                self.succeeded()
                return answer
