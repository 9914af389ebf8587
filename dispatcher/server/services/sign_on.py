"""SignOnService: says where to sign on, and who the caller is."""

from __future__ import annotations

from dataclasses import asdict

from dispatcher.api.tokens import IDENTITIES
from dispatcher.api.v1 import sign_on_pb2 as pb
from dispatcher.api.v1.sign_on_pb2_grpc import SignOnServiceServicer
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.server.runtime.config import SignOnConfig


class SignOnService(SignOnServiceServicer):
    def __init__(self, config: SignOnConfig | None) -> None:
        self._config = config

    async def GetProvider(self, request: pb.GetProviderRequest, context: Context) -> pb.GetProviderResponse:
        return pb.GetProviderResponse(**(asdict(self._config.registration) if self._config else {}))

    async def GetIdentity(self, request: pb.GetIdentityRequest, context: Context) -> pb.Identity:
        return IDENTITIES.to_proto(current_caller().identity())
