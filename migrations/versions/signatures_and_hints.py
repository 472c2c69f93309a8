"""Adds the tables of signatures and hints. The format stays 1, as older releases ignore them."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for table, column in (("signatures", "signature"), ("hints", "used_after")):
        parent = sa.ForeignKey("entries.key", ondelete="CASCADE")
        op.create_table(
            table,
            sa.Column("key", sa.Text, parent, primary_key=True),
            sa.Column(column, sa.LargeBinary, nullable=False),
        )
