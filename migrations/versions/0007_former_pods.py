"""The pods that elastic attempts have lost and since replaced."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "former_pods",
        sa.Column("attempt_id", sa.Text(), sa.ForeignKey("attempts.id"), primary_key=True),
        sa.Column("serial", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("pod", sa.JSON(), nullable=False),
    )
