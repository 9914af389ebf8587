"""The first tables."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ROW_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

CANDIDATES = {
    "sqlite": """
        CREATE VIEW candidates AS
        SELECT d.id AS decision_id, r.cluster, v.key AS verdict, r.available, r.preemptable
        FROM decisions d, json_each(d.verdicts) v, json_each(v.value) room
        JOIN rooms r ON r.id = room.value
    """,
    "postgresql": """
        CREATE VIEW candidates AS
        SELECT d.id AS decision_id, r.cluster, v.key AS verdict, r.available, r.preemptable
        FROM decisions d, json_each(d.verdicts) v, json_array_elements_text(v.value) room
        JOIN rooms r ON r.id = CAST(room.value AS bigint)
    """,
}


def partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    op.create_table(
        "clusters",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.Column("cordoned", sa.Boolean(), nullable=False),
        sa.Column("drain_at", sa.Double()),
        sa.Column("backend", sa.Text()),
        sa.Column("offers", sa.JSON()),
        sa.Column("records_id", sa.Text()),
        sa.PrimaryKeyConstraint("name", name="clusters_pkey"),
    )
    op.create_table(
        "decisions",
        sa.Column("id", ROW_ID, autoincrement=False, nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text()),
        sa.Column("attempt_id", sa.Text()),
        sa.Column("queue", sa.Text()),
        sa.Column("cluster", sa.Text()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("claimant_id", sa.Text()),
        sa.Column("requests", sa.JSON(), nullable=False),
        sa.Column("deserved", sa.JSON(), nullable=False),
        sa.Column("allocated", sa.JSON(), nullable=False),
        sa.Column("nodes", sa.JSON(), nullable=False),
        sa.Column("verdicts", sa.JSON()),
        sa.PrimaryKeyConstraint("id", name="decisions_pkey"),
    )
    partial_index("decisions_by_claimant", "decisions", ["claimant_id"], "claimant_id IS NOT NULL")
    partial_index("decisions_of_fleet", "decisions", ["time"], "job_id IS NULL")
    op.create_index("decisions_by_cluster", "decisions", ["cluster", "time", "id"])
    op.create_index("decisions_by_job", "decisions", ["job_id"])
    op.create_index("decisions_by_queue", "decisions", ["queue", "time", "id"])
    op.create_index("decisions_by_time", "decisions", ["time", "id"])
    op.create_table(
        "doubts",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("seen", sa.JSON(), nullable=False),
        sa.Column("older_copy", sa.Boolean(), nullable=False),
        sa.Column("settled", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", name="doubts_pkey"),
    )
    op.create_table(
        "epochs",
        sa.Column("epoch", ROW_ID, autoincrement=False, nullable=False),
        sa.Column("commits_before", sa.BigInteger(), nullable=False),
        sa.Column("recovered", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.PrimaryKeyConstraint("epoch", name="epochs_pkey"),
    )
    lease = op.create_table(
        "lease",
        sa.Column("database_id", sa.Text(), nullable=False),
        sa.Column("epoch", sa.BigInteger(), nullable=False),
        sa.Column("commits", sa.BigInteger(), nullable=False),
        sa.Column("pruned_until", sa.Double()),
        sa.PrimaryKeyConstraint("database_id", name="lease_pkey"),
    )
    op.create_table(
        "nodes",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("allocatable", sa.JSON(), nullable=False),
        sa.Column("used", sa.JSON(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("taints", sa.JSON(), nullable=False),
        sa.Column("usable", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "name", name="nodes_pkey"),
    )
    op.create_table(
        "queue_usage",
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("measured_at", sa.Double(), nullable=False),
        sa.Column("rate", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("queue", name="queue_usage_pkey"),
    )
    op.create_table(
        "queues",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="queues_pkey"),
    )
    op.create_table(
        "settings",
        sa.Column("id", ROW_ID, autoincrement=False, nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="settings_pkey"),
    )
    op.create_table(
        "specs",
        sa.Column("id", ROW_ID, autoincrement=False, nullable=False),
        sa.Column("spec", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="specs_pkey"),
    )
    op.create_table(
        "submission_keys",
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("first_seq", sa.BigInteger(), nullable=False),
        sa.Column("last_seq", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("user_name", "key", name="submission_keys_pkey"),
    )
    op.create_index("submission_keys_by_seq", "submission_keys", ["last_seq"])
    op.create_table(
        "terms",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("terms", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="terms_pkey"),
    )
    op.create_table(
        "tokens",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("queues", sa.JSON(), nullable=False),
        sa.Column("cluster", sa.Text()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="tokens_pkey"),
    )
    op.create_index("tokens_by_digest", "tokens", ["digest"], unique=True)
    op.create_table(
        "rooms",
        sa.Column("id", ROW_ID, autoincrement=False, nullable=False),
        sa.Column("uses", sa.BigInteger(), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("available", sa.JSON(), nullable=False),
        sa.Column("preemptable", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="rooms_pkey"),
    )
    op.execute(CANDIDATES[op.get_context().dialect.name])
    op.create_table(
        "jobs",
        sa.Column("seq", ROW_ID, autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("user_name", sa.Text(), nullable=False),
        sa.Column("spec_id", sa.BigInteger(), nullable=False),
        sa.Column("terms_id", sa.Text(), nullable=False),
        sa.Column("submitted_at", sa.Double(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("priority", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("cluster", sa.Text()),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("refusals", sa.BigInteger(), nullable=False),
        sa.Column("avoid", sa.JSON(), nullable=False),
        sa.Column("waiting_since", sa.Double(), nullable=False),
        sa.Column("not_before", sa.Double()),
        sa.Column("overtaken_at", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.ForeignKeyConstraint(["spec_id"], ["specs.id"], name="jobs_spec_id_fkey"),
        sa.ForeignKeyConstraint(["terms_id"], ["terms.id"], name="jobs_terms_id_fkey"),
        sa.PrimaryKeyConstraint("seq", name="jobs_pkey"),
    )
    partial_index("jobs_by_finish", "jobs", ["finished_at"], "finished_at IS NOT NULL")
    op.create_index("jobs_by_id", "jobs", ["id"], unique=True)
    op.create_index("jobs_by_live", "jobs", ["live", "seq"])
    op.create_index("jobs_by_name", "jobs", ["name", "live", "seq"])
    op.create_index("jobs_by_spec", "jobs", ["spec_id"])
    op.create_index("jobs_by_terms", "jobs", ["terms_id"])
    op.create_index("jobs_by_state", "jobs", ["state", "seq"])
    op.create_index("jobs_by_queue", "jobs", ["queue", "state", "seq"])
    op.create_table(
        "labels",
        sa.Column("spec_id", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["spec_id"], ["specs.id"], name="labels_spec_id_fkey"),
        sa.PrimaryKeyConstraint("spec_id", "key", name="labels_pkey"),
        sqlite_with_rowid=False,
    )
    op.create_index("labels_by_value", "labels", ["value"], postgresql_using="hash")
    op.create_table(
        "victims",
        sa.Column("decision_id", sa.BigInteger(), nullable=False),
        sa.Column("place", sa.BigInteger(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("priority", sa.BigInteger(), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("pods", sa.BigInteger(), nullable=False),
        sa.Column("whole", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["decision_id"], ["decisions.id"], name="victims_decision_id_fkey"),
        sa.PrimaryKeyConstraint("decision_id", "place", name="victims_pkey"),
    )
    op.create_index("victims_by_job", "victims", ["job_id"])
    op.create_index("victims_by_queue", "victims", ["queue", "decision_id"])
    op.create_table(
        "attempts",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.Column("pods", sa.JSON(), nullable=False),
        sa.Column("awaits", sa.JSON(), nullable=False),
        sa.Column("admitted_at", sa.Double(), nullable=False),
        sa.Column("running_at", sa.Double()),
        sa.Column("unready_since", sa.Double()),
        sa.Column("stop_at", sa.Double()),
        sa.Column("ended_at", sa.Double()),
        sa.Column("outcome", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("unconfirmed", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="attempts_job_id_fkey"),
        sa.PrimaryKeyConstraint("id", name="attempts_pkey"),
    )
    op.create_index("attempts_by_job", "attempts", ["job_id"])
    op.create_index("attempts_by_live", "attempts", ["live", "cluster"])
    op.create_table(
        "log_tails",
        sa.Column("attempt_id", sa.Text(), nullable=False),
        sa.Column("pod", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("ends", sa.JSON(), nullable=False),
        sa.Column("cut", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempts.id"], name="log_tails_attempt_id_fkey"),
        sa.PrimaryKeyConstraint("attempt_id", "pod", name="log_tails_pkey"),
    )
    op.bulk_insert(lease, [{"database_id": secrets.token_hex(16), "epoch": 0, "commits": 0}])
