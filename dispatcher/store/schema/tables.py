"""The tables, as docs/reference/database.md describes them. A change here needs a migration."""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    text,
)

metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pkey",
        "fk": "%(table_name)s_%(column_0_name)s_fkey",
    }
)

# SQLite uses a key as its row id, which has 64 bits and needs no index, only if its type is INTEGER.
_ROW_ID = BigInteger().with_variant(Integer(), "sqlite")


def _key(name: str, *definition: Any) -> Column[Any]:
    return Column(name, *definition, primary_key=True, autoincrement=False)


def _required(name: str, *definition: Any) -> Column[Any]:
    return Column(name, *definition, nullable=False)


def _flag(name: str) -> Column[Any]:
    return Column(name, Boolean, nullable=False, server_default=false())


def _partial(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


lease = Table(
    "lease",
    metadata,
    _key("database_id", Text),
    _required("epoch", BigInteger),
    _required("commits", BigInteger),
    Column("pruned_until", Double),
    Column("alive_at", Double),
)

epochs = Table(
    "epochs",
    metadata,
    _key("epoch", _ROW_ID),
    _required("commits_before", BigInteger),
    _flag("recovered"),
)

doubts = Table(
    "doubts",
    metadata,
    _key("cluster", Text),
    _required("seen", JSON),
    _required("older_copy", Boolean),
    _required("settled", Boolean),
)

settings = Table(
    "settings",
    metadata,
    _key("id", _ROW_ID),
    _required("settings", JSON),
)

tokens = Table(
    "tokens",
    metadata,
    _key("name", Text),
    _required("digest", Text),
    _required("admin", Boolean),
    _required("queues", JSON),
    Column("cluster", Text),
    _required("created_at", Double),
    Column("expires_at", Double),
    _flag("read_only"),
    Index("tokens_by_digest", "digest", unique=True),
)

queues = Table(
    "queues",
    metadata,
    _key("name", Text),
    _required("spec", JSON),
)

queue_usage = Table(
    "queue_usage",
    metadata,
    _key("queue", Text),
    _required("value", Double),
    _required("measured_at", Double),
    _required("rate", Double),
)

user_usage = Table(
    "user_usage",
    metadata,
    _key("queue", Text),
    _key("owner", Text),
    _required("value", Double),
    _required("measured_at", Double),
    _required("rate", Double),
)

clusters = Table(
    "clusters",
    metadata,
    _key("name", Text),
    _required("spec", JSON),
    _required("cordoned", Boolean),
    Column("drain_at", Double),
    Column("backend", Text),
    Column("offers", JSON),
    Column("records_id", Text),
    Column("cordon_reason", Text),
    Column("contact", JSON),
    Column("machines", JSON),
    Column("pool_timeouts", JSON),
    _flag("drain_ordered"),
)

nodes = Table(
    "nodes",
    metadata,
    _key("cluster", Text),
    _key("name", Text),
    _required("allocatable", JSON),
    _required("used", JSON),
    _required("labels", JSON),
    _required("taints", JSON),
    _required("usable", Boolean),
)

node_records = Table(
    "node_records",
    metadata,
    _key("cluster", Text),
    _key("name", Text),
    _required("record", JSON),
)

sweep_tallies = Table(
    "sweep_tallies",
    metadata,
    _key("sweep", Text),
    _required("failed", BigInteger),
    _required("succeeded", BigInteger),
)

specs = Table(
    "specs",
    metadata,
    _key("id", _ROW_ID),
    _required("spec", JSON),
    Column("upload", Text),
    _partial("specs_by_upload", "upload", where="upload IS NOT NULL"),
)

uploads = Table(
    "uploads",
    metadata,
    _key("id", Text),
    _required("owner", Text),
    _required("sent_at", Double),
    Index("uploads_by_owner", "owner"),
)

job_files = Table(
    "job_files",
    metadata,
    _key("job_id", Text),
    _flag("pruned"),
    Index("job_files_by_pruned", "pruned"),
)

labels = Table(
    "labels",
    metadata,
    _key("spec_id", BigInteger, ForeignKey("specs.id")),
    _key("key", Text),
    _required("value", Text),
    Index("labels_by_value", "value", postgresql_using="hash"),  # PostgreSQL's B-trees refuse long values.
    sqlite_with_rowid=False,  # This way SQLite's index on `value` holds all three columns.
)

terms = Table(
    "terms",
    metadata,
    _key("id", Text),
    _required("terms", JSON),
)

submission_keys = Table(
    "submission_keys",
    metadata,
    _key("user_name", Text),
    _key("key", Text),
    _required("digest", Text),
    _required("first_seq", BigInteger),
    _required("last_seq", BigInteger),
    Index("submission_keys_by_seq", "last_seq"),
)

jobs = Table(
    "jobs",
    metadata,
    _key("seq", _ROW_ID),
    _required("id", Text),
    _required("name", Text),
    _required("user_name", Text),
    _required("spec_id", BigInteger, ForeignKey("specs.id")),
    _required("terms_id", Text, ForeignKey("terms.id")),
    _required("submitted_at", Double),
    _required("queue", Text),
    _required("priority", BigInteger),
    _required("state", Text),
    _required("live", Boolean),
    Column("reason", Text),
    _required("message", Text),
    Column("cluster", Text),
    _required("attempts", BigInteger),
    _required("failures", BigInteger),
    _required("refusals", BigInteger),
    _required("avoid", JSON),
    _required("waiting_since", Double),
    Column("not_before", Double),
    Column("overtaken_at", Double),
    Column("finished_at", Double),
    Column("owner", Text, nullable=False, server_default=text("''")),
    Column("reserved_at", Double),
    Column("disruptions", BigInteger, nullable=False, server_default=text("0")),
    Column("unsuitable", BigInteger, nullable=False, server_default=text("0")),
    Column("avoided_nodes", JSON),
    Column("sweep_id", Text),
    Column("gate", Text),
    Column("origin", Text),
    Column("copy", BigInteger),
    _flag("replaced"),
    _partial("jobs_by_sweep", "sweep_id", where="sweep_id IS NOT NULL"),
    _partial("jobs_by_gate", "gate", where="gate IS NOT NULL"),
    _partial("jobs_by_origin", "origin", where="origin IS NOT NULL"),
    Index("jobs_by_id", "id", unique=True),
    Index("jobs_by_name", "name", "live", "seq"),
    Index("jobs_by_spec", "spec_id"),
    Index("jobs_by_terms", "terms_id"),
    Index("jobs_by_live", "live", "seq"),
    _partial("jobs_by_finish", "finished_at", where="finished_at IS NOT NULL"),
    Index("jobs_by_state", "state", "seq"),
    Index("jobs_by_queue", "queue", "state", "seq"),
    Index("jobs_by_user", "user_name", "seq"),
    Index("jobs_by_owner", "owner", "seq"),
    Index("jobs_by_submission", "submitted_at", "seq"),
)

sweeps = Table(
    "sweeps",
    metadata,
    _key("id", Text),
    _required("seq", BigInteger),
    _required("name", Text),
    _required("owner", Text),
    _required("queue", Text),
    _required("copies", BigInteger),
    Column("max_running", BigInteger),
    _required("succeeded", BigInteger),
    _required("failed", BigInteger),
    _required("cancelled", BigInteger),
    _required("live", Boolean),
    Index("sweeps_by_name", "name", "seq"),
    Index("sweeps_by_live", "live"),
)

conditions = Table(
    "conditions",
    metadata,
    _key("gate", Text),
    _key("place", BigInteger),
    _required("target", Text),
    _required("name", Text),
    _required("awaits", Text),
    Column("outcome", Text),
    Index("conditions_by_target", "target"),
)

attempts = Table(
    "attempts",
    metadata,
    _key("id", Text),
    _required("job_id", Text, ForeignKey("jobs.id")),
    _required("number", BigInteger),
    _required("cluster", Text),
    _required("state", Text),
    _required("live", Boolean),
    _required("pods", JSON),
    _required("awaits", JSON),
    _required("admitted_at", Double),
    Column("running_at", Double),
    Column("unready_since", Double),
    Column("stop_at", Double),
    Column("ended_at", Double),
    Column("outcome", Text),
    Column("reason", Text),
    _required("message", Text),
    _flag("unconfirmed"),
    Column("flavor", Text),
    Column("lenders", JSON),
    Column("made_room", Boolean),
    Column("grow_after", Double),
    Column("parts", JSON),
    Index("attempts_by_job", "job_id"),
    Index("attempts_by_live", "live", "cluster"),
)

former_pods = Table(
    "former_pods",
    metadata,
    _key("attempt_id", Text, ForeignKey("attempts.id")),
    _key("serial", BigInteger),
    _required("pod", JSON),
)

use_totals = Table(
    "use_totals",
    metadata,
    _key("attempt_id", Text, ForeignKey("attempts.id")),
    _key("flavor", Text),
    _key("began", Double),
    _required("ended", Double),
    _required("used", JSON),
    _required("requested", JSON),
    _required("peak_memory", BigInteger),
)

log_tails = Table(
    "log_tails",
    metadata,
    _key("attempt_id", Text, ForeignKey("attempts.id")),
    _key("pod", Text),
    _required("data", LargeBinary),
    _required("ends", JSON),
    _required("cut", Boolean),
)

decisions = Table(
    "decisions",
    metadata,
    _key("id", _ROW_ID),
    _required("time", Double),
    _required("kind", Text),
    _required("actor", Text),
    Column("job_id", Text),
    Column("attempt_id", Text),
    Column("queue", Text),
    Column("cluster", Text),
    _required("reason", Text),
    _required("message", Text),
    Column("claimant_id", Text),
    _required("requests", JSON),
    _required("deserved", JSON),
    _required("allocated", JSON),
    _required("nodes", JSON),
    Column("verdicts", JSON),
    Column("flavor", Text),
    Column("request_key", Text),
    _partial("decisions_by_request", "request_key", where="request_key IS NOT NULL"),
    Index("decisions_by_time", "time", "id"),
    Index("decisions_by_job", "job_id"),
    _partial("decisions_by_claimant", "claimant_id", where="claimant_id IS NOT NULL"),
    _partial("decisions_of_fleet", "time", where="job_id IS NULL"),
    Index("decisions_by_queue", "queue", "time", "id"),
    Index("decisions_by_cluster", "cluster", "time", "id"),
)

rooms = Table(
    "rooms",
    metadata,
    _key("id", _ROW_ID),
    _required("uses", BigInteger),
    _required("cluster", Text),
    _required("available", JSON),
    _required("preemptable", JSON),
)

victims = Table(
    "victims",
    metadata,
    _key("decision_id", BigInteger, ForeignKey("decisions.id")),
    _key("place", BigInteger),
    _required("job_id", Text),
    _required("queue", Text),
    _required("priority", BigInteger),
    _required("cluster", Text),
    _required("rule", Text),
    _required("pods", BigInteger),
    _required("whole", Boolean),
    Index("victims_by_job", "job_id"),
    Index("victims_by_queue", "queue", "decision_id"),
)

secrets = Table(
    "secrets",
    metadata,
    _key("owner", Text),
    _key("name", Text),
    _required("key_id", Text),
    _required("encrypted", LargeBinary),
    _required("set_at", Double),
)

subscriptions = Table(
    "subscriptions",
    metadata,
    _key("target", Text),
    _required("notify", JSON),
    Column("evicted_at", Double),
)

outbox = Table(
    "outbox",
    metadata,
    _key("id", _ROW_ID),
    _required("channel", Text),
    _required("event", JSON),
    _required("created_at", Double),
    _required("due_at", Double),
    _required("tries", BigInteger),
    Index("outbox_by_channel", "channel", "due_at", "id"),
)
