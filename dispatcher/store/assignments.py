"""What a cluster should be running. Agents are told only what is read from here, and so committed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from dispatcher.api.agents import Position
from dispatcher.model.reports import Assignment
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import AttemptState, PodState
from dispatcher.store.documents import JOB_SPEC, POD
from dispatcher.store.lease import position
from dispatcher.store.rows import AnyRow
from dispatcher.store.tables import attempts, jobs, specs

_RUN = (AttemptState.STARTING, AttemptState.RUNNING)
_STOP = (AttemptState.STOPPING, AttemptState.ABANDONED)


@dataclass(frozen=True, slots=True)
class Assigned:
    position: Position
    live: dict[str, Assignment]  # by attempt
    ended: set[str]


def live_attempt_ids(connection: Connection, cluster: str) -> list[str]:
    query = select(attempts.c.id).where(attempts.c.live, attempts.c.cluster == cluster)
    return list(connection.scalars(query.order_by(attempts.c.admitted_at)))


def read_assignments(connection: Connection, cluster: str, ids: Sequence[str]) -> Assigned:
    """How these attempts stand. A claim, like another cluster's attempt, is neither live nor ended."""
    if not ids:  # as at each heartbeat
        return Assigned(position(connection), {}, set())
    query = select(attempts, jobs.c.name, jobs.c.seq, jobs.c.spec_id).join(jobs).where(attempts.c.id.in_(ids))
    found = [row for row in connection.execute(query.order_by(jobs.c.seq)) if row.cluster == cluster]
    spec_ids = {row.spec_id for row in found if row.state in _RUN}
    specs_by_id = {
        row.id: JOB_SPEC.load(row.spec)
        for row in connection.execute(select(specs).where(specs.c.id.in_(spec_ids)))
    }
    stops = {row.id: Assignment(row.id, run=False) for row in found if row.state in _STOP}
    runs = {row.id: _run(row, specs_by_id[row.spec_id]) for row in found if row.state in _RUN}
    ended = {row.id for row in found if row.state == AttemptState.ENDED}
    return Assigned(position(connection), stops | runs, ended)


def _run(row: AnyRow, spec: JobSpec) -> Assignment:
    return Assignment(
        attempt=row.id,
        run=True,
        job=row.job_id,
        job_name=row.name,
        number=row.number,
        copy=row.seq - row.spec_id,
        spec=spec,
        pods=tuple(pod for pod in map(POD.load, row.pods) if pod.state is not PodState.GONE),
        # Since the backup, an unconfirmed one may have run, ended and been forgotten.
        launched=row.running_at is not None or row.unconfirmed,
    )
