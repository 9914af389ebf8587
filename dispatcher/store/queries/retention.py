"""Deletes finished jobs with their attempts, audit and logs, a batch at a time."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from sqlalchemy import Column, Connection, exists, func, select

from dispatcher.store import bulk
from dispatcher.store.queries.candidates import release_candidates
from dispatcher.store.schema.tables import (
    attempts,
    conditions,
    decisions,
    former_pods,
    job_files,
    jobs,
    labels,
    lease,
    log_tails,
    specs,
    submission_keys,
    sweeps,
    terms,
    use_totals,
    victims,
)


def prune(connection: Connection, finished_before: float, most: int) -> int:
    """Returns how many jobs were deleted. A job is kept while an abandoned attempt of it holds room."""
    holds_room = exists().where(attempts.c.job_id == jobs.c.id, attempts.c.live)
    last_seq = submission_keys.c.last_seq
    nearest_key = select(func.min(last_seq)).where(last_seq >= jobs.c.seq).scalar_subquery()
    old = connection.execute(
        select(jobs.c.id, jobs.c.spec_id, jobs.c.terms_id, jobs.c.finished_at, nearest_key.label("key"))
        .add_columns(jobs.c.sweep_id, jobs.c.gate)
        .where(jobs.c.finished_at < finished_before, ~holds_room)
        .order_by(jobs.c.finished_at)
        .limit(most)
    ).all()
    if not old:
        return 0
    ids = [row.id for row in old]
    audit = select(decisions.c.id).where(decisions.c.job_id.in_(ids))
    release_candidates(
        connection, filter(None, connection.scalars(audit.with_only_columns(decisions.c.verdicts)))
    )
    connection.execute(victims.delete().where(victims.c.decision_id.in_(audit)))
    tried = select(attempts.c.id).where(attempts.c.job_id.in_(ids))
    for table in (log_tails, use_totals, former_pods):
        connection.execute(table.delete().where(table.c.attempt_id.in_(tried)))
    connection.execute(job_files.update().where(job_files.c.job_id.in_(ids)).values(pruned=True))
    for job_id in (decisions.c.job_id, attempts.c.job_id, jobs.c.id):
        bulk.delete(connection, job_id, ids)

    # Jobs share these rows, so each is deleted with the last job that uses it.
    spec_ids = {row.spec_id for row in old}
    _delete_unused(connection, labels.c.spec_id, spec_ids, jobs.c.spec_id == labels.c.spec_id)
    _delete_unused(connection, specs.c.id, spec_ids, jobs.c.spec_id == specs.c.id)
    _delete_unused(connection, terms.c.id, {row.terms_id for row in old}, jobs.c.terms_id == terms.c.id)
    _delete_unused(
        connection, sweeps.c.id, {r.sweep_id for r in old} - {None}, jobs.c.sweep_id == sweeps.c.id
    )
    _delete_unused(
        connection, conditions.c.gate, {r.gate for r in old} - {None}, jobs.c.gate == conditions.c.gate
    )
    of_key = jobs.c.seq.between(submission_keys.c.first_seq, last_seq)
    _delete_unused(connection, last_seq, {row.key for row in old if row.key}, of_key)
    until = max(old[-1].finished_at, pruned_until(connection) or 0)
    connection.execute(lease.update().values(pruned_until=until))
    return len(old)


def pruned_until(connection: Connection) -> float | None:
    """When the newest job that has been pruned finished. History before that is incomplete."""
    until: float | None = connection.scalar(select(lease.c.pruned_until))
    return until


def _delete_unused(connection: Connection, key: Column[Any], values: Collection[Any], uses: Any) -> None:
    connection.execute(key.table.delete().where(key.in_(values), ~exists().where(uses)))
