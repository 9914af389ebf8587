"""Deleting finished jobs, with all that is theirs, a batch at a time."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from sqlalchemy import Column, Connection, exists, func, select

from dispatcher.store import bulk
from dispatcher.store.tables import (
    attempts,
    candidates,
    decisions,
    jobs,
    labels,
    specs,
    submission_keys,
    terms,
    victims,
)


def prune(connection: Connection, finished_before: float, most: int) -> int:
    """Returns how many jobs went. One whose abandoned attempt still holds room stays."""
    holds_room = exists().where(attempts.c.job_id == jobs.c.id, attempts.c.live)
    last_seq = submission_keys.c.last_seq
    nearest_key = select(func.min(last_seq)).where(last_seq >= jobs.c.seq).scalar_subquery()
    old = connection.execute(
        select(jobs.c.id, jobs.c.spec_id, jobs.c.terms_id, nearest_key.label("key"))
        .where(jobs.c.finished_at < finished_before, ~holds_room)
        .order_by(jobs.c.finished_at)
        .limit(most)
    ).all()
    if not old:
        return 0
    ids = [row.id for row in old]
    audit = select(decisions.c.id).where(decisions.c.job_id.in_(ids))
    for details in (candidates, victims):
        connection.execute(details.delete().where(details.c.decision_id.in_(audit)))
    for job_id in (decisions.c.job_id, attempts.c.job_id, jobs.c.id):
        bulk.delete(connection, job_id, ids)

    # What jobs share goes with the last of them.
    spec_ids = {row.spec_id for row in old}
    _delete_unused(connection, labels.c.spec_id, spec_ids, jobs.c.spec_id == labels.c.spec_id)
    _delete_unused(connection, specs.c.id, spec_ids, jobs.c.spec_id == specs.c.id)
    _delete_unused(connection, terms.c.id, {row.terms_id for row in old}, jobs.c.terms_id == terms.c.id)
    of_key = jobs.c.seq.between(submission_keys.c.first_seq, last_seq)
    _delete_unused(connection, last_seq, {row.key for row in old if row.key}, of_key)
    return len(old)


def _delete_unused(connection: Connection, key: Column[Any], values: Collection[Any], uses: Any) -> None:
    connection.execute(key.table.delete().where(key.in_(values), ~exists().where(uses)))
