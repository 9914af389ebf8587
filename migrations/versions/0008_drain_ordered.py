"""Tells a cluster that is drained without a deadline from one that is only cordoned."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column(
        "clusters", sa.Column("drain_ordered", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.execute("UPDATE clusters SET drain_ordered = (drain_at IS NOT NULL)")
