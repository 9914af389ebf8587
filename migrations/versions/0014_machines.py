"""The machines of a cluster whose nodes each have an agent, and their parts of each attempt."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("clusters", sa.Column("machines", sa.JSON()))
    op.add_column("attempts", sa.Column("parts", sa.JSON()))
