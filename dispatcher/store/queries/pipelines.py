"""Reads the part of a pipeline that is near one job, for its page. The work is bounded by what is shown."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from dispatcher.model.pipelines import SWEEP_ID_PREFIX, Sweep
from dispatcher.store.queries.links import COPY_NUMBER, sweeps_by_id
from dispatcher.store.queries.targets import ORIGIN
from dispatcher.store.schema.tables import conditions, jobs

_MOST_STAGES = 24
_MOST_NEIGHBOURS = 8  # of one stage, in one direction
_MOST_STEPS = 3  # away from the job

_STAGE = func.coalesce(jobs.c.sweep_id, jobs.c.origin, jobs.c.id).label("stage")
_JOBS = select(_STAGE, ORIGIN, COPY_NUMBER, *jobs.c["id", "name", "queue", "state", "gate", "sweep_id"])


class Stage(NamedTuple):
    """A job, or a whole sweep. One that has been pruned, or that the viewer may not see, has no `job`."""

    name: str
    state: str = ""
    job: str = ""
    gate: str | None = None
    sweep: Sweep | None = None


@dataclass(slots=True)
class Pipeline:
    here: str  # The key of the job's own stage.
    copy: int  # The job's copy number.
    rerun: str | None  # The id of the job that has replaced it, if one has.
    stages: dict[str, Stage] = field(default_factory=dict)
    edges: dict[tuple[str, str], str] = field(default_factory=dict)  # By earlier and later stage, its `when`.
    partial: bool = False  # There are more stages than these.


def pipeline_around(connection: Connection, job_id: str, queues: Collection[str] | None) -> Pipeline | None:
    """Returns None if the job has been pruned."""
    row = connection.execute(_JOBS.add_columns(jobs.c.replaced).where(jobs.c.id == job_id)).first()
    if row is None:
        return None
    latest = select(jobs.c.id).where(jobs.c.origin == row.first_id, ~jobs.c.replaced)
    pipeline = Pipeline(row.stage, row.copy_number, connection.scalar(latest) if row.replaced else None)
    sweep = sweeps_by_id(connection, [row.stage]).get(row.stage)
    pipeline.stages[row.stage] = Stage(sweep.name if sweep else row.name, row.state, row.id, row.gate, sweep)
    reader = _Reader(connection, queues, pipeline, row.first_id)
    # Each entry is a stage, whether to look at what is before it or after it, and its distance from the job.
    due = deque([(row.stage, True, 0), (row.stage, False, 0)])
    while due:
        key, backwards, steps = due.popleft()
        for other, stage, when in reader.before(key) if backwards else reader.after(key):
            if other not in pipeline.stages:
                if steps == _MOST_STEPS or len(pipeline.stages) == _MOST_STAGES:
                    pipeline.partial = True
                    continue
                pipeline.stages[other] = stage
                due.append((other, backwards, steps + 1))
            pipeline.edges[(other, key) if backwards else (key, other)] = when
    for key, stage in pipeline.stages.items():  # Add the arrows that pass by the job.
        among_shown = (conditions.c.gate == stage.gate) & conditions.c.target.in_(pipeline.stages)
        for each in connection.execute(select(conditions).where(among_shown)) if stage.gate else ():
            pipeline.edges.setdefault((each.target, key), each.awaits)
    return pipeline


@dataclass(slots=True)
class _Reader:
    connection: Connection
    queues: Collection[str] | None
    pipeline: Pipeline
    origin: str  # That of the job, since others may wait for this one copy of its sweep.

    def before(self, key: str) -> Iterator[tuple[str, Stage, str]]:
        if not (gate := self.pipeline.stages[key].gate):
            return
        query = select(conditions).where(conditions.c.gate == gate).order_by(conditions.c.place)
        rows = self.connection.execute(query.limit(_MOST_NEIGHBOURS + 1)).all()
        self.pipeline.partial |= len(rows) > _MOST_NEIGHBOURS
        for row in rows[:_MOST_NEIGHBOURS]:
            is_sweep = row.target.startswith(SWEEP_ID_PREFIX)
            named = (jobs.c.id == row.target) | (jobs.c.origin == row.target)
            found = self._stage(jobs.c.sweep_id == row.target if is_sweep else named)
            yield *(found or (row.target, Stage(row.name, row.outcome or ""))), row.awaits

    def after(self, key: str) -> Iterator[tuple[str, Stage, str]]:
        targets = {key, self.origin} if key == self.pipeline.here else {key}
        # The gates of jobs that were rerun stay, and must not use up the limit.
        is_current = select(jobs.c.seq).where(jobs.c.gate == conditions.c.gate, ~jobs.c.replaced).exists()
        query = select(conditions).where(conditions.c.target.in_(targets), is_current)
        seen: list[str] = []
        for row in self.connection.execute(query.limit(_MOST_NEIGHBOURS + 1)).all():
            while found := self._stage((jobs.c.gate == row.gate) & _STAGE.not_in(seen)):
                if len(seen) == _MOST_NEIGHBOURS:
                    self.pipeline.partial = True
                    return
                seen.append(found[0])
                yield *found, row.awaits

    def _stage(self, condition: ColumnElement[bool]) -> tuple[str, Stage] | None:
        query = _JOBS.where(condition, ~jobs.c.replaced)
        if self.queues is not None:
            query = query.where((jobs.c.queue + "").in_(self.queues))  # The expression rules out its index.
        if (row := self.connection.execute(query.limit(1)).first()) is None:
            return None
        sweep = sweeps_by_id(self.connection, [row.sweep_id]).get(row.sweep_id) if row.sweep_id else None
        return row.stage, Stage(sweep.name if sweep else row.name, row.state, row.id, row.gate, sweep)
