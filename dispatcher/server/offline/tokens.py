"""Creating, listing and revoking tokens directly in the database."""

from __future__ import annotations

import time
from collections.abc import Sequence

from dispatcher.api.views import Scope
from dispatcher.model.errors import Conflict
from dispatcher.server.auth.tokens import new_token
from dispatcher.server.offline.database import ACTOR, open_offline
from dispatcher.store.queries.lease import leaseless_transaction
from dispatcher.store.queries.tokens import Token, add_token, list_tokens, remove_token


def create_token_offline(
    url: str,
    name: str,
    admin: bool = False,
    queues: Sequence[str] = (),
    cluster: str = "",
    *,
    read_only: bool = False,
    expires: float | None = None,
) -> str:
    """Returns the new token's secret. A running dispatcher accepts it at once."""
    token, secret = new_token(name, Scope(admin, tuple(queues), cluster, read_only), time.time(), expires)
    with open_offline(url) as database, leaseless_transaction(database) as connection:
        add_token(connection, token, ACTOR)
    return secret


def list_tokens_offline(url: str) -> list[Token]:
    with open_offline(url, create=False) as database:
        return database.read(list_tokens)


def revoke_token_offline(url: str, name: str) -> None:
    with open_offline(url, create=False) as database:
        if not database.taken:
            raise Conflict(
                "a dispatcher is running on this database; "
                "leave out --database, so that it closes the token's streams"
            )
        with leaseless_transaction(database) as connection:
            remove_token(connection, name, actor=ACTOR, now=time.time())
