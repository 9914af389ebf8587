"""When each of a cluster's pools last failed to give its nodes in time."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("clusters", sa.Column("pool_timeouts", sa.JSON()))
