"""Tokens. Only a digest of each secret is kept."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, select

from dispatcher.api.views import Scope, TokenSummary
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.store.bulk import AnyRow
from dispatcher.store.queries.audit import add_decisions
from dispatcher.store.schema.tables import tokens


@dataclass(frozen=True, slots=True)
class Token(TokenSummary):
    digest: str


def digest_of(secret: str) -> str:
    """Secrets are long and random, so a fast hash with no salt is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add_token(connection: Connection, token: Token, actor: str) -> None:
    """It replaces a token of its name that has expired."""
    connection.execute(
        tokens.delete().filter_by(name=token.name).where(tokens.c.expires_at <= token.created_at)
    )
    if connection.execute(select(tokens.c.name).filter_by(name=token.name)).first():
        raise Conflict(f"a token named {token.name!r} exists; revoke it first, or choose another name")
    connection.execute(
        tokens.insert().values(
            name=token.name,
            digest=token.digest,
            admin=token.scope.admin,
            queues=token.scope.queues,
            cluster=token.scope.cluster or None,
            created_at=token.created_at,
            expires_at=token.expires_at,
            read_only=token.scope.read_only,
        )
    )
    _audit(connection=connection, token=token, reason="Created", actor=actor, now=token.created_at)


def remove_token(connection: Connection, name: str, actor: str, now: float) -> Token:
    row = connection.execute(select(tokens).filter_by(name=name)).first()
    if row is None:
        # The error does not quote the name, in case the caller gave the secret by mistake.
        raise NotFound("no token has that name; `dispatcher token list` shows the names")
    connection.execute(tokens.delete().filter_by(name=name))
    token = _token_from(row)
    _audit(connection=connection, token=token, reason="Revoked", actor=actor, now=now)
    return token


def find_token(connection: Connection, digest: str) -> Token | None:
    row = connection.execute(select(tokens).filter_by(digest=digest)).first()
    return None if row is None else _token_from(row)


def list_tokens(connection: Connection) -> list[Token]:
    return [_token_from(row) for row in connection.execute(select(tokens).order_by(tokens.c.name))]


def _token_from(row: AnyRow) -> Token:
    return Token(
        name=row.name,
        scope=Scope(row.admin, tuple(row.queues), row.cluster or "", row.read_only),
        created_at=row.created_at,
        expires_at=row.expires_at,
        digest=row.digest,
    )


def _audit(connection: Connection, token: Token, reason: str, actor: str, now: float) -> None:
    scope = token.scope
    if scope.admin:
        reach = "an admin"
    else:
        reach = f"the cluster {scope.cluster}" if scope.cluster else f"the queues {', '.join(scope.queues)}"
    message = f"{reason.lower()} the {'read-only ' * scope.read_only}token {token.name}, for {reach}"
    if token.expires_at is not None:
        message += f", until {datetime.fromtimestamp(token.expires_at, UTC):%Y-%m-%d %H:%M:%S} UTC"
    add_decisions(connection, [Decision(now, DecisionKind.TOKEN, actor, reason=reason, message=message)])
