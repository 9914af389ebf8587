"""Reads what a leader needs at start-up: the fleet and the live jobs, without specs or history."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from dispatcher.model.changes import Stored
from dispatcher.model.fleet import Settings
from dispatcher.model.specs import Terms
from dispatcher.store import bulk
from dispatcher.store.queries.links import load_links
from dispatcher.store.queries.node_records import load_node_records
from dispatcher.store.queries.restore_checks import Mismatch, load_mismatches, unconfirmed_attempts
from dispatcher.store.schema import rows
from dispatcher.store.schema.documents import QUEUE_SPEC, SETTINGS, TERMS
from dispatcher.store.schema.tables import (
    attempts,
    clusters,
    jobs,
    lease,
    nodes,
    queue_usage,
    queues,
    settings,
    submission_keys,
    terms,
    user_usage,
)


@dataclass(frozen=True, slots=True)
class Loaded:
    stored: Stored
    last_seq: int
    records_ids: dict[str, str]  # By cluster, the id of its agent's records.
    mismatches: dict[str, Mismatch]  # By `AgentId.key`. Settled ones are left out.
    unconfirmed: set[str]  # The ids of attempts that their agents have not confirmed since a recovery.


def load(connection: Connection) -> Loaded:
    stored = load_fleet(connection)
    _load_jobs(connection, stored)
    stored.links = load_links(connection, stored.jobs)
    stored.alive_at = connection.scalar(select(lease.c.alive_at))
    bound = select(clusters.c.name, clusters.c.records_id).where(clusters.c.records_id.is_not(None))
    return Loaded(
        stored,
        # A submission key may outlive its last jobs, so their `seq`s must never be given to new jobs.
        last_seq=max(
            connection.scalar(select(func.max(seq))) or 0 for seq in (jobs.c.seq, submission_keys.c.last_seq)
        ),
        records_ids={row.name: row.records_id for row in connection.execute(bound)},
        mismatches={
            cluster: mismatch
            for cluster, mismatch in load_mismatches(connection).items()
            if not mismatch.settled
        },
        unconfirmed=unconfirmed_attempts(connection),
    )


def load_fleet(connection: Connection) -> Stored:
    """Loads queues, clusters, nodes and settings, but no jobs or attempts."""
    stored = Stored()
    stored.queues = [QUEUE_SPEC.load(spec) for spec in connection.scalars(select(queues.c.spec))]
    stored.usage = {row.queue: rows.usage_from(row) for row in connection.execute(select(queue_usage))}
    stored.user_usage = {
        (row.queue, row.owner): rows.usage_from(row) for row in connection.execute(select(user_usage))
    }
    stored.clusters = [rows.cluster_from(row) for row in connection.execute(select(clusters))]
    stored.nodes = rows.nodes_from(bulk.stream(connection, bulk.select_plain(nodes)))
    stored.settings = load_settings(connection)
    load_node_records(connection, stored)
    return stored


def load_settings(connection: Connection) -> Settings:
    return SETTINGS.load(connection.scalar(select(settings.c.settings)) or {})


def _load_jobs(connection: Connection, stored: Stored) -> None:
    live_attempts = select(attempts, jobs.c.terms_id).join(jobs).where(attempts.c.live)
    # An abandoned attempt can outlive its job.
    in_use = (
        select(jobs.c.terms_id).where(jobs.c.live).union(live_attempts.with_only_columns(jobs.c.terms_id))
    )
    shared: dict[str, Terms] = {
        row.id: TERMS.load(row.terms)
        for row in connection.execute(select(terms).where(terms.c.id.in_(in_use)))
    }
    stored.jobs = rows.jobs_from(bulk.stream(connection, bulk.select_plain(jobs).where(jobs.c.live)), shared)
    stored.attempts = [
        rows.attempt_from(row, shared[row.terms_id]) for row in connection.execute(live_attempts)
    ]


def cluster_backends(connection: Connection) -> dict[str, str | None]:
    return {row.name: row.backend for row in connection.execute(select(clusters.c.name, clusters.c.backend))}
