"""Builds a large database quickly: real jobs go through the service, and SQL then copies their rows."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from benchmarks import workload
from benchmarks.service import Service, batches
from benchmarks.service_agents import Clusters
from benchmarks.service_lifecycles import run_to_the_end
from dispatcher.model.specs import JobSpec

PROJECTS = 200
_REAL_FINISHED = 1_000
_REAL_WAITING = 10_000
_NODES_EACH = 200  # This is enough for the largest gang.
_INDEXES = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL"


def labelled_jobs(seed: int) -> Iterator[JobSpec]:
    for index, spec in enumerate(workload.jobs(seed)):
        yield replace(spec, labels={"project": f"project-{index % PROJECTS}"})


def fill(service: Service, clusters: int, finished: int, waiting: int) -> None:
    """Adds finished jobs, with their attempts and audit, and waiting jobs. It stops the dispatcher."""
    with service.agents(Clusters(count=clusters, nodes_each=_NODES_EACH)):
        run_to_the_end(service, batches(labelled_jobs(1), _REAL_FINISHED))
    service.await_connected(0)
    service.send(batches(labelled_jobs(2), _REAL_WAITING))
    service.kill()
    with closing(sqlite3.connect(service.home / "dispatcher.db")) as database:
        for setting in ("journal_mode = OFF", "synchronous = OFF", "cache_size = -999999", "threads = 2"):
            database.execute(f"PRAGMA {setting}")
        creations = dict(database.execute(_INDEXES))
        for name in creations:
            database.execute(f"DROP INDEX {name}")
        _multiply(database, finished, waiting)
        for creation in creations.values():
            database.execute(creation)
        database.commit()


def _multiply(database: sqlite3.Connection, finished: int, waiting: int) -> None:
    """Copies the finished jobs, and then the waiting ones, each copy into another queue to mix the work."""
    for table in ("jobs", "specs", "labels", "attempts", "decisions"):
        database.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM {table}")
        database.execute(f"DELETE FROM {table}")
    database.execute("DELETE FROM submission_keys")
    [(decisions,)] = database.execute("SELECT max(id) FROM real_decisions")

    copies = finished // _REAL_FINISHED
    database.execute(f"UPDATE rooms SET uses = uses * {copies}")
    later, ago = f"+ nth * {_REAL_FINISHED}", f"- ({copies} - nth) * 600"
    job_id = "job_id || '-' || nth"
    changes = _job_changes(later) | {time: f"{time} {ago}" for time in ("submitted_at", "finished_at")}
    _copy(database, "jobs", copies, "NOT live", changes)
    _copy(database, "specs", copies, f"id <= {_REAL_FINISHED}", {"id": f"id {later}"})
    _copy(database, "labels", copies, f"spec_id <= {_REAL_FINISHED}", {"spec_id": f"spec_id {later}"})
    changes = {time: f"{time} {ago}" for time in ("admitted_at", "running_at", "ended_at")}
    _copy(database, "attempts", copies, "1", changes | {"id": "printf('%04d', nth) || id", "job_id": job_id})
    changes = {"id": f"id + nth * {decisions}", "time": f"time {ago}", "job_id": job_id}
    changes["attempt_id"] = "printf('%04d', nth) || attempt_id"
    _copy(database, "decisions", copies, "kind IN ('admit', 'end')", changes)

    copies = waiting // _REAL_WAITING
    later = f"+ {finished - _REAL_FINISHED} + nth * {_REAL_WAITING}"
    queue = f"'team-' || ((substr({{}}, 6) + nth) % {workload.QUEUES})"
    _copy(database, "jobs", copies, "live", _job_changes(later) | {"queue": queue.format("queue")})
    spec = "json_set(spec, '$.queue', {})".format(queue.format("json_extract(spec, '$.queue')"))
    _copy(database, "specs", copies, f"id > {_REAL_FINISHED}", {"id": f"id {later}", "spec": spec})
    _copy(database, "labels", copies, f"spec_id > {_REAL_FINISHED}", {"spec_id": f"spec_id {later}"})


def _job_changes(later: str) -> dict[str, str]:
    return {
        "seq": f"seq {later}",
        "spec_id": f"spec_id {later}",
        "id": "id || '-' || nth",
        "name": f"'job-' || (seq {later})",
    }


def _copy(
    database: sqlite3.Connection, table: str, copies: int, where: str, changes: Mapping[str, str]
) -> None:
    """Inserts that many copies of the real rows. `changes` has SQL for the columns that differ by `nth`."""
    columns = [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))]
    database.execute(f"""
        WITH RECURSIVE copies(nth) AS (SELECT 0 UNION ALL SELECT nth + 1 FROM copies LIMIT {copies})
        INSERT INTO {table} ({", ".join(columns)})
        SELECT {", ".join(changes.get(column, column) for column in columns)}
        FROM copies CROSS JOIN (SELECT * FROM real_{table} WHERE {where} LIMIT -1)
    """)
