"""Format 1: the first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(kind: Any, names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _entry_key() -> sa.Column[str]:
    parent = sa.ForeignKey("entries.key", ondelete="CASCADE")
    return sa.Column("key", sa.Text, parent, primary_key=True)


def upgrade() -> None:
    meta = op.create_table(
        "meta", sa.Column("name", sa.Text, primary_key=True), *_required(sa.Text, "value")
    )
    op.create_table(
        "entries",
        sa.Column("key", sa.Text, primary_key=True),
        *_required(sa.Text, "module name device device_kind driver state"),
        sa.Column("reason", sa.Text),
        *_required(sa.Integer, "refusals"),
        *_required(sa.BigInteger, "size"),
        *_required(sa.Double, "compile_seconds created last_used"),
        *_required(sa.BigInteger, "hits"),
        *_required(sa.Text, "ingredients"),
    )
    op.create_index("entries_by_use", "entries", ["last_used"])
    op.create_index("entries_by_name", "entries", ["module", "name", "last_used"])
    op.create_table(
        "binaries",
        _entry_key(),
        *_required(sa.Text, "checksum"),
        *_required(sa.LargeBinary, "kernels log facts vendor_binary machine_code"),
    )
    op.create_table("recipes", _entry_key(), *_required(sa.LargeBinary, "recipe"))
    op.create_table(
        "tasks",
        _entry_key(),
        sa.Column("kind", sa.Text, primary_key=True),
        *_required(sa.BigInteger, "owner"),
        *_required(sa.Double, "due"),
    )
    op.create_table(
        "counters", sa.Column("name", sa.Text, primary_key=True), *_required(sa.Double, "value")
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(sa.Double, "time"),
        *_required(sa.Text, "run"),
        sa.Column("key", sa.Text),
        *_required(sa.Text, "module name status reason detail"),
        sa.Column("nearest", sa.Text),
    )
    op.create_table(
        "removals",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(sa.Text, "key"),
        *_required(sa.Double, "time"),
        *_required(sa.Text, "reason"),
    )
    op.create_table(
        "leases",
        sa.Column("key", sa.Text, primary_key=True),
        *_required(sa.Text, "holder"),
        *_required(sa.Double, "expires"),
    )
    op.bulk_insert(meta, [{"name": name, "value": "1"} for name in ("format", "oldest_format")])
