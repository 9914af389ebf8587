"""Managing tokens straight in the database, for an admin who has no dispatcher or no token."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from sqlalchemy.exc import DBAPIError

from dispatcher.api.views import Scope
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.server.tokens import new_token
from dispatcher.store.database import Database, InUse, describe_failure, open_database
from dispatcher.store.lease import leaseless_transaction
from dispatcher.store.tokens import Token, add_token, list_tokens, remove_token

_ACTOR = "(offline)"  # no token can have this name


def create_token_offline(
    url: str, name: str, admin: bool = False, queues: Sequence[str] = (), cluster: str = ""
) -> str:
    """Returns the secret. A dispatcher that is running accepts it at once."""
    token, secret = new_token(name, Scope(admin, tuple(queues), cluster), time.time())
    with _opened(url, beside_dispatcher=True) as database, leaseless_transaction(database) as connection:
        add_token(connection, token, _ACTOR)
    return secret


def list_tokens_offline(url: str) -> list[Token]:
    with _opened(url, beside_dispatcher=True) as database:
        return database.read(list_tokens)


def revoke_token_offline(url: str, name: str) -> None:
    with _opened(url, beside_dispatcher=False) as database, leaseless_transaction(database) as connection:
        remove_token(connection, name, _ACTOR, time.time())


@contextmanager
def _opened(url: str, *, beside_dispatcher: bool) -> Iterator[Database]:
    with ExitStack() as stack:
        try:
            database = stack.enter_context(open_database(url))
        except InUse:
            if not beside_dispatcher:
                raise Conflict(
                    "a dispatcher is running on this database; "
                    "leave out --database, so that it closes the token's streams"
                ) from None
            database = stack.enter_context(open_database(url, exclusive=False))
        try:
            yield database
        except DBAPIError as error:
            raise Refusal(f"cannot use the database: {describe_failure(error)}") from None
