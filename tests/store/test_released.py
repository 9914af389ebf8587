"""A database of every released schema opens, with nothing lost."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from dispatcher.api.agents import Position
from dispatcher.model.changes import Stored
from dispatcher.store.connection.database import open_database
from dispatcher.store.queries.audit import AuditFilter, list_decisions
from dispatcher.store.queries.jobs import job_details
from dispatcher.store.queries.lease import has_reached
from dispatcher.store.queries.loading import Loaded, load
from dispatcher.store.queries.submission_keys import find_key
from dispatcher.store.queries.tokens import list_tokens
from tests.support import stored
from tests.support.postgres import execute
from tests.support.released import FOLDER, KEY, MISMATCH, TOKEN

SCHEMAS = sorted({dump.name.partition(".")[0] for dump in FOLDER.iterdir()})


def test_the_newest_schema_is_among_them(database):
    assert database.newest_schema in SCHEMAS


@pytest.mark.parametrize("schema", SCHEMAS)
def test_it_opens_whole(url, schema):
    dialect, _, place = url.partition(":///" if url.startswith("sqlite") else "://")
    dump = (FOLDER / f"{schema}.{dialect}.sql").read_text("utf-8")
    if dialect == "sqlite":
        with closing(sqlite3.connect(place)) as connection:
            connection.executescript(dump)
    else:
        execute(url, dump)

    with open_database(url) as database:
        assert database.read(load) == Loaded(
            Stored(
                [stored.FULL_JOB],
                [stored.FULL_ATTEMPT],
                [stored.FULL_QUEUE],
                {"vision": stored.USAGE},
                [stored.FULL_CLUSTER],
                {"east": [stored.FULL_NODE]},
                stored.FULL_SETTINGS,
            ),
            last_seq=1,
            records_ids={"east": "r1"},
            mismatches={"west": MISMATCH},
            unconfirmed={stored.FULL_ATTEMPT.id},
        )
        summary, spec, _ = database.read(job_details, stored.FULL_JOB.id)
        assert (summary.labels, spec) == (stored.FULL_SPEC.job_labels(), stored.FULL_SPEC)
        by_name = replace(stored.FULL_DECISION, candidates=stored.FULL_DECISION.candidates[::-1])
        assert database.read(list_decisions, AuditFilter(cluster="east"), None, 9) == [(1, by_name)]
        assert (database.read(find_key, KEY.user, KEY.key), database.read(list_tokens)) == (KEY, [TOKEN])
        assert database.read(has_reached, Position("released", int(stored.TIME * 1000), 2))
