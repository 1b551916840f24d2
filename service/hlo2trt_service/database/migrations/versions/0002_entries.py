"""The names of a build's entries."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("builds", sa.Column("entries", sa.JSON(none_as_null=True), nullable=True))
