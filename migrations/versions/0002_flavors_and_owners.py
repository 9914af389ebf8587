"""Flavors, owners, lending and each user's usage."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("owner", sa.Text(), nullable=False, server_default=""))
    op.execute("UPDATE jobs SET owner = 'token:' || user_name")
    op.add_column("jobs", sa.Column("reserved_at", sa.Double()))
    op.add_column("attempts", sa.Column("flavor", sa.Text()))
    op.add_column("attempts", sa.Column("lenders", sa.JSON()))
    op.add_column("attempts", sa.Column("made_room", sa.Boolean()))
    op.add_column("decisions", sa.Column("flavor", sa.Text()))
    op.create_table(
        "user_usage",
        sa.Column("queue", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("measured_at", sa.Double(), nullable=False),
        sa.Column("rate", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("queue", "owner", name="user_usage_pkey"),
    )
