"""A database that a release's dispatcher wrote opens whole, and its jobs carry on."""

import json
import shutil
import signal
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import pytest
import sqlalchemy

from dispatcher.api.views import Scope
from dispatcher.model.changes import Changes
from dispatcher.model.contact import Contact
from dispatcher.model.measurements import UseTotal
from dispatcher.model.notifications import Event
from dispatcher.server.auth.tokens import new_token
from dispatcher.store.batches import Batch, SubmittedSpec, write_batch
from dispatcher.store.connection.database import open_database
from dispatcher.store.queries import files, outbox
from dispatcher.store.queries.jobs import job_details
from dispatcher.store.queries.loading import load
from dispatcher.store.queries.secrets import Encrypted, put_secret
from dispatcher.store.queries.tokens import add_token
from dispatcher.store.queries.use_totals import save_totals
from dispatcher.store.schema import tables as schema
from tests.support.live import wait_for
from tests.support.released import MixedService, cut_to
from tests.support.stored import FULL_ATTEMPT, FULL_JOB, FULL_POD, full_batch


@dataclass
class Past:
    url: str
    admin_token: str
    output: dict  # of `history write`
    tables: dict


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def past(request, release, tmp_path_factory):
    """A database as the released dispatcher left it when it was killed."""
    folder = tmp_path_factory.mktemp("past")
    url = f"sqlite:///{folder}/database/db"
    (folder / "database").mkdir()
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    with MixedService(folder) as service:
        lag_file = service.write("lag", "86400")
        service.environment["TEST_CLOCK_LAG_FILE"] = lag_file
        with service.starting(release):
            service.serve("--database", url)
        del service.environment["TEST_CLOCK_LAG_FILE"]  # A client's deadlines need the real time.
        writer = service.spawn(release.command("history", "write", lag_file), {})
        wait_for(lambda: writer.output.endswith("\n") or writer.poll() is not None, "the history")
        assert writer.poll() is None, writer.log
        service.dispatcher.stop(signal.SIGKILL)
    return Past(url, service.admin_token, json.loads(writer.output), read_tables(url))


@pytest.fixture
def copy(past, request, tmp_path):
    """The URL of a copy that today's code has yet to open."""
    place, _, name = past.url.rpartition("/")
    if past.url.startswith("sqlite"):
        return f"sqlite:///{shutil.copytree(place.removeprefix('sqlite:///'), tmp_path / 'copy')}/{name}"
    return request.getfixturevalue("postgres").new_database(f"TEMPLATE {name}")


def read_tables(url):
    """The rows of each table and view by their keys, read without the product's code. JSON stays text."""
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    schema, tables = sqlalchemy.MetaData(), {}
    with engine.connect() as connection:
        schema.reflect(connection, views=True, only=lambda name, _: name != "alembic_version")
        for name, table in schema.tables.items():
            columns = [
                each.cast(sqlalchemy.Text) if isinstance(each.type, sqlalchemy.JSON) else each
                for each in table.c
            ]
            rows = map(dict, connection.execute(sqlalchemy.select(*columns)).mappings())
            key = [each.name for each in table.primary_key] or ["decision_id", "cluster"]  # of `candidates`
            tables[name] = {tuple(row[column] for column in key): row for row in rows}
    engine.dispose()
    return tables


def empty_columns(tables):
    filled = defaultdict(bool)
    for name, rows in tables.items():
        for row in rows.values():
            for column, value in row.items():
                filled[f"{name}.{column}"] |= value not in (None, 0, "", "[]", "{}")
    return {name for name in filled if not filled[name]}


