"""Finds jobs by id, name or filter, and reads their summaries and details."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, select

from dispatcher.api.views import JobSummary
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.model.fields import from_columns
from dispatcher.model.jobs import Attempt
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import JobState
from dispatcher.store import bulk
from dispatcher.store.schema import rows
from dispatcher.store.schema.documents import JOB_SPEC, TERMS
from dispatcher.store.schema.tables import attempts, jobs, labels, specs, terms

_MAX_IDS_SHOWN = 5
_MAX_NAMES = 10_000  # Each name takes its own queries to resolve.

SUMMARIES = select(
    jobs.c.seq,
    jobs.c.spec_id,
    jobs.c.id,
    jobs.c.name,
    jobs.c.queue,
    jobs.c.user_name,
    jobs.c.priority,
    jobs.c.state,
    jobs.c.reason,
    jobs.c.message,
    jobs.c.cluster,
    jobs.c.submitted_at,
    jobs.c.finished_at,
)


@dataclass(frozen=True, slots=True)
class JobFilter:
    queues: Collection[str] | None = None
    states: Collection[JobState] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    only_live: bool = False
    owner: str | None = None


def list_jobs(
    connection: Connection, chosen: JobFilter, after: int, limit: int
) -> list[tuple[int, JobSummary]]:
    """A page of jobs and their `seq`s, in the order of submission."""
    query = SUMMARIES.where(jobs.c.seq > after, *job_conditions(chosen))
    if chosen.labels:
        # This is the same order as `seq`, and the one in which the labels' index finds the jobs.
        query = query.order_by(jobs.c.spec_id)
    query = query.order_by(jobs.c.seq).limit(limit)
    page = connection.execute(query).all()
    return list(zip([row.seq for row in page], summaries_of(connection, page), strict=True))


def matching_ids(connection: Connection, chosen: JobFilter) -> list[str]:
    query = select(jobs.c.id).where(*job_conditions(chosen)).order_by(jobs.c.seq)
    return [job_id for part in bulk.stream(connection, query) for (job_id,) in part]


def jobs_in(connection: Connection, seqs: range) -> list[JobSummary]:
    query = SUMMARIES.where(jobs.c.seq.between(seqs[0], seqs[-1])).order_by(jobs.c.seq)
    return summaries_of(connection, connection.execute(query).all())


def jobs_by_id(connection: Connection, ids: Sequence[str]) -> list[JobSummary]:
    """The jobs that exist, in the order of `ids`."""
    found = {
        row.id: row
        for part in bulk.chunks(ids)
        for row in connection.execute(SUMMARIES.where(jobs.c.id.in_(part)))
    }
    return summaries_of(connection, [found[job_id] for job_id in ids if job_id in found])


def jobs_with_owners(connection: Connection, ids: Sequence[str]) -> list[tuple[JobSummary, str]]:
    """Like `jobs_by_id`, with each job's owner."""
    query = select(jobs.c.id, jobs.c.owner)
    owners = {
        row.id: row.owner
        for part in bulk.chunks(ids)
        for row in connection.execute(query.where(jobs.c.id.in_(part)))
    }
    return [(job, owners[job.id]) for job in jobs_by_id(connection, ids)]


def job_details(connection: Connection, job_id: str) -> tuple[JobSummary, JobSpec, list[Attempt]]:
    found = jobs_by_id(connection, [job_id])
    if not found:
        raise pruned(job_id)
    query = select(specs.c.spec, terms.c.terms).select_from(jobs.join(specs).join(terms))
    stored = connection.execute(query.where(jobs.c.id == job_id)).one()
    job_terms = TERMS.load(stored.terms)
    tried = connection.execute(select(attempts).filter_by(job_id=job_id).order_by(attempts.c.number))
    return found[0], JOB_SPEC.load(stored.spec), [rows.attempt_from(row, job_terms) for row in tried]


def pruned(job_id: str) -> NotFound:
    return NotFound(f"the job {job_id} has finished, and has just been pruned")


