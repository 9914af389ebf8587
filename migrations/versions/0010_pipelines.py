"""Sweeps, the conditions that jobs wait for, and reruns. The copies that are stored already get a sweep."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for name, column in (("sweep", "sweep_id"), ("gate", "gate"), ("origin", "origin")):
        op.add_column("jobs", sa.Column(column, sa.Text()))
        where = sa.text(f"{column} IS NOT NULL")
        op.create_index(f"jobs_by_{name}", "jobs", [column], sqlite_where=where, postgresql_where=where)
    op.add_column("jobs", sa.Column("copy", sa.BigInteger()))
    op.add_column("jobs", sa.Column("replaced", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "sweeps",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("seq", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("copies", sa.BigInteger(), nullable=False),
        sa.Column("max_running", sa.BigInteger()),
        sa.Column("succeeded", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("cancelled", sa.BigInteger(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
    )
    op.create_index("sweeps_by_name", "sweeps", ["name", "seq"])
    op.create_index("sweeps_by_live", "sweeps", ["live"])
    op.create_table(
        "conditions",
        sa.Column("gate", sa.Text(), primary_key=True),
        sa.Column("place", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("awaits", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text()),
    )
    op.create_index("conditions_by_target", "conditions", ["target"])
    _record_earlier_sweeps()


def _record_earlier_sweeps() -> None:
    """A copy is known by its name, which is the value of its label `sweep` and its number."""
    op.execute(
        """
        UPDATE jobs SET sweep_id = 's-' || spec_id
        WHERE spec_id IN (SELECT id FROM specs WHERE CAST(spec AS TEXT) LIKE '%"copies"%')
        AND name = (
            SELECT value || '-' || (jobs.seq - jobs.spec_id) FROM labels
            WHERE labels.spec_id = jobs.spec_id AND labels.key = 'sweep'
        )
        """
    )
    op.execute(
        """
        INSERT INTO sweeps (id, seq, name, owner, queue, copies, succeeded, failed, cancelled, live)
        SELECT sweep_id, min(jobs.spec_id), min(value), min(owner), min(queue), count(*),
            count(CASE WHEN state = 'Succeeded' THEN 1 END),
            count(CASE WHEN state = 'Failed' THEN 1 END),
            count(CASE WHEN state = 'Cancelled' THEN 1 END),
            count(CASE WHEN live THEN 1 END) > 0
        FROM jobs JOIN labels ON labels.spec_id = jobs.spec_id AND labels.key = 'sweep'
        WHERE sweep_id IS NOT NULL GROUP BY sweep_id
        """
    )
