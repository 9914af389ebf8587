"""Submission keys, which make it safe to repeat a submission."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from dispatcher.model.owners import short_name
from dispatcher.model.specs import JobSpec
from dispatcher.store import bulk
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.documents import JOB_SPEC
from dispatcher.store.schema.tables import submission_keys


@dataclass(frozen=True, slots=True)
class SubmissionKey:
    owner: str
    key: str
    digest: str
    seqs: range  # The `seq`s of the jobs that the submission created.


def content_digest(specs: Iterable[JobSpec]) -> str:
    """A digest of the jobs, which is the same whichever folder they are submitted from."""
    documents = [JOB_SPEC.dump(spec) for spec in specs]
    for document in documents:
        document.pop("workingDirectory", None)
    return hashlib.sha256(to_json(documents).encode()).hexdigest()


def add_keys(connection: Connection, keys: Sequence[SubmissionKey]) -> None:
    rows = [
        {
            "user_name": short_name(k.owner),
            "key": k.key,
            "digest": k.digest,
            "first_seq": k.seqs[0],
            "last_seq": k.seqs[-1],
        }
        for k in keys
    ]
    bulk.insert(connection, submission_keys, rows)


def find_key(connection: Connection, owner: str, key: str) -> SubmissionKey | None:
    row = connection.execute(select(submission_keys).filter_by(user_name=short_name(owner), key=key)).first()
    return (
        None
        if row is None
        else SubmissionKey(
            owner=owner, key=key, digest=row.digest, seqs=range(row.first_seq, row.last_seq + 1)
        )
    )
