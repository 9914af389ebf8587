"""What deadlines need in order to outlast a restart, and the pause in a gang's growth."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("lease", sa.Column("alive_at", sa.Double()))
    op.execute("UPDATE lease SET alive_at = (SELECT max(time) FROM decisions)")
    op.add_column("clusters", sa.Column("contact", sa.JSON()))
    op.add_column("attempts", sa.Column("grow_after", sa.Double()))
