"""Format 2: adds each entry's origin and signer, and masks the secrets that format 1 stored."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from progcache.store import old_formats
from progcache.store.portable import masked_recipe

revision = "3"
down_revision = "2"


def upgrade() -> None:
    for column in ("origin", "signer"):
        op.add_column("binaries", sa.Column(column, sa.Text))
    _mask_variables()
    if op.get_bind().dialect.name == "sqlite":  # a shared database has no events
        _run(f"UPDATE events SET detail = {old_formats.TO_FORMAT_2['events']['detail']}")
    _run("UPDATE meta SET value = '2' WHERE name IN ('format', 'oldest_format')")


def _mask_variables() -> None:
    query = """SELECT key, ingredients FROM entries WHERE ingredients LIKE '%"variable %'"""
    for key, ingredients in _run(query).all():
        if (masked := old_formats.masked_ingredients(ingredients)) == ingredients:
            continue
        _run("UPDATE entries SET ingredients = :masked WHERE key = :key", key=key, masked=masked)
        for (old,) in _run("SELECT recipe FROM recipes WHERE key = :key", key=key).all():
            new = masked_recipe(old)
            _run("UPDATE recipes SET recipe = :new WHERE key = :key", key=key, new=new)
            growth = len(new) - len(old)
            _run(
                "UPDATE entries SET size = size + :growth WHERE key = :key", key=key, growth=growth
            )


def _run(statement: str, **parameters: object) -> Any:
    return op.get_bind().execute(sa.text(statement), parameters)
