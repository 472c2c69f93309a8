"""Removing entries, and keeping the total size of a store's files under the size cap."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from progcache import limits
from progcache.limits import Budget
from progcache.store.files import DAMAGED, remove_if_stamped
from progcache.store.read import size_on_disk
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.verdict import Reason

_OLDEST_AFTER = "SELECT key FROM entries WHERE last_used >= ? ORDER BY last_used LIMIT 1"


def make_room(connection: sqlite3.Connection, directory: str, budget: Budget) -> None:
    """Evicts the least recently used entries. Call it in a write transaction.

    The commit frees their pages, and the file shrinks at the next checkpoint.
    """
    if _used(connection) + size_on_disk(directory, DAMAGED) <= budget.database:
        return
    remove_if_stamped(directory, DAMAGED)
    # In a small store, history must not crowd out binaries.
    for table in ("events", "removals"):
        trim(connection, table, max(budget.record // 16384, 8))
    while _used(connection) > budget.database:
        # Entries dated in the future by a wrong clock go first, or they would outlast all others.
        oldest = (
            connection.execute(
                _OLDEST_AFTER, (time.time() + limits.CLOCK_SLACK_SECONDS,)
            ).fetchone()
            or connection.execute(_OLDEST_AFTER, (float("-inf"),)).fetchone()
        )
        if oldest is None:
            return
        if not remove(connection, oldest, reasons.EVICTED):
            raise sqlite3.DatabaseError("an index disagrees with its table")


def remove(connection: sqlite3.Connection, keys: Sequence[str], reason: Reason) -> int:
    removed = connection.executemany("DELETE FROM entries WHERE key = ?", zip(keys)).rowcount
    note_removed(connection, keys, reason)
    return removed


def note_removed(connection: sqlite3.Connection, keys: Sequence[str], reason: Reason) -> None:
    connection.executemany(
        "INSERT INTO removals (key, time, reason) VALUES (?, ?, ?)",
        [(key, time.time(), reason.name) for key in keys],
    )
    trim(connection, "removals", limits.HISTORY_REMOVALS)


def trim(connection: sqlite3.Connection, table: str, rows: int) -> None:
    connection.execute(
        f"DELETE FROM {table} WHERE id <= (SELECT max(id) FROM {table}) - ?", (rows,)
    )


def _used(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
