"""Finds jobs by id, name or filter, and reads their summaries and details."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from dispatcher.api.views import JobSummary
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.model.fields import from_columns
from dispatcher.model.flavors import is_accelerator
from dispatcher.model.jobs import Attempt
from dispatcher.model.specs import JobSpec, Terms
from dispatcher.model.states import JobState
from dispatcher.store import bulk
from dispatcher.store.schema import rows
from dispatcher.store.schema.documents import JOB_SPEC, TERMS
from dispatcher.store.schema.tables import attempts, jobs, labels, specs, terms

_MAX_IDS_SHOWN = 5
_MAX_SUBMITTERS = 1_000
_MOST_GPUS = 2**63 - 1  # A job may ask for more than the API's integers hold.
_MAX_NAMES = 10_000  # Each name takes its own queries to resolve.

SUMMARIES = select(
    jobs.c.seq,
    jobs.c.spec_id,
    jobs.c.terms_id,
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
    since: float | None = None  # The earliest time of submission.
    only_current: bool = False  # Leaves out the jobs that a rerun has replaced.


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


def page_of_jobs(
    connection: Connection, chosen: JobFilter, after: int | None, last: int, limit: int
) -> list[tuple[int, JobSummary]]:
    """Like `list_jobs`. The first page has no `after`, and begins `last` jobs before the end, if not 0."""
    if after is None:
        after = _list_start(connection, chosen, last)
    return [] if after is None else list_jobs(connection, chosen, after, limit)


def _list_start(connection: Connection, chosen: JobFilter, last: int) -> int | None:
    """A `seq` just before the list, found without reading the history before it. None if it is empty."""
    after = 0
    if chosen.since is not None:
        # The expression keeps the planner on the index of times.
        first = connection.scalar(select(func.min(jobs.c.seq + 0)).where(jobs.c.submitted_at >= chosen.since))
        if first is None:
            return None
        after = first - 1
    if not last:
        return after
    newest = select(jobs.c.seq).where(jobs.c.seq > after, *job_conditions(chosen)).order_by(jobs.c.seq.desc())
    return connection.scalar(newest.offset(last).limit(1)) or after


def submitters(connection: Connection, chosen: JobFilter) -> list[str]:
    query = select(jobs.c.user_name + "").distinct().where(*job_conditions(chosen))
    return sorted(connection.scalars(query.limit(_MAX_SUBMITTERS)))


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


def owner_of(connection: Connection, job_id: str) -> str:
    owner: str | None = connection.scalar(select(jobs.c.owner).where(jobs.c.id == job_id))
    if owner is None:
        raise pruned(job_id)
    return owner


def pruned(job_id: str) -> NotFound:
    return NotFound(f"the job {job_id} has finished, and has just been pruned")


def resolve(
    connection: Connection,
    targets: Sequence[str],
    queues: Collection[str] | None,
    owner: str = "",
    only_own: bool = False,
) -> dict[str, str | Refusal]:
    """Maps each id or name to the id of a job in `queues`, or to the refusal that says why there is none.

    Of several live jobs with one name, that of `owner` is meant. With `only_own`, no other job ever is.
    """
    ids = {
        row.id
        for part in bulk.chunks(targets)
        for row in connection.execute(select(*jobs.c["id", "queue", "owner"]).where(jobs.c.id.in_(part)))
        if (queues is None or row.queue in queues) and (row.owner == owner or not only_own)
    }
    if len(set(targets) - ids) > _MAX_NAMES:
        raise Invalid(
            "selection.jobs", f"has more than the limit of {_MAX_NAMES:,} names; give ids or labels"
        )
    return {
        target: target if target in ids else _by_name(connection, target, queues, owner, only_own)
        for target in targets
    }


def _by_name(
    connection: Connection, name: str, queues: Collection[str] | None, owner: str, only_own: bool
) -> str | Refusal:
    named = select(jobs.c.id).where(jobs.c.name == name).order_by(jobs.c.seq.desc())
    if queues is not None:
        # The expression keeps the planner off the index of queues, so that it uses that of names.
        named = named.where((jobs.c.queue + "").in_(queues))
    own = jobs.c.owner + "" == owner
    if only_own:
        named = named.where(own)
    some_live = named.where(jobs.c.live).limit(_MAX_IDS_SHOWN + 1)
    live: Sequence[str] = connection.scalars(some_live).all()
    if len(live) > 1:
        live = connection.scalars(some_live.where(own)).all() or live
    if len(live) > 1:
        ids = ", ".join(live[:_MAX_IDS_SHOWN]) + (" and more" if len(live) > _MAX_IDS_SHOWN else "")
        return Conflict(f"several live jobs are named {quoted(name)}; give one of their ids: {ids}")
    job_id: str | None = live[0] if live else connection.scalar(named.where(~jobs.c.live).limit(1))
    whose = " of yours" if only_own else ""
    advice = "`dispatcher jobs --all` lists them"
    if "*" in name:
        advice = "names take no wildcards, so choose several jobs with `-l sweep=NAME` or `--mine`"
    return job_id or NotFound(f"no job{whose} has the id or name {quoted(name)}; {advice}")


def job_conditions(chosen: JobFilter) -> list[ColumnElement[bool]]:
    """The filter as SQL conditions.

    SQLite has no statistics with which to choose an index. So these are written to leave it only one: that of
    labels, of a person, of queues or of states.
    """
    conditions: list[ColumnElement[bool]] = []
    # One person's history is shorter than everyone's, but may be far longer than the list of live jobs.
    in_history = not chosen.only_live and any(state.final for state in chosen.states or JobState)
    by_person = in_history and not chosen.labels and (chosen.user, chosen.owner) != (None, None)
    # Appending "" makes a column an expression, for which no index is used.
    state, queue = (c + "" if chosen.labels or by_person else c for c in (jobs.c.state, jobs.c.queue))
    user, owner = (c if by_person else c + "" for c in (jobs.c.user_name, jobs.c.owner))
    if chosen.only_live or chosen.states or chosen.queues is not None:
        states = [each.value for each in chosen.states or JobState if not (chosen.only_live and each.final)]
        if len(states) == 1 and chosen.queues is not None:
            states *= 2  # For a single state, SQLite would scan the index of states to save sorting.
        conditions.append(state.in_(states))
    if chosen.queues is not None:
        conditions.append(queue.in_(chosen.queues))
    if chosen.user is not None:
        conditions.append(user == chosen.user)
    if chosen.owner is not None:
        conditions.append(owner == chosen.owner)
    if chosen.since is not None:
        conditions.append(jobs.c.submitted_at + 0 >= chosen.since)
    if chosen.only_current:
        conditions.append(~jobs.c.replaced)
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
    listed = _listed_terms(connection, set(column["terms_id"]))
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
        gpus=(listed[terms_id].gpus for terms_id in column["terms_id"]),
        time_limit=(listed[terms_id].time_limit for terms_id in column["terms_id"]),
    )
    return list(summaries)


class _ListedTerms(NamedTuple):
    gpus: int
    time_limit: float | None


# Decoding terms is slow, so what a list shows of them is kept. Their id is their digest, so none goes stale.
_remembered: dict[str, _ListedTerms] = {}
_MOST_REMEMBERED = 20_000


def _listed_terms(connection: Connection, ids: set[str]) -> dict[str, _ListedTerms]:
    found = {terms_id: known for terms_id in ids if (known := _remembered.get(terms_id))}
    for part in bulk.chunks(list(ids - found.keys())):
        for row in connection.execute(select(terms).where(terms.c.id.in_(part))):
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            loaded = TERMS.load(row.terms)
            found[row.id] = _remembered[row.id] = _ListedTerms(_gpus(loaded), loaded.time_limit)
    return found


def _gpus(job_terms: Terms) -> int:
    requests = job_terms.gang.requests(job_terms.gang.whole)
    return min(sum(amount for name, amount in requests.items() if is_accelerator(name)), _MOST_GPUS)
