"""Tokens, their scopes and callers' identities, to and from protobuf."""

from __future__ import annotations

from dispatcher.api.messages import TIME, MessageMap
from dispatcher.api.v1 import sign_on_pb2, tokens_pb2
from dispatcher.api.views import Identity, Scope, TokenSummary

SCOPES = MessageMap(Scope, tokens_pb2.Scope)
TOKENS = MessageMap(TokenSummary, tokens_pb2.Token, conversions={"created_at": TIME, "expires_at": TIME})
IDENTITIES = MessageMap(Identity, sign_on_pb2.Identity, conversions={"expires_at": TIME})
