"""What attempts have really used."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "use_totals",
        sa.Column("attempt_id", sa.Text(), sa.ForeignKey("attempts.id"), primary_key=True),
        sa.Column("flavor", sa.Text(), primary_key=True),
        sa.Column("began", sa.Double(), primary_key=True),
        sa.Column("ended", sa.Double(), nullable=False),
        sa.Column("used", sa.JSON(), nullable=False),
        sa.Column("requested", sa.JSON(), nullable=False),
        sa.Column("peak_memory", sa.BigInteger(), nullable=False),
    )
