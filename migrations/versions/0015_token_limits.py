"""Lets a token expire, and be read-only."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("expires_at", sa.Double()))
    op.add_column("tokens", sa.Column("read_only", sa.Boolean(), nullable=False, server_default=sa.false()))
