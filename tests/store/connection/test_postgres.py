import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from dispatcher.model.errors import Refusal
from dispatcher.store.connection import postgres as dialect
from dispatcher.store.connection.database import describe_failure, open_database
from dispatcher.store.queries.lease import Deposed, Lease
from tests.support.live import closed_address, wait_for
from tests.support.postgres import execute, only_on


def test_a_server_that_cannot_be_used_is_named_and_its_password_is_not(postgres):
    latin = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    with closed_address() as closed:
        for url, cause in [
            (f"postgres://dispatcher:hunter2@{postgres.address}/x", "password authentication failed"),
            (f"postgres://dispatcher@{postgres.address}/x?password=hunter2", "authentication failed"),
            (f"postgres://dispatcher:hunter2@{closed}/x", "Connection refused"),
            (f"{latin}_absent", "does not exist"),
            (f"{latin}?sslmod=hunter2", "sslmod"),
            (latin, "encoding UTF8"),
        ]:
            with pytest.raises(Refusal, match=cause) as refusal, open_database(url):
                pass
            message = str(refusal.value)
            assert "dispatcher@127.0.0.1" in message
            assert "hunter2" not in message and postgres.password not in message


def test_commits_are_durable_whatever_the_default(postgres):
    with open_database(f"{postgres.new_schema()}+-csynchronous_commit%3Doff") as database:
        assert database.read(lambda connection: connection.scalar(text("SHOW synchronous_commit"))) == "on"


@only_on("postgresql")
def test_a_failure_does_not_quote_the_row(database):
    with pytest.raises(DBAPIError) as caught, database.transaction() as connection:
        connection.execute(text("INSERT INTO specs VALUES (NULL, :spec)"), {"spec": '"hunter2"'})
    assert "hunter2" in str(caught.value.orig)
    assert "not-null" in describe_failure(caught.value) and "hunter2" not in describe_failure(caught.value)


def test_each_schema_has_a_leader_of_its_own(postgres):
    with open_database(postgres.new_schema()) as first, open_database(postgres.new_schema()) as second:
        assert first.taken and second.taken


def test_the_lock_is_kept_alive_and_goes_with_its_session(postgres, monkeypatch):
    monkeypatch.setattr(dialect, "SILENCE_SECONDS", 1.0)
    url = postgres.new_schema()
    holder = "FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory'"
    with open_database(url) as database:
        wait_for(lambda: execute(url, f"SELECT 1 {holder} AND now() - backend_start > '1.5 s'"))
        assert database.taken
        execute(url, f"SELECT pg_terminate_backend(pid) {holder}")
        wait_for(lambda: not database.taken)


def test_a_transaction_that_a_leader_left_open_does_not_keep_the_next_one_out(postgres):
    url = postgres.new_schema()
    with open_database(url) as old, open_database(url, or_beside=True) as new:
        lease = Lease(old, now=1)
        with pytest.raises(DBAPIError, match="terminating"), lease.transaction() as connection:
            connection.execute(text("INSERT INTO specs VALUES (1, '{}')"))
            old.release()
            new.take()
            Lease(new, now=2)
        with pytest.raises(Deposed), lease.transaction():
            pass
    assert execute(url, "SELECT * FROM specs") == []