def test_the_past_has_every_state_and_a_value_in_every_column(past):
    """Without this, the tests below could pass by comparing nothing."""
    jobs, attempts = past.tables["jobs"].values(), past.tables["attempts"].values()
    assert {job["state"] for job in jobs} == {
        *("Pending", "Starting", "Running", "Stopping", "Succeeded", "Failed", "Cancelled")
    }
    assert {job["reason"] for job in jobs if job["state"] == "Pending"} == {
        *(None, "Held", "Backoff", "WaitingForVictims")
    }
    assert {attempt["state"] for attempt in attempts} == {
        *("Claiming", "Starting", "Running", "Stopping", "Abandoned", "Ended")
    }
    assert all(past.tables.values())
    # Only a restart of the released dispatcher would fill these two.
    assert empty_columns(past.tables) == {"lease.pruned_until", "epochs.commits_before"}


def test_the_migrations_keep_every_value(past, copy):
    with open_database(copy) as database:
        assert database.schema() == database.newest_schema
    migrated = read_tables(copy)
    for name, rows in past.tables.items():
        assert migrated[name].keys() == rows.keys(), name
        assert cut_to(rows, migrated[name]) == rows, name
    assert all(job["owner"] == f"token:{job['user_name']}" for job in migrated["jobs"].values())


def test_what_is_loaded_is_what_was_stored(past, copy, tmp_path):
    """The engine reads values that no call shows, so they are written to a new database and compared."""
    with open_database(copy) as database:
        loaded = database.read(load)
        stored = loaded.stored
        specs = {job.id: database.read(job_details, job.id)[1] for job in stored.jobs}
    changes = Changes(
        jobs={job.id: job for job in stored.jobs},
        attempts={attempt.id: attempt for attempt in stored.attempts},
        queues={queue.name: queue for queue in stored.queues},
        usage=stored.usage,
        clusters={cluster.spec.name: cluster for cluster in stored.clusters},
        nodes={(cluster, node.name): node for cluster, nodes in stored.nodes.items() for node in nodes},
        settings=stored.settings,
    )
    entries = [
        SubmittedSpec(specs[job.id], job.terms, range(job.seq, job.seq + (specs[job.id].copies or 1)))
        for job in stored.jobs
        if (job.seq,) in past.tables["specs"]
    ]
    new_url = f"sqlite:///{tmp_path}/new.db"
    with open_database(new_url) as database, database.transaction() as connection:
        write_batch(connection, Batch(changes, entries, records_ids=loaded.records_ids))
    rewritten = read_tables(new_url)
    for (attempt,), row in rewritten["attempts"].items():
        row["unconfirmed"] = attempt in loaded.unconfirmed

    for name in ("jobs", "attempts", "queues", "queue_usage", "clusters", "nodes", "settings"):
        live = {key: parsed(row) for key, row in past.tables[name].items() if row.get("live", True)}
        assert cut_to(live, {key: parsed(row) for key, row in rewritten[name].items()}) == live, name
    for name in ("specs", "terms"):  # Digests are taken of this text, so not a byte of it may change.
        same_rows = {key: past.tables[name].get(key) for key in rewritten[name]}
        assert same_rows and cut_to(same_rows, rewritten[name]) == same_rows, name
    # Two columns that were swapped both in reading and in writing would pass the comparison above.
    for name, values in (("jobs", stored.jobs), ("attempts", stored.attempts)):
        rows = {row["id"]: row for row in past.tables[name].values()}
        for value in values:
            numbers = {key: cell for key, cell in rows[value.id].items() if type(cell) in (int, float)}
            assert {key: getattr(value, key, cell) for key, cell in numbers.items()} == numbers


def test_what_the_release_lacked_starts_out_neutral(past, copy):
    with open_database(copy) as database:
        stored = database.read(load).stored
    assert {(*job.setbacks, job.avoided_nodes) for job in stored.jobs} == {(0, 0, ())}
    assert {attempt.grow_after for attempt in stored.attempts} == {None}
    assert {(cluster.cordon_reason, cluster.contact) for cluster in stored.clusters} == {("", Contact())}
    assert (stored.node_records, stored.sweep_tallies) == ({}, {})
    assert stored.alive_at == max(decision["time"] for decision in past.tables["decisions"].values())


