import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import create_engine, text

from dispatcher.api.agents import Position
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.store.database import InUse, open_database, sqlite_url
from dispatcher.store.lease import Deposed, Lease, has_reached, position
from dispatcher.store.tables import metadata


def test_the_migrations_make_exactly_the_tables(database):
    def indexes(connection):  # alembic does not compare a partial index's condition
        return set(connection.scalars(text("SELECT sql FROM sqlite_master WHERE type = 'index'")))

    assert database.read(lambda c: compare_metadata(MigrationContext.configure(c), metadata)) == []
    fresh = create_engine("sqlite://")
    with fresh.begin() as connection:
        metadata.create_all(connection)
        assert database.read(indexes) == indexes(connection)
    fresh.dispose()


def test_commits_are_durable_and_the_file_is_private(database, url):
    def pragma(name):
        return database.read(lambda connection: connection.scalar(text(f"PRAGMA {name}")))

    assert (pragma("journal_mode"), pragma("synchronous"), pragma("foreign_keys")) == ("wal", 2, 1)
    assert Path(url.database).stat().st_mode & 0o777 == 0o600


def test_a_second_dispatcher_is_refused_under_any_name_until_the_first_has_gone(url, tmp_path):
    (tmp_path / "link.db").symlink_to(url.database)
    alias = sqlite_url(tmp_path / "link.db")
    with open_database(url) as first:
        identity = first.read(position).database_id
        with pytest.raises(InUse, match="another dispatcher"), open_database(alias):
            pass
    with open_database(alias) as second:
        assert second.read(position).database_id == identity


def test_a_database_from_a_newer_release_is_refused_untouched(url):
    with open_database(url):
        pass
    with closing(sqlite3.connect(url.database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = Path(url.database).read_bytes()
    with pytest.raises(Refusal, match="newer release"), open_database(url):
        pass
    assert Path(url.database).read_bytes() == before


def test_a_migration_that_fails_leaves_nothing_half_made(url):
    with closing(sqlite3.connect(url.database)) as connection:
        connection.execute("CREATE TABLE jobs (of_another_program)")
        with pytest.raises(Refusal, match="already exists"), open_database(url):
            pass
        assert connection.execute("SELECT name FROM sqlite_master").fetchall() == [("jobs",)]


@pytest.mark.parametrize(
    "bad", ["x.db", "sqlite://", "sqlite:///:memory:", "mysql://me:hunter2@localhost/db"]
)
def test_a_bad_url_gets_an_example_and_is_not_repeated(bad):
    with pytest.raises(Invalid, match="sqlite:////var") as refusal, open_database(bad):
        pass
    assert "hunter2" not in str(refusal.value)


def test_a_file_that_cannot_be_a_database_is_refused_plainly(tmp_path):
    (tmp_path / "notes").write_text("not a database\n" * 100)
    for name, cause in [("notes", "not a database"), ("absent/x.db", "No such file")]:
        with pytest.raises(Refusal, match=cause), open_database(sqlite_url(tmp_path / name)):
            pass


def advance(database, lease, commits):
    for _ in range(commits):
        with lease.transaction():
            pass
    return database.read(position)


def test_a_deposed_leader_commits_nothing(database):
    old, new = Lease(database, now=100), Lease(database, now=50)
    before = database.read(position)
    with pytest.raises(Deposed):
        advance(database, old, 1)
    assert new.epoch > old.epoch
    assert advance(database, new, 1) == Position(before.database_id, new.epoch, before.commit + 1)


def test_a_restored_copy_is_known_even_after_its_count_has_caught_up(url, tmp_path):
    backup = tmp_path / "backup.db"
    with open_database(url) as database, closing(sqlite3.connect(url.database)) as source:
        lease = Lease(database, now=1)
        at_backup = advance(database, lease, 3)
        source.execute("VACUUM INTO ?", [str(backup)])
        same_epoch = advance(database, lease, 1)
        next_epoch = advance(database, Lease(database, now=2), 1)
        assert all(database.read(has_reached, seen) for seen in (at_backup, same_epoch, next_epoch))
    shutil.copy(backup, url.database)
    with open_database(url) as database:
        current = advance(database, Lease(database, now=3), 20)
        assert database.read(has_reached, at_backup)
        assert not database.read(has_reached, same_epoch)
        assert not database.read(has_reached, next_epoch)
        assert not database.read(has_reached, Position(current.database_id, 2**64 - 1, 0))
        assert not database.read(has_reached, Position("another", current.epoch, current.commit))
