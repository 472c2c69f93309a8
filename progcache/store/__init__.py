"""Where entries are kept.

A build reaches the local store through `sqlite3` (database, local, eviction, journal, history,
tasks, bundle), because importing SQLAlchemy takes ten times as long as a whole warm start. All else
goes through SQLAlchemy, which owns the schema.
"""

# The format that this release writes. A store names the oldest format that may still use it.
FORMAT = 1
