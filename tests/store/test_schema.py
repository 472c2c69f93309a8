"""The schema, its migrations and the snapshot from which first runs start all agree."""

import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from progcache.store import migrate, schema
from progcache.store.files import snapshot
from progcache.store.read import FORMAT


def differences(url):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        migrate.upgrade(connection)
        assert dict(connection.execute(schema.meta.select()).all())["format"] == str(FORMAT)
        options = {"version_table": migrate.VERSION_TABLE}
        return compare_metadata(
            MigrationContext.configure(connection, opts=options), schema.metadata
        )


def test_migrations_make_the_schema_on_sqlite():
    assert differences("sqlite://") == []


def test_migrations_make_the_schema_on_postgresql(server):
    url = server.url(server.new_database())
    assert differences(url.replace("postgresql:", "postgresql+psycopg:")) == []


def test_the_snapshot_is_the_migrated_schema():
    assert snapshot().strip() == migrate.snapshot().strip(), "run `make snapshot`"
