"""Format 3: gives causes and states columns, indexes sources, and counts builds by module."""

import sqlalchemy as sa
from alembic import op

from progcache.store import old_formats

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("entries", sa.Column("source", sa.Text))
    op.add_column("tasks", sa.Column("state", sa.Text, nullable=False, server_default="waiting"))
    op.add_column("tasks", sa.Column("problem", sa.Text))
    for column in ("site", "test", "changed"):
        op.add_column("events", sa.Column(column, sa.Text, nullable=False, server_default=""))
    op.create_table(
        "modules",
        sa.Column("module", sa.Text, primary_key=True),
        sa.Column("status", sa.Text, primary_key=True),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("last_used", sa.Double, nullable=False),
    )
    op.execute("UPDATE meta SET value = '3' WHERE name = 'format'")
    # A shared database uses none of this, so releases of format 2 may go on using it.
    if op.get_bind().dialect.name == "sqlite":
        _fill_a_local_store()
    op.create_index("entries_by_source", "entries", ["module", "source", "last_used"])


def _fill_a_local_store() -> None:
    run = op.get_bind().exec_driver_sql
    for table, columns in old_formats.TO_FORMAT_3.items():
        run(f"UPDATE {table} SET {', '.join(f'{name} = {new}' for name, new in columns.items())}")
    run("DELETE FROM meta WHERE name LIKE 'upload %'")
    run(f"INSERT INTO modules {old_formats.HITS_BY_MODULE}")
    run("UPDATE meta SET value = '3' WHERE name = 'oldest_format'")
