"""Cordons of single nodes, and quarantine."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("clusters", sa.Column("cordon_reason", sa.Text()))
    op.create_table(
        "node_records",
        sa.Column("cluster", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("record", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("cluster", "name", name="node_records_pkey"),
    )
    op.create_table(
        "sweep_tallies",
        sa.Column("sweep", sa.Text(), nullable=False),
        sa.Column("failed", sa.BigInteger(), nullable=False),
        sa.Column("succeeded", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("sweep", name="sweep_tallies_pkey"),
    )
