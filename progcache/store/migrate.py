"""Runs Alembic's migrations. Run as a module, it prints the text for `snapshot.sql`."""

from __future__ import annotations

import sqlite3
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from progcache.store import old_formats
from progcache.store.history import fold_journal
from progcache.store.read import FORMAT, formats_of

VERSION_TABLE = "progcache_version"


def scripts_folder() -> Path:
    package = Path(__file__).parents[1]
    scripts = package / "migrations"  # its place in a wheel; a checkout has it beside the package
    return scripts if scripts.is_dir() else package.parent / "migrations"


def upgrade(connection: sa.Connection) -> None:
    if not scripts_folder().is_dir():  # Alembic's error would look like damage
        raise FileNotFoundError("the migrations cannot be found; the file system may be a fake")
    if isinstance(database := connection.connection.driver_connection, sqlite3.Connection):
        old_formats.add_functions(database)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts_folder()).replace("%", "%%"))
    command.upgrade(config, "head")


def upgrade_store(database: sqlite3.Connection, directory: str) -> None:
    """Migrates in one transaction, so a kill leaves no half-done store. Closes `database`."""
    engine = sa.create_engine("sqlite://", creator=lambda: database, poolclass=sa.NullPool)
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA secure_delete = ON")  # overwrite the old secrets
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            if formats_of(database)[0] < FORMAT:  # another process may have migrated it already
                upgrade(connection)
                fold_journal(database, directory, 0, old_formats.JOURNALS)
    except sa.exc.DBAPIError as error:
        raise error.orig or error from None
    except CommandError as error:
        raise sqlite3.DatabaseError(f"its last migration is unknown: {error}") from None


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
