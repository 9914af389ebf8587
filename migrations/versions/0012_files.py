"""What the file store holds: uploads, and which jobs have outputs or logs there."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("specs", sa.Column("upload", sa.Text()))
    used = sa.text("upload IS NOT NULL")
    op.create_index("specs_by_upload", "specs", ["upload"], sqlite_where=used, postgresql_where=used)
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("sent_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="uploads_pkey"),
    )
    op.create_index("uploads_by_owner", "uploads", ["owner"])
    op.create_table(
        "job_files",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("pruned", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.PrimaryKeyConstraint("job_id", name="job_files_pkey"),
    )
    op.create_index("job_files_by_pruned", "job_files", ["pruned"])
