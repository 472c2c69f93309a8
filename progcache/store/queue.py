"""The queue of tasks: binaries for the worker to build, and entries for the uploader to send."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from progcache import limits
from progcache.store import history
from progcache.store.history import REASON, add_to_counters
from progcache.store.read import BUILD
from progcache.store.write import Store, TaskState, drop_tasks, upload_kind
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.record import Record, as_number
from progcache.values.text import printable
from progcache.values.verdict import Fault, Verdict

_IS_BUILDING = f"key IN (SELECT key FROM tasks WHERE kind = '{BUILD}')"
_LIVE = f"tasks JOIN entries USING (key) WHERE (entries.state = 'stored' OR {_IS_BUILDING})"
_IS_READY = (
    f"kind = '{BUILD}' OR "
    f"(entries.state = 'stored' AND NOT (tasks.state = 'sent' AND {_IS_BUILDING}))"
)


class Task(NamedTuple):
    key: str
    owner: int  # the id of the process that left the task, or whose uploader last failed at it
    state: TaskState
    due: float
    is_ready: bool  # false for an upload that waits for the worker's binary
    compile_seconds: float

    @property
    def is_due(self) -> bool:
        """A time further off than any task is given means that the clock was set back."""
        return self.state != "waiting" or not 0 < self.due - time.time() < 2 * limits.WARM_SECONDS


class Tasks:
    def __init__(self, store: Store) -> None:
        self._store = store

    def of_kind(self, kind: str, limit: int = limits.BATCH_ROWS) -> list[Task]:
        """Sorted with ready tasks first, then those that `flush` waits for, then the smallest."""
        rows = self._store.reader.select(
            f"SELECT key, owner, tasks.state, due, {_IS_READY} AS ready, compile_seconds "
            f"FROM {_LIVE} AND kind = ? ORDER BY NOT ready, tasks.state = 'waiting', size LIMIT ?",
            kind,
            limit,
        )
        return [
            Task(key, int(as_number(owner)), state, as_number(due), bool(ready), as_number(seconds))
            for key, owner, state, due, ready, seconds in rows
        ]

    def kinds_by_key(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        query = f"SELECT key, kind FROM {_LIVE} AND tasks.state != 'unaddressed'"
        for key, kind in self._store.reader.select(query):
            found.setdefault(key, set()).add(kind)
        return found

    def among(self, keys: Collection[str], kind: str) -> list[Task]:
        return [task for task in self.of_kind(kind, limit=-1) if task.key in keys]

    def hurry(self, keys: Iterable[str]) -> None:
        with self._store.writing() as connection:
            connection.executemany(
                "UPDATE tasks SET state = 'awaited' "
                "WHERE key = ? AND state IN ('waiting', 'urgent')",
                zip(keys),
            )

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
                if verdict.reason is not reasons.INPUT_CHANGED:  # see `Listed.of_row`
                    add_to_counters(connection, [(REASON + verdict.reason_name, 1)])
                    history.add_event(connection, str(module), str(name), key, verdict)

    def finish_uploads(self, destination: str, sent: Iterable[Record]) -> None:
        """Ends these records' upload tasks, unless an entry was replaced since it was read."""
        kind = upload_kind(destination)
        with self._store.writing() as connection:
            connection.execute(
                "UPDATE tasks SET problem = NULL WHERE kind = ? AND problem NOT NULL", (kind,)
            )
            for record in sent:
                key = record.label.key
                if connection.execute(
                    "SELECT 1 FROM binaries WHERE key = ? AND checksum != ?",
                    (key, record.entry.checksum if record.entry and record.is_whole else None),
                ).fetchall():
                    continue
                if not connection.execute(
                    "UPDATE tasks SET state = 'sent' "
                    f"WHERE key = ? AND kind = ? AND {_IS_BUILDING}",
                    (key, kind),
                ).rowcount:
                    drop_tasks(connection, [key], kind)
                connection.execute(
                    "DELETE FROM tasks WHERE key = ? AND state = 'unaddressed'", (key,)
                )

    def put_off_uploads(self, destination: str, seconds: float, why: str, owner: int) -> None:
        with self._store.writing() as connection:
            connection.execute(
                "UPDATE tasks SET state = 'waiting', due = ?, owner = ?, problem = ? "
                "WHERE kind = ?",
                (time.time() + seconds, owner, printable(why), upload_kind(destination)),
            )

    def upload_problem(self, destination: str) -> str | None:
        """Why the last upload failed, if uploads to this shared store are still waiting."""
        query = "SELECT problem FROM tasks WHERE kind = ? AND problem NOT NULL LIMIT 1"
        rows = self._store.reader.select(query, upload_kind(destination))
        return str(rows[0][0]) if rows else None

    def check_uploads(self, destination: str) -> None:
        if why := self.upload_problem(destination):
            raise Fault(reasons.REMOTE_DOWN, f"uploads are waiting: {why}")