def test_the_releases_copies_become_sweeps(past, copy):
    with open_database(copy) as database:
        stored = database.read(load).stored
    tables = read_tables(copy)
    copies = [
        job
        for job in tables["jobs"].values()
        if "copies" in json.loads(tables["specs"][job["spec_id"],]["spec"])
    ]
    assert copies
    assert copies == [job for job in tables["jobs"].values() if job["sweep_id"]]
    assert sum(sweep["copies"] for sweep in tables["sweeps"].values()) == len(copies)
    assert {sweep.id: sweep.live for sweep in stored.links.sweeps} == Counter(
        job["sweep_id"] for job in copies if job["live"]
    )


def write_what_no_batch_does(connection):
    add_token(connection, new_token("scraper", Scope(read_only=True), 1, expires=60)[0], "admin")
    put_secret(connection, "token:ada", "KEY", Encrypted("key-1", b"sealed"), actor="ada", now=1)
    outbox.add_messages(connection, [("team", Event(1, "Failed", FULL_JOB.id, "train", "ada", "vision"))])
    outbox.postpone(connection, outbox.next_message(connection, "team"), 2)
    files.add_upload(connection, "upload", "token:ada", 1)
    files.add_job_files(connection, FULL_JOB.id)
    save_totals(connection, [UseTotal(FULL_ATTEMPT.id, "h100", 1, 2, {"cpu": 3}, {"cpu": 4}, 5)])
    connection.execute(schema.job_files.update().values(pruned=True))
    connection.execute(schema.subscriptions.update().values(evicted_at=1))


def test_every_table_and_column_that_the_release_lacked_takes_a_value(past, copy):
    batch, seq = full_batch(), len(past.tables["jobs"]) + 1
    batch.changes.jobs[FULL_JOB.id] = replace(FULL_JOB, seq=seq)
    batch.changes.former_pods.append((FULL_ATTEMPT.id, FULL_POD._replace(serial=1)))
    batch.entries[0] = SubmittedSpec(batch.entries[0].spec, FULL_JOB.terms, range(seq, seq + 1))
    with open_database(copy) as database:
        with database.transaction() as connection:
            write_batch(connection, batch)
            write_what_no_batch_does(connection)
        stored = database.read(load).stored
    assert batch.changes.jobs[FULL_JOB.id] in stored.jobs and FULL_ATTEMPT in stored.attempts
    assert batch.changes.clusters["east"] in stored.clusters
    assert stored.node_records == batch.changes.node_records
    written = read_tables(copy)
    assert [name for name, rows in written.items() if not rows] == []
    assert empty_columns(written) <= empty_columns(past.tables)


def parsed(row):
    return {
        column: json.loads(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
        for column, value in row.items()
    }


def test_todays_dispatcher_gives_the_same_answers_and_finishes_the_jobs(past, copy, release, service):
    """The questions come from the released client, with the tokens that the release made."""
    service.home.mkdir()
    (service.home / "token").write_text(past.admin_token)
    service.serve("--database", copy)
    assert service.admin_token == past.admin_token

    file = service.write("past.json", past.output)
    resumed = release.run("history", "resume", file, environment=service.environment)
    for subject, answer in past.output["answers"].items():
        assert answer and resumed["answers"][subject] == answer, subject
    succeed_at_once = ("succeeded", "unconfirmed", "every-field-0", "every-field-1", "manifest")
    assert resumed["outcomes"] == {
        **{name: ["succeeded"] for name in (*succeed_at_once, "starting", "overtaken", "shrunk", "claimant")},
        "failed": ["failed"],
        "cancelled": ["cancelled"],
        "stopping": ["cancelled"],
        "held": [],
        "avoiding": ["refused"],
        "backoff": ["failed", *["refused"] * 9],
        "abandoned": ["lost", "succeeded"],
        "evicted": ["preempted", "succeeded"],
    }
