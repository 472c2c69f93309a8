"""Telling damage within a database from trouble around it. Only proof sets a store aside."""

import sqlite3
from contextlib import closing, suppress

from progcache.store.files import FORMAT, formats_of, snapshot

OLDEST_SQLITE = (3, 24)  # for ON CONFLICT DO UPDATE

_BUSY = ("locked", "locking protocol")
_NO_SPACE = ("disk is full", "disk I/O error", "unable to open")
_AROUND = (*_BUSY, *_NO_SPACE, "readonly", "out of memory")
_CHANGED_SINCE_FORMAT_1 = ("binaries", "signatures", "hints")


def is_busy(error: Exception) -> bool:
    return any(words in str(error) for words in _BUSY)


def may_be_lack_of_space(error: Exception) -> bool:
    return isinstance(error, OSError) or any(words in str(error) for words in _NO_SPACE)


def header_forbids_writing(path: str) -> bool:
    """One changed byte makes SQLite call a writable file read-only."""
    with open(path, "rb", buffering=0) as file:
        return file.read(19)[18:] > b"\2"  # the format that a writer must know


def has_only_foreign_tables(connection: sqlite3.Connection | None) -> bool:
    """Whether it is another program's database."""
    with suppress(sqlite3.Error):
        query = "SELECT tbl_name FROM sqlite_master"
        names = {name for (name,) in connection.execute(query)} if connection else set()
        return bool(names) and "progcache_version" not in names
    return False


def is_proven(error: Exception, connection: sqlite3.Connection | None) -> bool:
    """SQLite, or we, have found the file to be malformed, or do so now that we look."""
    if type(error) is sqlite3.DatabaseError:
        return True
    if connection is None or is_around(error):
        return False
    try:
        return not _is_sound(connection)
    except (sqlite3.Error, UnicodeDecodeError, MemoryError) as second:
        return not is_around(second)


def is_around(error: Exception) -> bool:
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
