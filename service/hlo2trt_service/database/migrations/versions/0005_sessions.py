"""Ended browser sessions, a lost node's work, and a build's file names and interruptions."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("file_names", "interruptions"):
        op.add_column("builds", sa.Column(name, sa.JSON(none_as_null=True), nullable=True))
    op.add_column("nodes", sa.Column("last_work", sa.JSON(none_as_null=True), nullable=True))
    op.create_table(
        "ended_sessions",
        sa.Column("sha256", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
