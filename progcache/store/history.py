"""Why builds missed: worked out at the miss, while the nearest entry is still there."""

from __future__ import annotations

import json
import os
import sqlite3
import time
from contextlib import suppress

from progcache import limits
from progcache.key import Key, difference
from progcache.outcomes import Cause, Reason, Verdict
from progcache.store import eviction
from progcache.store.local import LocalStore
from progcache.text import printable

_STARTED = int(time.time() * 1000)
_CANDIDATES = 32


def diagnose(store: LocalStore, key: Key) -> Verdict:
    """For a key that the store does not have."""
    for when, reason in store.select(
        "SELECT CAST(time AS INTEGER), reason FROM removals WHERE key = ? AND time BETWEEN 0 AND ? "
        "ORDER BY id DESC LIMIT 1",
        key.digest,
        time.time() + 86400,
    ):
        how = Reason.PURGED if reason == Reason.PURGED.value else Reason.EVICTED
        day = time.localtime(when)
        return Verdict(
            "miss", Cause(how, f"{how.value} on {day.tm_mday} {time.strftime('%B', day)}")
        )
    stored = {}
    for other, text in store.select(
        "SELECT key, ingredients FROM entries WHERE module = ? AND name = ? "
        "ORDER BY last_used DESC LIMIT ?",
        printable(key.program["module"]),
        printable(key.program["name"]),
        _CANDIDATES,
    ):
        with suppress(ValueError, TypeError, AttributeError):  # damaged: then it is not the nearest
            stored[other] = {str(name): str(value) for name, value in json.loads(text).items()}
    nearest, cause = difference.nearest(key.ingredients, stored)
    return Verdict("miss", cause, nearest)


def add_event(
    connection: sqlite3.Connection, module: str, name: str, key: str | None, verdict: Verdict
) -> None:
    reason, detail = verdict.cause
    connection.execute(
        "INSERT INTO events (time, run, key, module, name, status, reason, detail, nearest) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(time.time(), f"{os.getpid()}-{_STARTED}", key, printable(module), printable(name)),
            *(verdict.status, reason.value, printable(detail[:500]), verdict.nearest),
        ),
    )
    eviction.trim(connection, "events", limits.HISTORY_EVENTS)
