"""Tokens and their scopes, to and from protobuf."""

from __future__ import annotations

from dispatcher.api.v1 import tokens_pb2 as pb
from dispatcher.api.values import read_time, time_to_proto
from dispatcher.api.views import Scope, TokenSummary


def scope_to_proto(scope: Scope) -> pb.Scope:
    return pb.Scope(admin=scope.admin, queues=scope.queues, cluster=scope.cluster)


def scope_from_proto(scope: pb.Scope) -> Scope:
    return Scope(scope.admin, tuple(scope.queues), scope.cluster)


def token_to_proto(token: TokenSummary) -> pb.Token:
    return pb.Token(
        name=token.name, scope=scope_to_proto(token.scope), created_at=time_to_proto(token.created_at)
    )


def token_from_proto(token: pb.Token) -> TokenSummary:
    return TokenSummary(token.name, scope_from_proto(token.scope), read_time(token, "created_at", 0))
