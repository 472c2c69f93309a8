"""Telling damage within a database from trouble around it. Only proof sets a store aside."""

import sqlite3
from contextlib import closing

from progcache.store.files import FORMAT, formats_of, snapshot

OLDEST_SQLITE = (3, 24)  # for ON CONFLICT DO UPDATE

_BUSY = ("locked", "locking protocol")
_AROUND = (*_BUSY, "disk is full", "disk I/O error", "unable to open", "readonly", "out of memory")
_CHANGED_SINCE_FORMAT_1 = ("binaries", "signatures", "hints")


def is_busy(error: Exception) -> bool:
    return any(words in str(error) for words in _BUSY)


def is_proven(error: Exception, connection: sqlite3.Connection | None) -> bool:
    """SQLite, or we, have found the file to be malformed, or do so now that we look."""
    if type(error) is sqlite3.DatabaseError:
        return True
    if connection is None or _is_around(error):
        return False
    try:
        return not _is_sound(connection)
    except (sqlite3.Error, UnicodeDecodeError, MemoryError) as second:
        return not _is_around(second)


def _is_around(error: Exception) -> bool:
    outside = isinstance(error, OSError | MemoryError | sqlite3.ProgrammingError)
    return outside or any(words in str(error) for words in _AROUND)


def _is_sound(connection: sqlite3.Connection) -> bool:
    written, _ = formats_of(connection)
    skipped = _CHANGED_SINCE_FORMAT_1 if written < FORMAT else ()
    with closing(sqlite3.connect(":memory:")) as empty:
        empty.executescript(snapshot())
        whole = written > FORMAT or _schema(empty, skipped) <= _schema(connection, skipped)
    return whole and connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)


def _schema(connection: sqlite3.Connection, skipped: tuple[str, ...]) -> set[str]:
    rows = connection.execute("SELECT tbl_name, sql FROM sqlite_master")
    return {" ".join(str(sql).split()) for table, sql in rows if table not in skipped}
