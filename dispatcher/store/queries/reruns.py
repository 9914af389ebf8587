"""Reads what a rerun needs: the earlier jobs, those that their failure cancelled, and their specs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from dispatcher.model.pipelines import Condition, DependencyWhen, Sweep
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import JobState, Reason
from dispatcher.store import bulk
from dispatcher.store.queries.links import COPY_NUMBER, conditions_of, sweeps_by_id
from dispatcher.store.queries.targets import ORIGIN, Target, read_targets
from dispatcher.store.schema.documents import JOB_SPEC
from dispatcher.store.schema.tables import conditions, jobs, specs, sweeps

_EARLIER = select(
    *jobs.c["seq", "id", "name", "user_name", "owner", "queue", "state", "replaced", "spec_id"],
    *(jobs.c.sweep_id, jobs.c.gate, ORIGIN, COPY_NUMBER),
)
_GATES_AFTER = select(conditions.c.gate).where(
    conditions.c.target.in_(bindparam("targets")), conditions.c.awaits != DependencyWhen.ENDED.value
)
_CANCELLED_BY = _EARLIER.where(
    jobs.c.gate.in_(_GATES_AFTER), jobs.c.reason == Reason.DEPENDENCY_FAILED.value, ~jobs.c.replaced
)


class EarlierJob(NamedTuple):
    seq: int
    id: str
    name: str
    user: str
    owner: str
    queue: str
    state: str
    replaced: bool
    spec_id: int
    sweep: str | None
    gate: str | None
    origin: str
    copy: int

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.origin, self.sweep) if self.sweep else (self.origin,)

    @property
    def final(self) -> JobState | None:
        return state if (state := JobState(self.state)).final else None


@dataclass(slots=True)
class RerunRecords:
    jobs: list[EarlierJob]  # In the order of submission.
    specs: dict[int, JobSpec]
    sweeps: dict[str, Sweep]
    conditions: list[Condition]  # Those of the jobs' gates.
    targets: dict[str, Target]  # Those of the conditions.


def earlier_jobs(connection: Connection, ids: Sequence[str]) -> dict[str, EarlierJob]:
    return {
        row.id: EarlierJob._make(row)
        for part in bulk.chunks(ids)
        for row in connection.execute(_EARLIER.where(jobs.c.id.in_(part)))
    }


def superseded_sweeps(connection: Connection, name: str) -> set[str]:
    """The ids of the finished sweeps of this name whose owner has submitted another since."""
    query = select(*sweeps.c["id", "owner", "live"]).where(sweeps.c.name == name).order_by(sweeps.c.seq)
    found = connection.execute(query).all()
    newest = {row.owner: row.id for row in found}
    return {row.id for row in found if not row.live and row.id != newest[row.owner]}


def read_for_rerun(
    connection: Connection, chosen: Sequence[EarlierJob], may_rerun: Callable[[EarlierJob], bool]
) -> RerunRecords:
    found = sorted({*chosen, *_cancelled_after(connection, chosen, may_rerun)})
    stored = {
        spec_id: JOB_SPEC.load(spec)
        for part in bulk.chunks(list({job.spec_id for job in found}))
        for spec_id, spec in connection.execute(select(specs.c.id, specs.c.spec).where(specs.c.id.in_(part)))
    }
    found = [job for job in found if job.spec_id in stored]  # Some may just have been pruned.
    of_gates = conditions_of(connection, {job.gate for job in found if job.gate})
    return RerunRecords(
        jobs=found,
        specs=stored,
        sweeps=sweeps_by_id(connection, {job.sweep for job in found if job.sweep}),
        conditions=of_gates,
        targets=read_targets(connection, (each.target for each in of_gates)),
    )


def _cancelled_after(
    connection: Connection, first: Iterable[EarlierJob], may_rerun: Callable[[EarlierJob], bool]
) -> Iterator[EarlierJob]:
    """Follows the conditions one stage at a time, and visits each target once."""
    seen: set[str] = set()
    stage = first
    while targets := {target for job in stage for target in job.targets} - seen:
        seen |= targets
        parts = bulk.chunks(sorted(targets))
        rows = (row for part in parts for row in connection.execute(_CANCELLED_BY, {"targets": part}))
        stage = [job for job in set(map(EarlierJob._make, rows)) if may_rerun(job)]
        yield from stage
