"""Writes and reads the sweeps, and the conditions that jobs wait for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, func, select

from dispatcher.model.changes import Changes
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import Condition, DependencyWhen, LinkRecords, Sweep
from dispatcher.model.states import JobState
from dispatcher.store import bulk
from dispatcher.store.schema.tables import conditions, jobs, sweeps

COPY_NUMBER = func.coalesce(jobs.c.copy, jobs.c.seq - jobs.c.spec_id).label("copy_number")
SWEEPS = select(*sweeps.c[Sweep._fields])


def write_links(connection: Connection, changes: Changes, replaced: Sequence[str]) -> None:
    bulk.upsert(
        connection, sweeps, [each._asdict() | {"live": each.live > 0} for each in changes.sweeps.values()]
    )
    bulk.upsert(connection, conditions, list(map(_condition_row, changes.conditions.values())))
    for part in bulk.chunks(replaced):
        connection.execute(jobs.update().where(jobs.c.id.in_(part)).values(replaced=True))


def load_links(connection: Connection, live: Iterable[Job]) -> LinkRecords:
    gates = {job.links.gate for job in live if job.links.gate and not job.attempts}
    found = [Sweep._make(row) for row in connection.execute(SWEEPS.where(sweeps.c.live))]
    return LinkRecords(found, conditions_of(connection, gates))


def conditions_of(connection: Connection, gates: Iterable[str]) -> list[Condition]:
    query = select(conditions).order_by(conditions.c.gate, conditions.c.place)
    return [
        condition_from(row)
        for part in bulk.chunks(sorted(gates))
        for row in connection.execute(query.where(conditions.c.gate.in_(part)))
    ]


def sweeps_by_id(connection: Connection, ids: Iterable[str]) -> dict[str, Sweep]:
    return {
        row.id: Sweep._make(row)
        for part in bulk.chunks(sorted(ids))
        for row in connection.execute(SWEEPS.where(sweeps.c.id.in_(part)))
    }


def condition_from(row: bulk.AnyRow) -> Condition:
    gate, place, target, name, awaits, outcome = row
    return Condition(gate, place, target, name, DependencyWhen(awaits), outcome and JobState(outcome))


def _condition_row(condition: Condition) -> bulk.Values:
    return {
        "gate": condition.gate,
        "place": condition.place,
        "target": condition.target,
        "name": condition.name,
        "awaits": condition.when.value,
        "outcome": condition.outcome and condition.outcome.value,
    }
