"""Calls about tokens, sign-on and secrets."""

from __future__ import annotations

from dispatcher.api.tokens import IDENTITIES, SCOPES, TOKENS
from dispatcher.api.v1 import (
    secrets_pb2,
    sign_on_pb2,
    tokens_pb2,
)
from dispatcher.api.v1.secrets_pb2_grpc import SecretServiceStub
from dispatcher.api.v1.sign_on_pb2_grpc import SignOnServiceStub
from dispatcher.api.v1.tokens_pb2_grpc import TokenServiceStub
from dispatcher.api.values import duration_to_proto, read_time
from dispatcher.api.views import (
    Identity,
    Scope,
    TokenSummary,
)
from dispatcher.client.arguments import check_type
from dispatcher.client.calls.base import (
    Call,
    no_result,
    text_argument,
)
from dispatcher.model.checks import check_duration
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.secrets import SecretSummary, check_secret_value
from dispatcher.model.sign_on import Registration


def create_token(name: str, scope: Scope, expires: float | None) -> Call[str]:
    check_type("scope", scope, Scope)
    check_type("expires", expires, float | None)
    check_duration("expires", expires, zero=False)
    request = tokens_pb2.CreateTokenRequest(
        name=text_argument("name", name), scope=SCOPES.to_proto(scope), expires=duration_to_proto(expires)
    )

    def read(response: tokens_pb2.CreateTokenResponse) -> str:
        if (scope.read_only or expires) and not response.HasField("token"):
            raise Conflict(
                "the dispatcher is too old to limit a token, and has made one without limits, whose "
                f"secret is withheld; run `dispatcher token revoke {name}`, and upgrade the dispatcher"
            )
        return response.secret

    return Call(TokenServiceStub, "CreateToken", request, read)


def tokens() -> Call[list[TokenSummary]]:
    request = tokens_pb2.ListTokensRequest()
    return Call(TokenServiceStub, "ListTokens", request, lambda r: list(map(TOKENS.from_proto, r.tokens)))


def revoke_token(name: str) -> Call[None]:
    request = tokens_pb2.RevokeTokenRequest(name=text_argument("name", name))
    return Call(TokenServiceStub, "RevokeToken", request, no_result)


def whoami() -> Call[Identity]:
    return Call(SignOnServiceStub, "GetIdentity", sign_on_pb2.GetIdentityRequest(), IDENTITIES.from_proto)


def registration() -> Call[Registration | None]:
    def read(response: sign_on_pb2.GetProviderResponse) -> Registration | None:
        found = Registration(response.issuer, response.client_id, tuple(response.scopes))
        return found if found.issuer else None

    return Call(SignOnServiceStub, "GetProvider", sign_on_pb2.GetProviderRequest(), read)


def set_secret(name: str, value: str) -> Call[None]:
    if not isinstance(value, str):  # The usual check would quote the value.
        raise Invalid("value", f"must be a str, not {type(value).__name__}")
    check_secret_value(value)
    request = secrets_pb2.SetSecretRequest(name=text_argument("name", name), value=value)
    return Call(SecretServiceStub, "SetSecret", request, no_result)


def secrets() -> Call[list[SecretSummary]]:
    def read(response: secrets_pb2.ListSecretsResponse) -> list[SecretSummary]:
        return [SecretSummary(each.name, read_time(each, "set_at", 0)) for each in response.secrets]

    return Call(SecretServiceStub, "ListSecrets", secrets_pb2.ListSecretsRequest(), read)


def delete_secret(name: str) -> Call[None]:
    request = secrets_pb2.DeleteSecretRequest(name=text_argument("name", name))
    return Call(SecretServiceStub, "DeleteSecret", request, no_result)
