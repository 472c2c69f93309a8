"""Alembic's migrations. Run as a module, it prints what `snapshot.sql` must hold."""

from __future__ import annotations

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

VERSION_TABLE = "progcache_version"


def upgrade(connection: sa.Connection) -> None:
    package = Path(__file__).parents[1]
    scripts = package / "migrations"  # in a wheel; in a checkout they lie beside the package
    if not scripts.is_dir():
        scripts = package.parent / "migrations"
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(config, "head")


def snapshot() -> str:
    """The migrated schema as SQL, from which a first run makes its store without Alembic."""
    engine = sa.create_engine("sqlite://")
    with engine.begin() as connection:
        upgrade(connection)
        dump = "\n".join(connection.connection.iterdump())
    engine.dispose()
    lines = ["-- Made by `make snapshot`. Do not edit.", *dump.splitlines()]
    return "\n".join(line.rstrip() for line in lines)


if __name__ == "__main__":
    print(snapshot())
