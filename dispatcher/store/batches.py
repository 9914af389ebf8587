"""Writing many changes, and their audit, in one transaction."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from dispatcher.model.changes import Changes
from dispatcher.model.jobs import Job
from dispatcher.model.specs import JobSpec, Terms
from dispatcher.model.states import AttemptState
from dispatcher.store import bulk
from dispatcher.store.queries import audit, outbox
from dispatcher.store.queries.links import write_links
from dispatcher.store.queries.node_records import write_node_records
from dispatcher.store.queries.restore_checks import Mismatch, confirm_attempts, write_mismatches
from dispatcher.store.queries.submission_keys import SubmissionKey, add_keys
from dispatcher.store.queries.subscriptions import fill_outbox, subscribe
from dispatcher.store.schema import rows, tables
from dispatcher.store.schema.codecs import quick_json, to_json
from dispatcher.store.schema.documents import JOB_SPEC, POD, QUEUE_SPEC, SETTINGS, TERMS

_SET_AT_SUBMISSION = ("id", "name", "user_name", "owner", "spec_id", "terms_id", "submitted_at")
_LINKS = ("sweep_id", "gate", "origin", "copy")


class SpecTexts(NamedTuple):
    """What is stored of a spec. It can be made beforehand, which keeps the commit short."""

    spec: str
    terms_id: str  # A digest of `terms`.
    terms: str


def spec_texts(spec: JobSpec, terms: Terms) -> SpecTexts:
    return SpecTexts(quick_json(JOB_SPEC.dump(spec)), *_stored_terms(terms))


@dataclass(frozen=True, slots=True)
class SubmittedSpec:
    """A spec and the jobs that it created. They have consecutive `seq`s, and the first is the spec's id."""

    spec: JobSpec
    terms: Terms
    seqs: range
    texts: SpecTexts | None = None


@dataclass(slots=True)
class Batch:
    """Everything in one commit: the engine's changes, and the server's own that go with them."""

    changes: Changes = field(default_factory=Changes)
    entries: list[SubmittedSpec] = field(default_factory=list)
    keys: list[SubmissionKey] = field(default_factory=list)
    # By cluster, the id of its agent's records. None frees the name for another agent.
    records_ids: dict[str, str | None] = field(default_factory=dict)
    mismatches: dict[str, Mismatch | None] = field(default_factory=dict)  # By agent. None deletes it.
    # The ids of attempts that their agents confirmed after a recovery.
    confirmed: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # The ids of the jobs that were rerun.

    @property
    def empty(self) -> bool:
        return self == Batch(Changes(reasons_changed=self.changes.reasons_changed))


def write_batch(connection: Connection, batch: Batch) -> None:
    changes = batch.changes
    _write_queues(connection, changes)
    _write_clusters(connection, batch)
    _write_nodes(connection, changes)
    write_node_records(connection, changes)
    _write_jobs(connection, list(changes.jobs.values()), _write_entries(connection, batch.entries))
    _replace_terms(connection, [changes.jobs[job_id] for job_id in sorted(changes.new_terms)])
    write_links(connection, changes, batch.replaced)
    _write_attempts(connection, changes)
    confirm_attempts(connection, batch.confirmed)
    write_mismatches(connection, batch.mismatches)
    add_keys(connection, batch.keys)
    audit.add_decisions(connection, changes.decisions)
    if changes.settings is not None:
        bulk.upsert(
            connection, tables.settings, [{"id": 1, "settings": to_json(SETTINGS.dump(changes.settings))}]
        )
        outbox.keep_only(connection, changes.settings.channels)
    subscribe(connection, changes, {e.seqs[0]: e.spec.notify for e in batch.entries if e.spec.notify})
    fill_outbox(connection, changes)


def _write_queues(connection: Connection, changes: Changes) -> None:
    kept = [{"name": q.name, "spec": to_json(QUEUE_SPEC.dump(q))} for q in changes.queues.values() if q]
    deleted = [name for name, queue in changes.queues.items() if queue is None]
    bulk.upsert(connection, tables.queues, kept)
    bulk.upsert(connection, tables.queue_usage, [rows.usage_row(*item) for item in changes.usage.items()])
    _write_user_usage(connection, changes)
    for queue in (tables.queues.c.name, tables.queue_usage.c.queue, tables.user_usage.c.queue):
        bulk.delete(connection, queue, deleted)


def _write_user_usage(connection: Connection, changes: Changes) -> None:
    kept = [rows.user_usage_row(*key, usage) for key, usage in changes.user_usage.items() if usage]
    bulk.upsert(connection, tables.user_usage, kept)
    for queue, owners in _deleted(changes.user_usage).items():
        bulk.delete(connection, tables.user_usage.c.owner, owners, queue=queue)


