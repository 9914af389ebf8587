"""Opening a database without a dispatcher, to migrate or recover it."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError

from dispatcher.model.errors import Conflict, Refusal
from dispatcher.model.fleet import Recovery
from dispatcher.server.auth.home import default_database
from dispatcher.server.leader.recovery import recover
from dispatcher.store.connection.database import Database, describe_failure, open_database
from dispatcher.store.queries.lease import Deposed, Lease

ACTOR = "(offline)"  # no token can have this name


def migrate_offline(url: str | None, home: Path) -> tuple[str, str | None]:
    """Creates or upgrades the database, and returns its name and its schema's revision."""
    if not url:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_offline(url or default_database(home)) as database:
        return database.name, database.newest_schema


def recover_offline(url: str | None, home: Path) -> tuple[str, Recovery]:
    """Accepts a restored database. This takes the lease, so a running dispatcher reloads afterwards."""
    with open_offline(url or default_database(home), create=False) as database:
        now = time.time()
        with Lease(database, now).transaction() as connection:
            return database.name, recover(connection, ACTOR, now)


@contextmanager
def open_offline(url: str | URL, create: bool = True) -> Iterator[Database]:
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
