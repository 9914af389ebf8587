import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import create_engine, inspect, select, text

from dispatcher.api.agents import Position
from dispatcher.model.errors import Invalid, NotFound, Refusal
from dispatcher.store.connection.database import InUse, open_database
from dispatcher.store.queries.lease import Deposed, Lease, has_reached, position
from dispatcher.store.schema import tables
from tests.support.postgres import only_on


@contextmanager
def plain_connection(url):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def contents(connection):
    names = inspect(connection).get_table_names()
    return {name: connection.execute(text(f"SELECT * FROM {name}")).all() for name in names}


def indexes(connection):
    """Alembic compares neither a partial index's condition nor its method."""
    query = {
        "sqlite": "SELECT sql FROM sqlite_master WHERE type = 'index'",
        "postgresql": "SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()",
    }[connection.dialect.name]
    return set(connection.scalars(text(query)))


def test_the_migrations_make_exactly_the_tables(database):
    with database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, tables.metadata) == []
        migrated = indexes(connection)
        connection.execute(text("DROP VIEW candidates"))
        tables.metadata.drop_all(connection)
        tables.metadata.create_all(connection)
        assert indexes(connection) == migrated


@only_on("sqlite")
def test_commits_are_durable_and_the_file_is_private(database):
    def pragma(name):
        with database.transaction() as connection:
            return connection.scalar(text(f"PRAGMA {name}"))

    assert (pragma("journal_mode"), pragma("synchronous"), pragma("foreign_keys")) == ("wal", 2, 1)
    assert Path(database.name).stat().st_mode & 0o777 == 0o600


def test_a_second_dispatcher_is_refused_under_any_name_until_the_first_has_gone(url, tmp_path):
    (tmp_path / "link.db").symlink_to(tmp_path / "test.db")
    alias = url.replace("test.db", "link.db").replace("postgresql:", "postgres:") + "\n"
    with open_database(url) as first:
        identity = first.read(position).database_id
        with pytest.raises(InUse, match="another dispatcher"), open_database(alias):
            pass
    with open_database(alias) as second:
        assert second.read(position).database_id == identity


def test_of_many_that_start_at_once_one_makes_the_tables(url):
    together = threading.Barrier(4)

    def start(_):
        together.wait(20)
        with open_database(url, or_beside=True) as database:
            together.wait(20)
            return database.taken, database.read(position)

    with ThreadPoolExecutor(4) as pool:
        taken, positions = zip(*pool.map(start, range(4)), strict=True)
    assert (sum(taken), len(set(positions))) == (1, 1)


@pytest.mark.parametrize("or_beside", [False, True])
def test_a_database_from_a_newer_release_is_refused_untouched(url, or_beside):
    with open_database(url) as database, database.transaction() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        before = contents(connection)
    with pytest.raises(Refusal, match="newer release"), open_database(url, or_beside=or_beside):
        pass
    with plain_connection(url) as connection:
        assert contents(connection) == before


def test_a_migration_that_fails_leaves_nothing_half_made(url):
    with plain_connection(url) as connection:
        connection.execute(text("CREATE TABLE jobs (of_another_program TEXT)"))
    with pytest.raises(Refusal, match="already exists"), open_database(url):
        pass
    with plain_connection(url) as connection:
        assert contents(connection) == {"jobs": []}


def test_a_database_that_must_exist_is_not_made(url, tmp_path):
    with pytest.raises(NotFound, match="no dispatcher has used"), open_database(url, create=False):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "bad",
    [
        "x.db",
        "sqlite://",
        "sqlite:///:memory:",
        "mysql://me:hunter2@localhost/db",
        "postgresql://me:hunter2/db",
        "postgresql://me:p@hunter2@localhost/db",
        "host=localhost password=hunter2",
    ],
)
def test_a_bad_url_gets_an_example_and_is_not_repeated(bad):
    with pytest.raises(Invalid, match="sqlite:////var") as refusal, open_database(bad):
        pass
    assert "hunter2" not in str(refusal.value)


def test_a_file_that_cannot_be_a_database_is_refused_plainly(tmp_path):
    (tmp_path / "notes").write_text("not a database\n" * 100)
    for name, cause in [("notes", "not a database"), ("absent/x.db", "No such file")]:
        with pytest.raises(Refusal, match=cause), open_database(f"sqlite:///{tmp_path / name}"):
            pass


def advance(database, lease, commits):
    for _ in range(commits):
        with lease.transaction():
            pass
    return database.read(position)


def test_a_read_sees_one_snapshot(database):
    lease = Lease(database, now=1)
    before, later, after = database.read(lambda c: (position(c), advance(database, lease, 1), position(c)))
    assert before == after != later


def test_a_deposed_leader_commits_nothing(database):
    old, new = Lease(database, now=100), Lease(database, now=50)
    before = database.read(position)
    with pytest.raises(Deposed):
        advance(database, old, 1)
    assert new.epoch > old.epoch
    assert advance(database, new, 1) == Position(before.database_id, new.epoch, before.commit + 1)


def back_up(database):
    """Returns what restores the history."""
    saved = {
        table: database.read(lambda c, table=table: c.execute(select(table)).mappings().all())
        for table in (tables.lease, tables.epochs)
    }

    def restore():
        with database.transaction() as connection:
            for table, rows in saved.items():
                connection.execute(table.delete())
                connection.execute(table.insert(), rows)

    return restore


def test_a_leader_whose_database_goes_back_in_time_commits_nothing(database):
    lease, restore = Lease(database, now=1), back_up(database)
    advance(database, lease, 1)
    restore()
    with pytest.raises(Deposed):
        advance(database, lease, 1)


def test_a_restored_copy_is_known_even_after_its_count_has_caught_up(database):
    lease = Lease(database, now=1)
    at_backup, restore = advance(database, lease, 3), back_up(database)
    same_epoch = advance(database, lease, 1)
    next_epoch = advance(database, Lease(database, now=2), 1)
    assert all(database.read(has_reached, seen) for seen in (at_backup, same_epoch, next_epoch))
    restore()
    current = advance(database, Lease(database, now=3), 20)
    assert database.read(has_reached, at_backup)
    assert not database.read(has_reached, same_epoch)
    assert not database.read(has_reached, next_epoch)
    assert not database.read(has_reached, Position(current.database_id, 2**64 - 1, 0))
    assert not database.read(has_reached, Position("another", current.epoch, current.commit))
