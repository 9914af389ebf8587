"""Finds adopted jobs. The key of each one's submission names its origin."""

from __future__ import annotations

from sqlalchemy import Connection, select

from dispatcher.model.adoption import Origin
from dispatcher.model.owners import NAMESPACE, namespace_owner
from dispatcher.store.schema.tables import jobs, submission_keys

_KEYS = select(jobs.c.id, submission_keys.c.key).join(
    submission_keys, submission_keys.c.last_seq == jobs.c.seq
)


def adopted_job(connection: Connection, origin: Origin) -> str | None:
    """The id of the job that was submitted for the object."""
    owner = namespace_owner(origin.namespace)
    job_id: str | None = connection.scalar(
        _KEYS.where(submission_keys.c.user_name == owner, submission_keys.c.key == origin.key)
    )
    return job_id


def live_adopted_jobs(connection: Connection, cluster: str) -> dict[str, Origin]:
    """The origin of each live job that was adopted from the cluster, by the job's id."""
    query = _KEYS.where(jobs.c.live, jobs.c.owner.startswith(NAMESPACE)).order_by(jobs.c.seq)
    origins = {row.id: Origin.from_key(row.key) for row in connection.execute(query)}
    return {job_id: origin for job_id, origin in origins.items() if origin.cluster == cluster}
