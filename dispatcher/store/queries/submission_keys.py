"""Submission keys, which make it safe to repeat a submission."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, select

from dispatcher.model.owners import short_name
from dispatcher.model.specs import JobSpec
from dispatcher.store import bulk
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.documents import JOB_SPEC
from dispatcher.store.schema.tables import submission_keys

_SPECS_IN_PART = 500


@dataclass(frozen=True, slots=True)
class SubmissionKey:
    owner: str
    key: str
    digest: str
    seqs: range  # The `seq`s of the jobs that the submission created.


def content_digest(specs: Sequence[JobSpec]) -> str:
    """A digest of the jobs, which is the same whichever folder they are submitted from."""
    # This is the digest of one JSON array. It is written in parts, since the encoder holds the GIL.
    digest = hashlib.sha256(b"[")
    for start in range(0, len(specs), _SPECS_IN_PART):
        documents = [JOB_SPEC.dump(spec) for spec in specs[start : start + _SPECS_IN_PART]]
        for document in documents:
            document.pop("workingDirectory", None)
        digest.update(f"{',' if start else ''}{to_json(documents)[1:-1]}".encode())
    digest.update(b"]")
    return digest.hexdigest()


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