def _write_clusters(connection: Connection, batch: Batch) -> None:
    table, clusters = tables.clusters, batch.changes.clusters
    bulk.upsert(connection, table, [rows.cluster_row(cluster) for cluster in clusters.values() if cluster])
    bulk.delete(connection, table.c.name, [name for name, cluster in clusters.items() if cluster is None])
    for name, records_id in batch.records_ids.items():
        connection.execute(table.update().where(table.c.name == name).values(records_id=records_id))


def _write_nodes(connection: Connection, changes: Changes) -> None:
    kept = [rows.node_row(cluster, node) for (cluster, _), node in changes.nodes.items() if node]
    bulk.upsert(connection, tables.nodes, kept)
    for cluster, names in _deleted(changes.nodes).items():
        bulk.delete(connection, tables.nodes.c.name, names, cluster=cluster)


def _deleted(changed: Mapping[tuple[str, str], object]) -> dict[str, list[str]]:
    """The keys whose value is None, grouped by their first part."""
    deleted: dict[str, list[str]] = {}
    for (first, second), value in changed.items():
        if value is None:
            deleted.setdefault(first, []).append(second)
    return deleted


def _write_entries(connection: Connection, entries: Sequence[SubmittedSpec]) -> dict[int, tuple[int, str]]:
    """Returns the ids of each new job's spec and terms, by its `seq`."""
    references: dict[int, tuple[int, str]] = {}
    specs, labels, terms = [], [], {}
    for entry in entries:
        spec_id = entry.seqs[0]
        texts = entry.texts or spec_texts(entry.spec, entry.terms)
        terms[texts.terms_id] = texts.terms
        specs.append({"id": spec_id, "spec": texts.spec, "upload": entry.spec.upload or None})
        labels += [{"spec_id": spec_id, "key": k, "value": v} for k, v in entry.spec.job_labels().items()]
        references.update(dict.fromkeys(entry.seqs, (spec_id, texts.terms_id)))
    bulk.insert_missing(connection, tables.terms, [{"id": key, "terms": text} for key, text in terms.items()])
    bulk.insert(connection, tables.specs, specs)
    bulk.insert(connection, tables.labels, labels)
    return references


@lru_cache(maxsize=4096)
def _stored_terms(terms: Terms) -> tuple[str, str]:
    """The id of the terms, which is a digest of their JSON, and that JSON."""
    text = to_json(TERMS.dump(terms))
    return hashlib.sha256(text.encode()).hexdigest()[:32], text


def _write_jobs(connection: Connection, jobs: Sequence[Job], new: dict[int, tuple[int, str]]) -> None:
    bulk.insert(connection, tables.jobs, [rows.job_row(j, *new[j.seq]) for j in jobs if j.seq in new])
    # These jobs have rows already, and the update keeps their `spec_id` and `terms_id`. If a row were
    # missing, the foreign keys would refuse these placeholders.
    changed = [rows.job_row(job, spec_id=0, terms_id="") for job in jobs if job.seq not in new]
    bulk.upsert(connection, tables.jobs, changed, keep=_SET_AT_SUBMISSION + _LINKS)


def _replace_terms(connection: Connection, changed: Sequence[Job]) -> None:
    """Points the jobs to their new terms, and deletes the old ones unless other jobs share them."""
    jobs, terms = tables.jobs, tables.terms
    seqs_by_terms: dict[tuple[str, str], list[int]] = {}
    for job in changed:
        seqs_by_terms.setdefault(_stored_terms(job.terms), []).append(job.seq)
    for (terms_id, text), seqs in seqs_by_terms.items():
        bulk.insert_missing(connection, terms, [{"id": terms_id, "terms": text}])
        for part in bulk.chunks(seqs):
            old = set(connection.scalars(select(jobs.c.terms_id).where(jobs.c.seq.in_(part))))
            connection.execute(jobs.update().where(jobs.c.seq.in_(part)).values(terms_id=terms_id))
            in_use = exists().where(jobs.c.terms_id == terms.c.id)
            connection.execute(terms.delete().where(terms.c.id.in_(old), ~in_use))


def _write_attempts(connection: Connection, changes: Changes) -> None:
    attempts = changes.attempts.values()
    kept = [rows.attempt_row(attempt) for attempt in attempts if attempt.state is not AttemptState.WITHDRAWN]
    withdrawn = [attempt.id for attempt in attempts if attempt.state is AttemptState.WITHDRAWN]
    bulk.upsert(connection, tables.attempts, kept, keep=("job_id",))
    bulk.delete(connection, tables.attempts.c.id, withdrawn)
    former = [
        {"attempt_id": attempt, "serial": pod.serial, "pod": to_json(POD.dump(pod))}
        for attempt, pod in changes.former_pods
    ]
    bulk.insert(connection, tables.former_pods, former)
