"""Indexes that find jobs by person and by time, and the key that makes a change safe to repeat."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_index("jobs_by_user", "jobs", ["user_name", "seq"])
    op.create_index("jobs_by_owner", "jobs", ["owner", "seq"])
    op.create_index("jobs_by_submission", "jobs", ["submitted_at", "seq"])
    op.add_column("decisions", sa.Column("request_key", sa.Text()))
    keyed = sa.text("request_key IS NOT NULL")
    op.create_index(
        "decisions_by_request", "decisions", ["request_key"], sqlite_where=keyed, postgresql_where=keyed
    )
