"""Reads the summary of a sweep: its counts by state, and a page of its copies with their values."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import Connection, func, select

from dispatcher.api.views import SweepCopy, SweepSummary
from dispatcher.model.checks import quoted
from dispatcher.model.errors import NotFound
from dispatcher.model.pipelines import Sweep
from dispatcher.model.states import JobState
from dispatcher.store.queries.assignments import read_spec
from dispatcher.store.queries.jobs import SUMMARIES, summaries_of
from dispatcher.store.queries.links import COPY_NUMBER, SWEEPS
from dispatcher.store.schema.tables import jobs, sweeps


def find_sweep(connection: Connection, text: str, owner: str, queues: Collection[str] | None) -> Sweep:
    """By its id, a copy's id or its name. Of one name, the owner's come first, then live ones, then newer."""
    visible = SWEEPS if queues is None else SWEEPS.where(sweeps.c.queue.in_(queues))
    of_copy = select(jobs.c.sweep_id).where(jobs.c.id == text).scalar_subquery()
    best_first = ((sweeps.c.owner == owner).desc(), sweeps.c.live.desc(), sweeps.c.seq.desc())
    for condition in (sweeps.c.id == text, sweeps.c.id == of_copy, sweeps.c.name == text):
        if row := connection.execute(visible.where(condition).order_by(*best_first).limit(1)).first():
            return Sweep._make(row)
    raise NotFound(f"no sweep has the id or name {quoted(text)}; a sweep is a job with `copies` or `matrix`")


def sweep_summary(
    connection: Connection, sweep: Sweep, states: Collection[JobState], first_copy: int, most: int
) -> SweepSummary:
    """Lists the copies from that number on, each as its latest rerun. The counts include pruned copies."""
    current = (jobs.c.sweep_id == sweep.id, ~jobs.c.replaced)
    state = jobs.c.state + ""  # The expression keeps the planner off the index of states.
    live = select(state, func.count()).where(*current, jobs.c.finished_at.is_(None)).group_by(jobs.c.state)
    counts = {
        **dict(connection.execute(live).all()),
        JobState.SUCCEEDED: sweep.succeeded,
        JobState.FAILED: sweep.failed,
        JobState.CANCELLED: sweep.cancelled,
    }
    query = SUMMARIES.add_columns(COPY_NUMBER).where(*current, first_copy <= COPY_NUMBER)
    query = query.where(state.in_([each.value for each in states])) if states else query
    page = connection.execute(query.order_by(COPY_NUMBER).limit(most)).all()
    any_copy = connection.execute(select(jobs.c.spec_id, jobs.c.user_name).where(current[0]).limit(1)).first()
    spec = read_spec(connection, any_copy.spec_id) if any_copy else None
    matrix = spec.matrix if spec else None
    return SweepSummary(
        id=sweep.id,
        name=sweep.name,
        queue=sweep.queue,
        user=any_copy.user_name if any_copy else "",
        max_running=sweep.max_running,
        counts={each: counts[each] for each in JobState if counts.get(each)},
        variables=tuple(matrix.names) if matrix else (),
        copies=tuple(
            SweepCopy(row.copy_number, matrix.values_of(row.copy_number) if matrix else {}, job)
            for row, job in zip(page, summaries_of(connection, page), strict=True)
        ),
    )