def resolve(
    connection: Connection, targets: Sequence[str], queues: Collection[str] | None
) -> dict[str, str | Refusal]:
    """Maps each id or name to the id of a job in `queues`, or to the refusal that says why there is none."""
    ids = {
        row.id
        for part in bulk.chunks(targets)
        for row in connection.execute(select(jobs.c.id, jobs.c.queue).where(jobs.c.id.in_(part)))
        if queues is None or row.queue in queues
    }
    if len(set(targets) - ids) > _MAX_NAMES:
        raise Invalid(
            "selection.jobs", f"has more than the limit of {_MAX_NAMES:,} names; give ids or labels"
        )
    return {target: target if target in ids else _by_name(connection, target, queues) for target in targets}


def _by_name(connection: Connection, name: str, queues: Collection[str] | None) -> str | Refusal:
    named = select(jobs.c.id).where(jobs.c.name == name).order_by(jobs.c.seq.desc())
    if queues is not None:
        # The expression keeps the planner off the index of queues, so that it uses that of names.
        named = named.where((jobs.c.queue + "").in_(queues))
    live: Sequence[str] = connection.scalars(named.where(jobs.c.live).limit(_MAX_IDS_SHOWN + 1)).all()
    if len(live) > 1:
        ids = ", ".join(live[:_MAX_IDS_SHOWN]) + (" and more" if len(live) > _MAX_IDS_SHOWN else "")
        return Conflict(f"several live jobs are named {quoted(name)}; give one of their ids: {ids}")
    job_id: str | None = live[0] if live else connection.scalar(named.where(~jobs.c.live).limit(1))
    return job_id or NotFound(f"no job has the id or name {quoted(name)}; `dispatcher jobs --all` lists them")


def job_conditions(chosen: JobFilter) -> list[ColumnElement[bool]]:
    """The filter as SQL conditions.

    SQLite has no statistics with which to choose an index. So these are written to leave it only one: that of
    labels, of queues or of states.
    """
    conditions: list[ColumnElement[bool]] = []
    # Appending "" makes a column an expression, for which no index is used.
    state, queue = (column + "" if chosen.labels else column for column in (jobs.c.state, jobs.c.queue))
    if chosen.only_live or chosen.states or chosen.queues is not None:
        states = [each.value for each in chosen.states or JobState if not (chosen.only_live and each.final)]
        if len(states) == 1 and chosen.queues is not None:
            states *= 2  # For a single state, SQLite would scan the index of states to save sorting.
        conditions.append(state.in_(states))
    if chosen.queues is not None:
        conditions.append(queue.in_(chosen.queues))
    if chosen.user is not None:
        conditions.append(jobs.c.user_name == chosen.user)
    if chosen.owner is not None:
        conditions.append(jobs.c.owner == chosen.owner)
    for key, value in chosen.labels.items():
        conditions.append(jobs.c.spec_id.in_(select(labels.c.spec_id).filter_by(key=key, value=value)))
    return conditions


def summaries_of(connection: Connection, found: Sequence[bulk.AnyRow]) -> list[JobSummary]:
    column = bulk.columns_of(found)
    labels_of: dict[int, dict[str, str]] = defaultdict(dict)
    query = select(labels.c.spec_id, labels.c.key, labels.c.value)
    for part in bulk.chunks(list(set(column["spec_id"]))):
        for spec_id, key, value in connection.execute(query.where(labels.c.spec_id.in_(part))).all():
            labels_of[spec_id][key] = value
    summaries = from_columns(
        JobSummary,
        id=column["id"],
        name=column["name"],
        queue=column["queue"],
        user=column["user_name"],
        priority=column["priority"],
        state=map(JobState, column["state"]),
        reason=column["reason"],
        message=column["message"],
        cluster=column["cluster"],
        labels=map(labels_of.__getitem__, column["spec_id"]),
        submitted_at=column["submitted_at"],
        finished_at=column["finished_at"],
    )
    return list(summaries)
