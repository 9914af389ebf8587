"""Opening a database: its settings, its lock and its migrations."""

from __future__ import annotations

import fcntl
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from dispatcher.model.errors import Conflict, Invalid, Refusal

_MIGRATIONS = Path(__file__).parent / "migrations"
_BUSY_SECONDS = 10  # how long a commit waits for another program that is writing

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class InUse(Conflict):
    """A dispatcher is running on the database."""


class Database:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def read(
        self,
        query: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Runs a query on one snapshot of what is committed. Any thread may call this."""
        with self._engine.connect() as connection:
            return query(connection, *args, **kwargs)

    def transaction(self) -> AbstractContextManager[Connection]:
        return self._engine.begin()


def sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


def describe_failure(error: BaseException) -> str:
    """The driver's own words, without the statement."""
    return str(error.orig if isinstance(error, DBAPIError) else error).strip()


@contextmanager
def open_database(url: str | URL, *, exclusive: bool = True) -> Iterator[Database]:
    """Creates or upgrades the database, and keeps other dispatchers out until the block ends.

    Without `exclusive` it takes no lock and migrates nothing, so it may be used beside a dispatcher.
    """
    path = _sqlite_path(url)
    with ExitStack() as stack:
        engine = _sqlite_engine(path)
        try:
            if exclusive:
                stack.enter_context(_locked(path))
            stack.callback(engine.dispose)
            _prepare(engine, path, exclusive)
        except (OSError, DBAPIError, sqlite3.Error) as error:
            raise Refusal(f"cannot open the database {path}: {describe_failure(error)}") from None
        yield Database(engine)


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return config


def _sqlite_path(url: str | URL) -> Path:
    example = "write it like sqlite:////var/lib/dispatcher/dispatcher.db"
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise Invalid("database", f"this is not a database URL; {example}") from None
    if parsed.get_backend_name() != "sqlite":
        raise Invalid("database", f"{parsed.get_backend_name()} is not supported, only SQLite; {example}")
    if not parsed.database or parsed.database == ":memory:" or parsed.host or parsed.query:
        raise Invalid("database", f"the URL must name a file, and nothing else; {example}")
    return Path(parsed.database).expanduser().resolve()


def _sqlite_engine(path: Path) -> Engine:
    engine = create_engine(
        sqlite_url(path),
        # The driver would begin transactions only for writes, leaving out reads and migrations.
        connect_args={"isolation_level": None, "timeout": _BUSY_SECONDS, "cached_statements": 32},
        hide_parameters=True,  # specs hold users' secrets
        pool_size=8,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    # A file of its own: closing any descriptor of the database would drop SQLite's locks on it.
    with Path(f"{path}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse(
                f"another dispatcher is running on the database {path}; "
                "stop it, or give this one another DISPATCHER_HOME or --database"
            ) from None
        if not path.exists():
            path.touch(mode=0o600)
        yield


def _prepare(engine: Engine, path: Path, may_migrate: bool) -> None:
    with engine.connect() as connection:
        scripts = ScriptDirectory.from_config(alembic_config(connection))
        revision = MigrationContext.configure(connection).get_current_revision()
    if revision is not None and revision not in {script.revision for script in scripts.walk_revisions()}:
        raise Refusal(
            f"the database {path} is from a newer release (its schema is {revision}), and was left as it is; "
            "upgrade the dispatcher"
        )
    if may_migrate:
        with closing(engine.raw_connection()) as raw:  # this cannot be set inside a transaction
            raw.cursor().execute("PRAGMA journal_mode = WAL")
    if revision == scripts.get_current_head():
        return
    if not may_migrate:
        raise Refusal(f"a dispatcher of an older release is running on the database {path}; stop it first")
    with engine.begin() as connection:
        command.upgrade(alembic_config(connection), "head")
