"""The history of misses, bypasses and removals."""

from __future__ import annotations

import os
import sqlite3
import time
from typing import NamedTuple

from progcache.model import limits, reasons
from progcache.model.outcomes import Verdict
from progcache.model.request import BuildRequest
from progcache.model.text import matches, printable
from progcache.store import eviction, format_1
from progcache.store.catalog import number
from progcache.store.tables import Tables

_STARTED = int(time.time() * 1000)


class Event(NamedTuple):
    time: float
    hits: float  # that its entry has had since
    run: str
    key: str
    module: str
    name: str
    status: str
    reason: str
    detail: str
    nearest: str


class History:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def add(self, request: BuildRequest, key: str | None, verdict: Verdict) -> None:
        with self._tables.writing(evict=True) as connection:
            add_event(connection, request.shown_module, request.name, key, verdict)

    def events(self, pattern: str) -> list[Event]:
        """The latest first."""
        rows = self._tables.reader.select(
            f"SELECT time, hits, {', '.join('events.' + name for name in Event._fields[2:])} "
            "FROM events LEFT JOIN entries USING (key) ORDER BY id DESC"
        )
        events = (Event._make([*map(number, row[:2]), *map(str, row[2:])]) for row in rows)
        if self._tables.reader.format == 1:
            events = (e._replace(detail=format_1.masked_detail(e.reason, e.detail)) for e in events)
        return [event for event in events if matches(pattern, event.module, event.name)]

    def removal(self, key: str) -> Verdict | None:
        for when, reason in self._tables.reader.select(
            "SELECT CAST(time AS INTEGER), reason FROM removals "
            "WHERE key = ? AND time BETWEEN 0 AND ? ORDER BY id DESC LIMIT 1",
            key,
            time.time() + 86400,
        ):
            how = reasons.PURGED if reason == reasons.PURGED.name else reasons.EVICTED
            day = time.localtime(when)
            return how.miss(f"{how.name} on {day.tm_mday} {time.strftime('%B', day)}")
        return None


def add_event(
    connection: sqlite3.Connection, module: str, name: str, key: str | None, verdict: Verdict
) -> None:
    connection.execute(
        "INSERT INTO events (time, run, key, module, name, status, reason, detail, nearest) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(time.time(), f"{os.getpid()}-{_STARTED}", key, printable(module), printable(name)),
            *(verdict.status, verdict.reason_name, printable(verdict.detail[:500])),
            verdict.nearest,
        ),
    )
    eviction.trim(connection, "events", limits.HISTORY_EVENTS)
