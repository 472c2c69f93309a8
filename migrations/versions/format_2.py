"""Format 2: adds each entry's origin and signer, and masks the secrets that format 1 stored."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from progcache.store import format_1
from progcache.store.read import UNADDRESSED_UPLOAD

revision = "3"
down_revision = "2"


def upgrade() -> None:
    for column in ("origin", "signer"):
        op.add_column("binaries", sa.Column(column, sa.Text))
    _mask_variables()
    _mask_events()
    # Format 1 did not record which shared store an upload was for.
    _run("UPDATE tasks SET kind = :kind WHERE kind = 'upload'", kind=UNADDRESSED_UPLOAD)
    _run("UPDATE meta SET value = '2' WHERE name IN ('format', 'oldest_format')")


def _mask_variables() -> None:
    query = """SELECT key, ingredients FROM entries WHERE ingredients LIKE '%"variable %'"""
    for key, ingredients in _run(query).all():
        if (masked := format_1.masked_ingredients(ingredients)) == ingredients:
            continue
        _run("UPDATE entries SET ingredients = :masked WHERE key = :key", key=key, masked=masked)
        for (old,) in _run("SELECT recipe FROM recipes WHERE key = :key", key=key).all():
            new = format_1.masked_recipe(old)
            _run("UPDATE recipes SET recipe = :new WHERE key = :key", key=key, new=new)
            growth = len(new) - len(old)
            _run(
                "UPDATE entries SET size = size + :growth WHERE key = :key", key=key, growth=growth
            )


def _mask_events() -> None:
    for number, reason, detail in _run("SELECT id, reason, detail FROM events").all():
        if (masked := format_1.masked_detail(str(reason), str(detail))) != detail:
            _run("UPDATE events SET detail = :masked WHERE id = :id", id=number, masked=masked)


def _run(statement: str, **parameters: object) -> Any:
    return op.get_bind().execute(sa.text(statement), parameters)
