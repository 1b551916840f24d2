"""Digests of blobs' pieces, nodes' problems, counts that take no lock, and an identity."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("blobs", sa.Column("pieces", sa.LargeBinary, nullable=True))
    op.add_column("nodes", sa.Column("problem", sa.Text, nullable=True))
    op.create_table(
        "increments",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("value", sa.Double, nullable=False),
    )
    installation = op.create_table(
        "installation",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("storage_url", sa.Text, nullable=True),
        sa.Column("damaged_at", sa.Double, nullable=True),
    )
    op.bulk_insert(installation, [{"id": uuid.uuid4().hex}])
