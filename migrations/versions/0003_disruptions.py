"""The counts that bound how often a job is requeued without using a retry."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("disruptions", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("unsuitable", sa.BigInteger(), nullable=False, server_default="0"))
