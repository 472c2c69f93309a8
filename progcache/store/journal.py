"""Uses and counters, on their way into the store.

A hit appends one line to a file and takes no lock, so it is counted even if its process is killed.
Whoever next writes to the store folds the new lines in.
"""

from __future__ import annotations

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from progcache.model import limits
from progcache.store.files import JOURNAL, OLD_JOURNAL, append, is_stamped, last_use_before

_COUNTERS = {"hit": "hits", "miss": "misses", "bypass": "bypasses", "note": "notes"}

REASON = "reason "
OFFSET = "journal "


def add(
    directory: str,
    limit: int,
    status: str,
    reason: str,
    keys: Iterable[str],
    spent: float,
    avoided: float,
) -> bool:
    """Returns whether it is time to fold. If nobody can, the journal soon takes no more lines."""
    line = f"\n{status} {reason} {time.time():.6f} {spent:.6f} {avoided:.6f} {' '.join(keys)} ;"
    return append(directory + os.sep + JOURNAL, line.encode(), 1.5 * limit) > limit


def fold(
    connection: sqlite3.Connection,
    directory: str,
    limit: int,
    names: tuple[str, str] = (OLD_JOURNAL, JOURNAL),
) -> None:
    """Within a write transaction. A full journal is renamed, and read once more for stragglers."""
    query = "SELECT name, CAST(value AS INTEGER) FROM counters WHERE name IN (?, ?)"
    known = dict(connection.execute(query, [OFFSET + name for name in names]))
    offsets, lines = {}, []
    for name in names:
        text, offsets[name] = _tail(os.path.join(directory, name), known.get(OFFSET + name) or 0)
        lines += text.split("\n")
    new, old = os.path.join(directory, JOURNAL), os.path.join(directory, OLD_JOURNAL)
    if offsets.get(JOURNAL, 0) > limit and is_stamped(new):
        with suppress(OSError):
            os.unlink(new) if os.path.lexists(old) and not is_stamped(old) else os.replace(new, old)
            offsets = {OLD_JOURNAL: offsets[JOURNAL], JOURNAL: 0}
    connection.executemany(
        "INSERT OR REPLACE INTO counters VALUES (?, ?)",
        [(OFFSET + name, at) for name, at in offsets.items() if at != known.get(OFFSET + name, 0)],
    )
    _apply(connection, lines)


def count(connection: sqlite3.Connection, amounts: Iterable[tuple[str, float]]) -> None:
    connection.executemany(
        "INSERT INTO counters VALUES (?, ?) "
        "ON CONFLICT (name) DO UPDATE SET value = value + excluded.value",
        amounts,
    )


def _tail(path: str, offset: int) -> tuple[str, int]:
    if not os.path.isfile(path):
        return "", 0
    try:
        with open(path, "rb") as file:
            if not 0 <= offset <= os.fstat(file.fileno()).st_size:
                offset = 0
            file.seek(offset)
            data = file.read(2 * limits.JOURNAL_BYTES)
    except OSError:
        return "", 0
    whole = data.rfind(b";") + 1
    return data[:whole].decode("ascii", "replace"), offset + whole


def _apply(connection: sqlite3.Connection, lines: list[str]) -> None:
    amounts: dict[str, float] = defaultdict(float)
    uses = []
    now = time.time()
    for line in lines:
        try:
            status, reason, *numbers, keys = line.split(" ", 5)
            when, spent, avoided = map(float, numbers)
        except ValueError:  # empty, torn or damaged
            continue
        if status not in _COUNTERS or not abs(when) + abs(spent) + abs(avoided) < 1e11:
            continue
        amounts[_COUNTERS[status]] += 1
        amounts["seconds_spent"] += spent
        amounts["seconds_avoided"] += avoided
        if reason:
            amounts[REASON + reason] += 1
        hit = status == "hit"
        uses += [(min(when, now), hit, not hit, key) for key in keys.split()[:-1]]
    count(connection, amounts.items())
    connection.executemany(
        f"UPDATE entries SET last_used = max({last_use_before(now)}, ?), hits = hits + ?, "
        "refusals = refusals * ? WHERE key = ?",
        uses,
    )
