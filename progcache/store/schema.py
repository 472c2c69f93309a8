"""The tables, for the local store, bundles and the shared store alike. Times are Unix seconds."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()


def _entry_key() -> Column[str]:
    return Column("key", Text, ForeignKey("entries.key", ondelete="CASCADE"), primary_key=True)


meta = Table(
    "meta",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# The binaries have a table of their own, so that recording a use rewrites only a small row.
entries = Table(
    "entries",
    metadata,
    Column("key", Text, primary_key=True),
    Column("module", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("device", Text, nullable=False),
    Column("device_kind", Text, nullable=False),
    Column("driver", Text, nullable=False),
    Column("state", Text, nullable=False),  # stored, pending or failed
    Column("reason", Text),
    Column("refusals", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("compile_seconds", Double, nullable=False),
    Column("created", Double, nullable=False),
    Column("last_used", Double, nullable=False),
    Column("hits", BigInteger, nullable=False),
    Column("ingredients", Text, nullable=False),
    Column("source", Text),  # the digest among the ingredients; the shared store leaves it out
    Index("entries_by_use", "last_used"),
    Index("entries_by_name", "module", "name", "last_used"),
    Index("entries_by_source", "module", "source", "last_used"),
)

binaries = Table(
    "binaries",
    metadata,
    _entry_key(),
    Column("checksum", Text, nullable=False),
    Column("kernels", LargeBinary, nullable=False),
    Column("log", LargeBinary, nullable=False),
    Column("facts", LargeBinary, nullable=False),
    Column("vendor_binary", LargeBinary, nullable=False),
    Column("machine_code", LargeBinary, nullable=False),
    # Only a local store fills the next two columns. NULL means that the value is not known.
    Column("origin", Text),  # built, imported or fetched
    Column("signer", Text),  # the public key whose signature was verified, in hexadecimal
)

recipes = Table("recipes", metadata, _entry_key(), Column("recipe", LargeBinary, nullable=False))

# A local store leaves the next two tables empty. They are for bundles and the shared store.
signatures = Table(
    "signatures", metadata, _entry_key(), Column("signature", LargeBinary, nullable=False)
)
hints = Table("hints", metadata, _entry_key(), Column("used_after", LargeBinary, nullable=False))

tasks = Table(
    "tasks",
    metadata,
    _entry_key(),
    Column("kind", Text, primary_key=True),  # "build", or "upload" and the shared store's digest
    Column("owner", BigInteger, nullable=False),  # a process id: see `queue.Task`
    Column("due", Double, nullable=False),
    Column("state", Text, nullable=False, server_default="waiting"),  # see `write.TaskState`
    Column("problem", Text),  # why the last try of an upload failed
)

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Double, nullable=False),
)

modules = Table(
    "modules",
    metadata,
    Column("module", Text, primary_key=True),
    Column("status", Text, primary_key=True),  # hit, miss, bypass, or a counter's name
    Column("count", BigInteger, nullable=False),
    Column("last_used", Double, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Double, nullable=False),
    Column("run", Text, nullable=False),
    Column("key", Text),
    Column("module", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Column("nearest", Text),
    Column("site", Text, nullable=False, server_default=""),
    Column("test", Text, nullable=False, server_default=""),
    Column("changed", Text, nullable=False, server_default=""),  # a line for each ingredient
)

removals = Table(
    "removals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("key", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("reason", Text, nullable=False),
)

leases = Table(
    "leases",
    metadata,
    Column("key", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires", Double, nullable=False),
)
