"""The queue of tasks: binaries for the worker to build, and entries for the uploader to send."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from progcache import limits
from progcache.store import history
from progcache.store.catalog import as_number
from progcache.store.history import REASON, add_to_counters
from progcache.store.read import BUILD, UNADDRESSED_UPLOAD
from progcache.store.write import Store, drop_tasks, upload_kind
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.record import Record
from progcache.values.text import printable
from progcache.values.verdict import Fault, Verdict

# The `due` of an upload that was sent, but must be sent again once the worker improves the entry.
_AFTER_THE_BUILD = -1
IS_BUILDING = f"key IN (SELECT key FROM tasks WHERE kind = '{BUILD}')"
_IS_LIVE = f"(state = 'stored' OR {IS_BUILDING})"


class Task(NamedTuple):
    key: str
    owner: int  # the id of the process that left the task, or whose uploader last failed at it
    due: float
    ready: bool  # false for an upload that waits for the worker's binary
    compile_seconds: float

    @property
    def is_awaited(self) -> bool:
        return self.due == 0  # as `hurry` sets it


class Tasks:
    def __init__(self, store: Store) -> None:
        self._store = store

    def of_kind(self, kind: str, limit: int = limits.BATCH_ROWS) -> list[Task]:
        """Sorted with ready tasks first, then those that `flush` waits for, then the smallest."""
        rows = self._store.reader.select(
            "SELECT key, CAST(owner AS INTEGER), CAST(due AS REAL), "
            f"kind = '{BUILD}' OR (state = 'stored' AND (due >= 0 OR NOT {IS_BUILDING})) AS ready, "
            "CAST(compile_seconds AS REAL) "
            "FROM tasks JOIN entries USING (key) "
            f"WHERE kind = ? AND {_IS_LIVE} "
            "ORDER BY NOT ready, due > 0, size LIMIT ?",
            kind,
            limit,
        )
        return [
            Task(key, owner or 0, due or 0.0, bool(ready), as_number(seconds))
            for key, owner, due, ready, seconds in rows
        ]

    def kinds_by_key(self) -> dict[str, set[str]]:
        """Every task, except the uploads of format 1, which only `remote push` sends."""
        found: dict[str, set[str]] = {}
        for key, kind in self._store.reader.select(
            f"SELECT key, kind FROM tasks JOIN entries USING (key) WHERE kind != ? AND {_IS_LIVE}",
            UNADDRESSED_UPLOAD,
        ):
            found.setdefault(key, set()).add(kind)
        return found

    def among(self, keys: Collection[str], kind: str) -> list[Task]:
        return [task for task in self.of_kind(kind, limit=-1) if task.key in keys]

    def hurry(self, keys: Iterable[str]) -> None:
        with self._store.writing() as connection:
            connection.executemany("UPDATE tasks SET due = 0 WHERE key = ? AND due > 0", zip(keys))

    def finish_build(self, key: str) -> None:
        with self._store.writing() as connection:
            drop_tasks(connection, [key], BUILD)

    def give_up(self, key: str, verdict: Verdict) -> None:
        """Ends a key's build task. Records the failure, unless the key already has a binary."""
        with self._store.writing() as connection:
            drop_tasks(connection, [key], BUILD)
            query = "SELECT module, name FROM entries WHERE key = ? AND state != 'stored'"
            for module, name in connection.execute(query, (key,)).fetchall():
                drop_tasks(connection, [key])
                connection.execute(
                    "UPDATE entries SET state = 'failed', reason = ?, created = ?, "
                    "refusals = refusals + ? WHERE key = ?",
                    (verdict.reason_name, time.time(), verdict.reason in reasons.LASTING, key),
                )
                if verdict.reason is not reasons.INPUT_CHANGED:  # see `catalog.IS_SUPERSEDED`
                    add_to_counters(connection, [(REASON + verdict.reason_name, 1)])
                    history.add_event(connection, str(module), str(name), key, verdict)

    def finish_uploads(self, destination: str, sent: Iterable[Record], ours_only: bool) -> None:
        """Ends the upload tasks of these records, unless an entry was replaced since it was read.

        If `ours_only` is false, it also ends their tasks from format 1, which name no shared store.
        """
        kind = upload_kind(destination)
        with self._store.writing() as connection:
            connection.execute("DELETE FROM meta WHERE name = ?", (kind,))
            for record in sent:
                key = record.label.key
                if connection.execute(
                    "SELECT 1 FROM binaries WHERE key = ? AND checksum != ?",
                    (key, record.entry.checksum if record.entry and record.is_whole else None),
                ).fetchall():
                    continue
                if not connection.execute(
                    f"UPDATE tasks SET due = ? WHERE key = ? AND kind = ? AND {IS_BUILDING}",
                    (_AFTER_THE_BUILD, key, kind),
                ).rowcount:
                    drop_tasks(connection, [key], kind)
                if not ours_only:
                    drop_tasks(connection, [key], UNADDRESSED_UPLOAD)

    def put_off_uploads(self, destination: str, seconds: float, why: str, owner: int) -> None:
        kind = upload_kind(destination)
        with self._store.writing() as connection:
            connection.execute(
                "UPDATE tasks SET due = ?, owner = ? WHERE kind = ?",
                (time.time() + seconds, owner, kind),
            )
            connection.execute(
                "DELETE FROM meta WHERE name LIKE 'upload %' "
                "AND name NOT IN (SELECT kind FROM tasks)"
            )
            connection.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (kind, printable(why)))

    def upload_problem(self, destination: str) -> str | None:
        """Why the last upload failed, if uploads to this shared store are still waiting."""
        rows = self._store.reader.select(
            "SELECT value FROM meta WHERE name = ? "
            "AND EXISTS (SELECT 1 FROM tasks WHERE kind = meta.name)",
            upload_kind(destination),
        )
        return str(rows[0][0]) if rows else None

    def check_uploads(self, destination: str) -> None:
        if why := self.upload_problem(destination):
            raise Fault(reasons.REMOTE_DOWN, f"uploads are waiting: {why}")

    def count_uploads(self, but_to: str | None = None) -> int:
        rows = self._store.reader.select(
            "SELECT count(*) FROM tasks JOIN entries USING (key) "
            "WHERE kind LIKE 'upload%' AND kind != ? AND state = 'stored'",
            "" if but_to is None else upload_kind(but_to),
        )
        return sum(count for (count,) in rows)
