"""Alembic's entry point. `progcache.store.migrate` runs it and supplies the connection."""

from alembic import context

from progcache.store.migrate import VERSION_TABLE
from progcache.store.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
)
with context.begin_transaction():
    context.run_migrations()
