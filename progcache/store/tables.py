"""A store's tables: two connections to them, the journal in front, and the size cap."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from progcache.model import reasons
from progcache.model.errors import Fault
from progcache.store import eviction, files, journal
from progcache.store.database import Database

if TYPE_CHECKING:
    from progcache.model.record import Record

# Kinds of task.
BUILD = "build"
UNADDRESSED_UPLOAD = "upload unknown"  # the first release left it; only `remote push` sends it


def upload_kind(destination: str) -> str:
    """Projects with different shared stores share a local one, so an upload names its own."""
    return f"upload {destination}"


class Tables:
    def __init__(
        self,
        directory: str,
        max_size: int,
        *,
        readonly: bool,
        create: bool,
        repair: bool,
        wait: float,
    ) -> None:
        self.directory = directory
        self.max_size = max_size
        # Two, so that a hit never queues behind a thread that waits to write.
        busy = threading.Event()
        self.reader, self.writer = (
            Database(directory, busy, readonly=readonly, create=create, repair=repair, wait=wait)
            for _ in range(2)
        )
        self.budget = eviction.Budget(max_size)
        self._counts = not readonly

    @property
    def in_use(self) -> bool:
        return bool(files.size_on_disk(self.directory))

    def count(
        self, status: str, reason: str, keys: Iterable[str], spent: float, avoided: float
    ) -> None:
        limit = self.budget.journal
        if self._counts and journal.add(
            self.directory, limit, status, reason, keys, spent, avoided
        ):
            self.fold(wait=False, evict=True)

    def fold(self, wait: bool = True, evict: bool = False) -> None:
        with self.writing(wait, evict):
            pass

    @contextmanager
    def writing(self, wait: bool = True, evict: bool = False) -> Iterator[sqlite3.Connection]:
        """A transaction that begins with the journal folded in.

        Only writers that add should `evict`: a shell that just looks may have another size cap.
        """
        with self.writer.writing(wait) as connection:
            journal.fold(connection, self.directory, self.budget.journal)
            yield connection
            if evict and self.budget.record > 0:
                eviction.make_room(connection, self.directory, self.budget)
        log = files.size_on_disk(self.directory, (files.DATABASE + "-wal",))
        file = files.size_on_disk(self.directory, (files.DATABASE,))
        if log > self.budget.log or file > self.budget.database:
            self.writer.checkpoint()

    def check_cap(self) -> None:
        """A cap that no store can meet is a slip, such as a forgotten unit, and evicts nothing."""
        if self.budget.record <= 0:
            raise Fault(
                reasons.STORE_UNUSABLE,
                f"a size cap of {self.max_size} bytes is less than an empty store; "
                "use for example PROGCACHE_MAX_SIZE=500MB",
            )

    def fits(self, record: Record) -> bool:
        return record.size * 1.01 <= self.budget.record  # pages have headers
