"""TokenService: creates, lists and revokes tokens."""

from __future__ import annotations

from dispatcher.api.tokens import SCOPES, TOKENS
from dispatcher.api.v1 import tokens_pb2 as pb
from dispatcher.api.v1.tokens_pb2_grpc import TokenServiceServicer
from dispatcher.api.values import read_duration
from dispatcher.model.checks import check_name
from dispatcher.server.auth.tokens import Tokens
from dispatcher.server.leader.storage import Storage
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.store.queries.tokens import list_tokens


class TokenService(TokenServiceServicer):
    def __init__(self, tokens: Tokens, storage: Storage) -> None:
        self._tokens = tokens
        self._storage = storage

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.CreateTokenResponse:
        scope, expires = SCOPES.from_proto(request.scope), read_duration(request, "expires")
        token, secret = await self._tokens.create(request.name, scope, expires, current_caller().name)
        return pb.CreateTokenResponse(secret=secret, token=TOKENS.to_proto(token))

    async def ListTokens(self, request: pb.ListTokensRequest, context: Context) -> pb.ListTokensResponse:
        return pb.ListTokensResponse(tokens=map(TOKENS.to_proto, await self._storage.read(list_tokens)))

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> pb.RevokeTokenResponse:
        check_name("name", request.name)
        await self._tokens.revoke(request.name, current_caller().name)
        return pb.RevokeTokenResponse()
