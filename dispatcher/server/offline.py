"""Working straight on the database, for an admin who has no dispatcher or no token."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError

from dispatcher.api.views import Scope
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.model.fleet import Recovery
from dispatcher.server.auth.home import default_database
from dispatcher.server.auth.tokens import new_token
from dispatcher.server.leader.recovery import recover
from dispatcher.store.connection.database import Database, describe_failure, open_database
from dispatcher.store.queries.lease import Deposed, Lease, leaseless_transaction
from dispatcher.store.queries.tokens import Token, add_token, list_tokens, remove_token

_ACTOR = "(offline)"  # no token can have this name


def migrate_offline(url: str | None, home: Path) -> tuple[str, str | None]:
    """Creates or upgrades the database, and returns its name and its schema."""
    if not url:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _opened(url or default_database(home)) as database:
        return database.name, database.newest_schema


def recover_offline(url: str | None, home: Path) -> tuple[str, Recovery]:
    """A dispatcher that is running loses its lease to this, and so reads the database again."""
    with _opened(url or default_database(home), create=False) as database:
        now = time.time()
        with Lease(database, now).transaction() as connection:
            return database.name, recover(connection, _ACTOR, now)


def create_token_offline(
    url: str, name: str, admin: bool = False, queues: Sequence[str] = (), cluster: str = ""
) -> str:
    """Returns the secret. A dispatcher that is running accepts it at once."""
    token, secret = new_token(name, Scope(admin, tuple(queues), cluster), time.time())
    with _opened(url) as database, leaseless_transaction(database) as connection:
        add_token(connection, token, _ACTOR)
    return secret


def list_tokens_offline(url: str) -> list[Token]:
    with _opened(url, create=False) as database:
        return database.read(list_tokens)


def revoke_token_offline(url: str, name: str) -> None:
    with _opened(url, create=False) as database:
        if not database.taken:
            raise Conflict(
                "a dispatcher is running on this database; "
                "leave out --database, so that it closes the token's streams"
            )
        with leaseless_transaction(database) as connection:
            remove_token(connection, name, _ACTOR, time.time())


@contextmanager
def _opened(url: str | URL, create: bool = True) -> Iterator[Database]:
    with open_database(url, or_beside=True, create=create) as database:
        try:
            if database.schema() != database.newest_schema:
                raise Conflict(
                    f"a dispatcher is running on the database {database.name}, which it has not upgraded; "
                    "if it is of an older release, stop it first"
                )
            yield database
        except (DBAPIError, Deposed) as error:
            raise Refusal(f"cannot use the database: {describe_failure(error)}") from None
