"""Reads what a cluster should be running: its attempts, and the jobs and specs behind them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, Text, bindparam, case, cast, func, select

from dispatcher.api.agents import Position
from dispatcher.model.fleet import Settings
from dispatcher.model.jobs import Attempt
from dispatcher.model.specs import JobSpec
from dispatcher.store import bulk
from dispatcher.store.queries.lease import position
from dispatcher.store.queries.links import COPY_NUMBER
from dispatcher.store.queries.loading import load_settings
from dispatcher.store.schema import rows
from dispatcher.store.schema.documents import JOB_SPEC, TERMS
from dispatcher.store.schema.tables import attempts, jobs, specs, terms

_SMALL_SPEC = 8_192  # characters

_IDS: BindParameter[Sequence[Any]] = bindparam("ids")
_ATTEMPTS = select(attempts, jobs.c.terms_id).join(jobs).where(attempts.c.id.in_(_IDS))
_TERMS = select(terms).where(terms.c.id.in_(_IDS))
_JOBS = select(jobs.c.id, jobs.c.seq, jobs.c.name, jobs.c.owner, COPY_NUMBER, jobs.c.spec_id).where(
    jobs.c.id.in_(_IDS)
)
_TEXT = cast(specs.c.spec, Text)
_SMALL_SPECS = select(specs.c.id, case((func.length(_TEXT) <= _SMALL_SPEC, _TEXT))).where(
    specs.c.id.in_(_IDS)
)


@dataclass(frozen=True, slots=True)
class StoredAttempts:
    position: Position
    settings: Settings
    attempts: list[Attempt]
    unconfirmed: set[str]  # The ids of those that their agent has not confirmed since a recovery.


class JobToRun(NamedTuple):
    seq: int
    name: str
    owner: str
    copy: int
    spec_id: int
    spec: JobSpec | None  # None if it is large, since many large ones would not fit in memory together.


def live_attempt_ids(connection: Connection, cluster: str) -> list[str]:
    query = select(attempts.c.id).where(attempts.c.live, attempts.c.cluster == cluster)
    return list(connection.scalars(query.order_by(attempts.c.admitted_at)))


def read_attempts(connection: Connection, cluster: str, ids: Sequence[str]) -> StoredAttempts:
    """Those of these attempts that exist, and are this cluster's."""
    found = [row for row in connection.execute(_ATTEMPTS, {"ids": ids}).all() if row.cluster == cluster]
    used = connection.execute(_TERMS, {"ids": list({row.terms_id for row in found})})
    terms_of = {row.id: TERMS.load(row.terms) for row in used}
    return StoredAttempts(
        position=position(connection),
        settings=load_settings(connection),
        attempts=[rows.attempt_from(row, terms_of[row.terms_id]) for row in found],
        unconfirmed={row.id for row in found if row.unconfirmed},
    )


def jobs_to_run(connection: Connection, ids: Sequence[str]) -> dict[str, JobToRun]:
    """By id, what an assignment says of each job. It never changes. Copies share one spec."""
    found = [row for part in bulk.chunks(ids) for row in connection.execute(_JOBS, {"ids": part}).all()]
    small = {
        spec_id: JOB_SPEC.load(json.loads(text))
        for part in bulk.chunks(list({spec_id for *_, spec_id in found}))
        for spec_id, text in connection.execute(_SMALL_SPECS, {"ids": part}).all()
        if text
    }
    return {
        job_id: JobToRun(seq=seq, name=name, owner=owner, copy=copy, spec_id=spec_id, spec=small.get(spec_id))
        for job_id, seq, name, owner, copy, spec_id in found
    }


def read_spec(connection: Connection, spec_id: int) -> JobSpec | None:
    """Returns None if its jobs have been pruned."""
    stored = connection.scalar(select(specs.c.spec).where(specs.c.id == spec_id))
    return None if stored is None else JOB_SPEC.load(stored)
