"""What the database knows of the file store: who owns each upload, and which jobs have files there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, select

from dispatcher.model.errors import NotFound
from dispatcher.store import bulk
from dispatcher.store.queries.jobs import pruned
from dispatcher.store.schema.tables import attempts, job_files, jobs, specs, uploads


class AttemptFiles(NamedTuple):
    job: str
    number: int
    cluster: str
    live: bool
    spec_id: int


def attempt_files(connection: Connection, attempt: str) -> AttemptFiles:
    columns = (attempts.c.job_id, attempts.c.number, attempts.c.cluster, attempts.c.live, jobs.c.spec_id)
    row = connection.execute(select(*columns).join(jobs).where(attempts.c.id == attempt)).first()
    if row is None:
        raise NotFound("the dispatcher does not know the attempt")
    return AttemptFiles(
        job=row.job_id, number=row.number, cluster=row.cluster, live=row.live, spec_id=row.spec_id
    )


def add_upload(connection: Connection, upload: str, owner: str, now: float) -> None:
    bulk.upsert(connection, uploads, [{"id": upload, "owner": owner, "sent_at": now}])


def upload_owners(connection: Connection, ids: Sequence[str]) -> dict[str, str]:
    return {
        row.id: row.owner
        for part in bulk.chunks(ids)
        for row in connection.execute(select(uploads).where(uploads.c.id.in_(part)))
    }


def uploads_of(connection: Connection, owner: str) -> set[str]:
    return set(connection.scalars(select(uploads.c.id).filter_by(owner=owner)))


def owners_of_unused_uploads(connection: Connection, sent_before: float) -> list[str]:
    return list(connection.scalars(select(uploads.c.owner).where(_unused(sent_before)).distinct()))


def delete_unused_uploads(connection: Connection, owner: str, sent_before: float) -> None:
    connection.execute(uploads.delete().where(uploads.c.owner == owner, _unused(sent_before)))


def has_job_files(connection: Connection, job: str) -> bool:
    return bool(connection.scalar(select(exists().where(job_files.c.job_id == job, ~job_files.c.pruned))))


def add_job_files(connection: Connection, job: str) -> None:
    """Notes that the job is about to have files, so that they are deleted once it is pruned."""
    if not connection.scalar(select(exists().where(jobs.c.id == job))):
        raise pruned(job)
    bulk.insert_missing(connection, job_files, [{"job_id": job, "pruned": False}])


def pruned_job_files(connection: Connection, most: int) -> list[str]:
    return list(connection.scalars(select(job_files.c.job_id).filter_by(pruned=True).limit(most)))


def delete_job_files(connection: Connection, ids: Sequence[str]) -> None:
    bulk.delete(connection, job_files.c.job_id, ids)


def _unused(sent_before: float) -> ColumnElement[bool]:
    return (uploads.c.sent_at < sent_before) & ~exists().where(specs.c.upload == uploads.c.id)
