"""Opening a database: its URL, its lock and its migrations."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.store.connection.dialect import Dialect
from dispatcher.store.connection.postgres import Postgres
from dispatcher.store.connection.sqlite import Sqlite

_MIGRATIONS = Path(__file__).parents[1] / "migrations"
_EXAMPLES = (
    "write it like sqlite:////var/lib/dispatcher/dispatcher.db or postgresql://USER:PASSWORD@HOST/NAME"
)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class InUse(Conflict):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"another dispatcher is running on the database {name}; "
            "stop it, or give this one another DISPATCHER_HOME or --database"
        )


class Database:
    def __init__(self, dialect: Dialect) -> None:
        self.name = dialect.name
        self.allows_standby = dialect.allows_standby
        self._dialect = dialect
        scripts = ScriptDirectory(str(_MIGRATIONS))
        self.newest_schema = scripts.get_current_head()
        self._known_schemas = {script.revision for script in scripts.walk_revisions()}

    def read(
        self,
        query: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Runs a query on one snapshot of the committed data. Any thread may call this."""
        with self._dialect.reader.connect() as connection:
            return query(connection, *args, **kwargs)

    def transaction(self) -> AbstractContextManager[Connection]:
        return self._dialect.writer.begin()

    def schema(self) -> str | None:
        """The schema's revision, or None for an empty database. A schema from a newer release is refused."""
        schema = self.read(lambda connection: MigrationContext.configure(connection).get_current_revision())
        if schema is not None and schema not in self._known_schemas:
            raise Refusal(
                f"the database {self.name} is from a newer release (its schema is {schema}), "
                "and was left as it is; upgrade the dispatcher"
            )
        return schema

    @property
    def taken(self) -> bool:
        return self._dialect.locked

    def take(self) -> None:
        """Locks other dispatchers out, and creates or upgrades the tables. It is safe to repeat."""
        if not (had_lock := self.taken):
            self.release()
            if not self._dialect.try_lock():
                raise InUse(self.name)
        try:
            schema = self.schema()
            self._dialect.prepare()
            if schema != self.newest_schema:
                with self.transaction() as connection:
                    command.upgrade(alembic_config(connection), "head")
        except BaseException:
            if not had_lock:
                self.release()  # Another dispatcher, perhaps a newer one, may succeed.
            raise

    def release(self) -> None:
        self._dialect.unlock()

    def close(self) -> None:
        self._dialect.reader.dispose()
        self._dialect.writer.dispose()
        self.release()


def describe_failure(error: BaseException) -> str:
    """The first line of the driver's message. The statement and later lines may quote users' data."""
    return str(error.orig if isinstance(error, DBAPIError) else error).strip().partition("\n")[0]


@contextmanager
def open_database(url: str | URL, *, or_beside: bool = False, create: bool = True) -> Iterator[Database]:
    """Opens and locks the database until the block ends.

    If another dispatcher has the lock, this raises `InUse`. With `or_beside` it yields the database instead,
    without locking or upgrading it.
    """
    dialect = _dialect_for(url)
    database = Database(dialect)
    try:
        try:
            absent = isinstance(dialect, Sqlite) and not Path(dialect.name).exists()
            if (absent or database.schema() is None) and not create:
                raise NotFound(f"no dispatcher has used the database {database.name}; check --database")
            database.take()
        except InUse:
            if not or_beside:
                raise
        except (OSError, DBAPIError, sqlite3.Error) as error:
            raise Refusal(f"cannot open the database {database.name}: {describe_failure(error)}") from None
        yield database
    finally:
        database.close()


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return config


def _dialect_for(url: str | URL) -> Dialect:
    """Chooses the dialect for a URL. No error quotes the URL, since it may hold a password."""
    try:
        # A URL from a Kubernetes Secret often ends in a newline.
        parsed = make_url(url.strip() if isinstance(url, str) else url)
    except (ArgumentError, ValueError):
        raise Invalid("database", f"this is not a database URL; {_EXAMPLES}") from None
    kind = parsed.get_backend_name().lower()
    if kind in ("postgres", "postgresql"):
        # If a password has an @, the part after it would be taken for the host and shown in errors.
        if isinstance(url, str) and url.count("@") > 1:
            raise Invalid("database", f"write an @ in a name or a password as %40, and {_EXAMPLES}")
        return Postgres(parsed)
    if kind != "sqlite":
        raise Invalid("database", f"{kind} is not supported, only SQLite and PostgreSQL; {_EXAMPLES}")
    if not parsed.database or parsed.database == ":memory:" or parsed.host or parsed.query:
        raise Invalid("database", f"the URL must name a file, and nothing else; {_EXAMPLES}")
    return Sqlite(Path(parsed.database).expanduser().resolve())
