"""The local store. `Store` is its whole interface."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from progcache.model import limits, reasons
from progcache.model.entry import Entry
from progcache.model.errors import Fault, Uncacheable
from progcache.model.settings import Settings
from progcache.store import location
from progcache.store.scans import ScanLists
from progcache.store.tables import BUILD, Tables, upload_kind

if TYPE_CHECKING:
    from progcache.model.record import Record
    from progcache.store.catalog import Catalog
    from progcache.store.history import History
    from progcache.store.locks import Lock
    from progcache.store.tasks import Tasks
    from progcache.store.upkeep import Upkeep

__all__ = ["BUILD", "Store", "upload_kind"]


class Store:
    def __init__(
        self,
        settings: Settings,
        *,
        patient: bool = False,
        repair: bool = True,
        create: bool = True,
        located: bool = False,
        owner: int = 0,
    ) -> None:
        """Touches no file yet. `patient` is for where no build waits for us.

        A directory that is `located` is another Store's, so it is this host's already. The `owner`
        of our tasks is the program that builds, where that is another process.
        """
        chosen = settings.directory
        self.directory = chosen if located and chosen else location.store_directory(chosen)
        self.max_size, self.trusted, self.owner = settings.max_size, settings.trusted_keys, owner
        self._swept = False
        self._tables = Tables(
            self.directory,
            settings.max_size,
            readonly=settings.readonly,
            create=create,
            repair=repair and not settings.strict,
            wait=limits.PATIENT_WAIT_SECONDS if patient else limits.STORE_WAIT_SECONDS,
        )
        self.scans = ScanLists(partial(_place_of_scans, self._tables), self._tables.budget.scans)

    # What a hit needs.

    def fetch(self, key: str) -> Entry | None:
        entry = self._tables.reader.entry(key, self.trusted)
        if entry and not entry.is_whole(key):
            raise Fault(reasons.DAMAGED_ENTRY, f"the entry {key[:12]} is damaged")
        return entry

    def count(
        self,
        status: str,
        reason: str = "",
        keys: Iterable[str] = (),
        spent: float = 0.0,
        avoided: float = 0.0,
    ) -> None:
        self._tables.count(status, reason, keys, spent, avoided)

    def overdue_tasks(self, destination: str) -> tuple[bool, bool]:
        """Whether there are such builds, and uploads to this shared store."""
        now = time.time()
        rows = self._tables.reader.select(
            "SELECT DISTINCT kind FROM tasks WHERE due NOT BETWEEN ? AND ?",
            now - limits.QUIET_SECONDS,
            now + 2 * limits.WARM_SECONDS,  # no task is put off for longer, unless by a wrong clock
        )
        kinds = {kind for (kind,) in rows if not self.readonly}
        return BUILD in kinds, upload_kind(destination) in kinds

    # What a miss, the worker and the commands need.

    @property
    def readonly(self) -> bool:
        return self._tables.writer.readonly

    @property
    def exists(self) -> bool:
        return os.path.exists(self._tables.reader.path)

    def ensure(self) -> None:
        if not self.exists:
            self._tables.fold()

    def catch_up(self) -> None:
        """Brings the counters up to date, where there are any and they may be written."""
        if self._tables.in_use and not self.readonly:
            self._tables.fold()

    def put(self, record: Record, build_in: float | None = None, upload_to: str = "") -> None:
        """Replaces what the key had, and leaves tasks: to build in so many seconds, to upload."""
        self._tables.check_cap()
        if not self._tables.fits(record):
            raise Uncacheable(reasons.TOO_LARGE, "it does not fit under the size cap")
        with self._tables.writing(evict=True) as connection:
            self.tasks.write_with(connection, record, build_in, upload_to)

    def lock(self, name: str) -> Lock:
        from progcache.store import locks

        if not self._swept:
            self._swept = True
            locks.sweep(self.directory)
        return locks.Lock(locks.path_of(self.directory, name), self.owner)

    @property
    def catalog(self) -> Catalog:
        from progcache.store.catalog import Catalog

        return Catalog(self._tables.reader, self.trusted)

    @property
    def tasks(self) -> Tasks:
        from progcache.store.tasks import Tasks

        return Tasks(self._tables, self.owner or os.getpid())

    @property
    def history(self) -> History:
        from progcache.store.history import History

        return History(self._tables)

    @property
    def upkeep(self) -> Upkeep:
        from progcache.store.upkeep import Upkeep

        return Upkeep(self._tables, self.trusted)

    def close(self) -> None:
        """Later use opens it again."""
        self._tables.reader.close()
        self._tables.writer.close()


def _place_of_scans(tables: Tables) -> str:
    """Beside a read-only store, every process would have to read the whole driver again."""
    if not tables.writer.readonly:
        return tables.directory
    from progcache.store import scratch

    with suppress(OSError):
        return scratch.root()
    return os.devnull  # there is no temporary folder either
