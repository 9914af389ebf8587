"""A small database that fills every table. `python -m tests.support.released` dumps it for the tests."""

import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from dispatcher.api.agents import Position
from dispatcher.api.views import Scope
from dispatcher.store.batches import Batch, write_batch
from dispatcher.store.connection.database import open_database
from dispatcher.store.queries.lease import Lease
from dispatcher.store.queries.restore_checks import Mismatch, mark_recovered
from dispatcher.store.queries.submission_keys import SubmissionKey
from dispatcher.store.queries.tokens import Token, add_token
from dispatcher.store.schema import tables
from tests.support.postgres import PostgresServer
from tests.support.stored import TIME, full_batch

FOLDER = Path(__file__).parents[1] / "store/released"
MISMATCH = Mismatch(Position("another", 2, 41), older_copy=False)
KEY = SubmissionKey("ada", "nightly", "digest", range(1, 2))
TOKEN = Token("ada", Scope(queues=("vision",)), TIME, "digest")


def fill(url):
    """Returns the schema."""
    batch = full_batch()
    batch.keys.append(KEY)
    with open_database(url) as database, Lease(database, TIME).transaction() as connection:
        connection.execute(tables.lease.update().values(database_id="released"))
        write_batch(connection, batch)
        mark_recovered(connection)
        write_batch(connection, Batch(mismatches={"west": MISMATCH}))
        add_token(connection, TOKEN, "admin")
        return database.newest_schema


def dump_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        schema = fill(f"sqlite:///{folder}/db")
        with closing(sqlite3.connect(f"{folder}/db")) as connection:
            return f"{schema}.sqlite.sql", list(connection.iterdump())


def dump_postgres():
    with PostgresServer() as server:
        url = server.new_database()
        schema = fill(url)
        dump = subprocess.check_output(
            [server.programs / "pg_dump", "--inserts", "--no-owner", url], text=True
        )
    # Without its settings and its schema's name, any client can load it into any schema.
    noise = ("--", "\\", "SET ", "SELECT pg_catalog")
    lines = [line.replace("public.", "") for line in dump.splitlines() if line and not line.startswith(noise)]
    return f"{schema}.postgresql.sql", lines


if __name__ == "__main__":
    for name, lines in (dump_sqlite(), dump_postgres()):
        with (FOLDER / name).open("x", encoding="utf-8") as file:
            file.writelines(f"{line.rstrip()}\n" for line in lines)
