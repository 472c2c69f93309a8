"""Writing to the local store. `Store` is what a miss, the worker and the commands open."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Literal, NamedTuple

from progcache import limits
from progcache.settings import Settings
from progcache.store import eviction, history, location, repair
from progcache.store.catalog import Catalog
from progcache.store.connection import connect
from progcache.store.files import ALL_FILES, MARKER, mark
from progcache.store.journal import scan_lists_of
from progcache.store.read import BUILD, DATABASE, FORMAT, Reader, is_sqlite_recent, size_on_disk
from progcache.system import locks
from progcache.system.files import UNDER_SUDO
from progcache.unpatched import os, time
from progcache.values import reasons
from progcache.values.record import Record, ingredients_in
from progcache.values.verdict import Fault, Uncacheable

TaskState = Literal[
    "waiting",  # until it is due
    "urgent",  # `run --wait` will want it, so the worker does not wait for the program
    "awaited",  # somebody waits for it now
    "sent",  # an upload that must be repeated once the worker has improved the entry
    "unaddressed",  # an upload that names no shared store, and is left to `remote push`
]


class NewTask(NamedTuple):
    delay: float = 0.0  # the seconds until it is due
    state: TaskState = "waiting"


class Store:
    def __init__(
        self,
        settings: Settings,
        *,
        patient: bool = False,
        may_repair: bool = True,
        may_create: bool = True,
        directory: str = "",
        reader: Reader | None = None,
        owner: int = 0,
    ) -> None:
        """Touches no file yet.

        A `patient` store waits longer for locks, and is for use where no build waits for us.
        `directory` is the folder of a store that another process has open, and `reader` is the hit
        path's. `owner` is the process id of the program that we build for, if that is not this one.
        """
        self.settings, self.owner = settings, owner
        directory = reader.directory if reader else directory
        self.directory = directory or location.store_directory(settings.directory)
        diagnose = partial(repair.diagnose, may_repair=may_repair and not settings.strict)
        wait = limits.PATIENT_WAIT_SECONDS if patient else limits.STORE_WAIT_SECONDS
        # Two connections, so that a read never queues behind a thread that waits to write.
        self.reader = reader or Reader(self.directory, settings, diagnose, wait)
        self.writer = Writer(self.directory, settings, diagnose, wait)
        self.writer.may_create, self.writer.contention = may_create, self.reader.contention
        self.catalog = Catalog(self.reader, settings.trusted_keys)
        self.scans = scan_lists_of(self.reader, may_create)
        self._budget = limits.Budget(settings.max_size)
        self._has_swept = False

    @property
    def readonly(self) -> bool:
        return self.reader.readonly

    @property
    def exists(self) -> bool:
        return os.path.exists(self.reader.path)

    @property
    def has_files(self) -> bool:
        """Whether any file of the store has content. There can be a journal without a database."""
        return bool(size_on_disk(self.directory, *ALL_FILES))

    @contextmanager
    def writing(self, wait: bool = True, evict: bool = False) -> Iterator[sqlite3.Connection]:
        """A write transaction. It first folds the journal's new lines into the store.

        Only writers that add something should `evict`. A command that just looks at the store may
        have been given a different size cap from the programs that fill it.
        """
        budget = self._budget
        with self.writer.transaction(wait) as connection:
            history.fold_journal(connection, self.directory, budget.journal)
            yield connection
            if evict and budget.record > 0:
                eviction.make_room(connection, self.directory, budget)
        log, file = (size_on_disk(self.directory, name) for name in (DATABASE + "-wal", DATABASE))
        if log > budget.log or file > budget.database:
            self.writer.checkpoint()

    def fold_journal(self, wait: bool = True, evict: bool = False) -> None:
        with self.writing(wait, evict):
            pass

    def ensure(self) -> None:
        """Creates the store unless it exists."""
        if not self.exists:
            self.fold_journal()

    def catch_up(self) -> None:
        """Folds the journal into the counters, unless the store is missing or read-only."""
        if self.has_files and not self.readonly:
            self.fold_journal()

    def put(self, record: Record, build: NewTask | None = None, upload_to: str = "") -> None:
        """Stores the record in place of what its key had.

        With `build`, it queues a task to build the binary. With `upload_to`, it queues a task to
        upload the entry to that shared store.
        """
        self.check_cap()
        if not self.fits(record):
            raise Uncacheable(reasons.TOO_LARGE, "it does not fit under the size cap")
        tasks = {BUILD: build} if build else {}
        if upload_to:
            tasks[upload_kind(upload_to)] = NewTask()
        with self.writing(evict=True) as connection:
            key, owner, now = record.label.key, self.owner or os.getpid(), time.time()
            write_record(connection, record)
            if record.failure:
                drop_tasks(connection, [key])
            elif record.entry and not build:
                drop_tasks(connection, [key], BUILD)
            connection.executemany(
                "INSERT OR IGNORE INTO tasks (key, kind, owner, due, state) VALUES (?, ?, ?, ?, ?)",
                [(key, kind, owner, now + new.delay, new.state) for kind, new in tasks.items()],
            )

    def check_cap(self) -> None:
        """Refuses a cap that no store can meet, as when its unit is forgotten. Evicts nothing."""
        if self._budget.record <= 0:
            raise Fault(
                reasons.STORE_UNUSABLE,
                f"a size cap of {self.settings.max_size} bytes is less than an empty store; "
                "use for example PROGCACHE_MAX_SIZE=500MB",
            )

    def fits(self, record: Record) -> bool:
        return record.size * 1.01 <= self._budget.record  # 1% for the headers of SQLite's pages

    def lock(self, name: str) -> locks.FileLock:
        if not self._has_swept:
            self._has_swept = True
            locks.sweep(self.directory)
        return locks.FileLock(locks.lock_path(self.directory, name), self.owner)

    def close(self) -> None:
        """The next use opens the connections again."""
        self.reader.close()
        self.writer.close()


class Writer(Reader):
    """The connection that writes. It creates the database, and migrates an old one."""

    may_create = True

    @contextmanager
    def transaction(self, wait: bool) -> Iterator[sqlite3.Connection]:
        """Every write goes through here."""
        if self.readonly:
            why = "you may not write there"
            if self.settings.readonly:
                why = f"{self.settings.named('readonly')} is set"
            elif self.is_sudo_users:
                why = UNDER_SUDO
            raise Fault(reasons.READ_ONLY, f"the store in {self.directory} is read-only: {why}")
        if not is_sqlite_recent():
            raise Fault(
                reasons.STORE_UNUSABLE,
                f"this Python has SQLite {sqlite3.sqlite_version}, and writing needs 3.24 or "
                "later; use a Python with a newer SQLite",
            )
        seconds = self.wait if wait else 0.0
        with self._turn_among_threads(wait), self.reading() as found:
            if found is None and not self.may_create:
                raise self._gone()
            if found is None:
                location.make_private(self.directory)
            elif self.format < FORMAT:  # the import takes half a second, so do it before locking
                self._migrations()
            with repair.write_lock(self, seconds):
                if self.may_create and not self.signature():
                    repair.create(self.directory)
                connection = self._for_writing()
                mark(self.directory)
                if self.format < FORMAT:
                    connection = self._migrate(seconds)
                connection.executescript(
                    "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; "
                    f"PRAGMA busy_timeout = {int(seconds * 1000)}"
                )
                connection.execute("BEGIN IMMEDIATE")
                self.contention.was_busy = False
                self._check_format(connection)  # a later release may have migrated it meanwhile
                try:
                    yield connection
                    connection.commit()
                finally:
                    connection.rollback()

    def checkpoint(self, patient: bool = False) -> None:
        """Empties SQLite's write-ahead log. That is also when the database file shrinks."""
        seconds = limits.STORE_WAIT_SECONDS if patient else limits.BRIEF_WAIT_SECONDS
        with (
            self.reading() as connection,
            locks.FileLock(os.path.join(self.directory, MARKER)) as lock,
        ):
            if connection and lock.acquire(seconds):  # otherwise a later writer checkpoints
                _checkpoint(connection, seconds)

    @contextmanager
    def _turn_among_threads(self, wait: bool) -> Iterator[None]:
        if not self.connection.lock.acquire(wait):
            raise Fault(reasons.STORE_BUSY, f"another thread is writing to {self.path}")
        try:
            yield
        finally:
            self.connection.lock.release()

    def _for_writing(self) -> sqlite3.Connection:
        # A process maps the log's index only once. If a reader mapped it read-only, writes fail.
        if not all(each.may_write for each in self.connection.to_the_same_file()):
            self.connection.close_all()
        if (connection := self.current()) is None:
            raise self._gone()
        if self.cannot_write:
            raise self.cannot_write
        return connection

    def _migrate(self, wait: float) -> sqlite3.Connection:
        self._migrations().upgrade_store(connect(self.path, "mode=rw", wait), self.directory)
        # Until a checkpoint, the file keeps its old pages, which may hold unmasked secrets.
        _checkpoint(connection := self._for_writing(), limits.BRIEF_WAIT_SECONDS)
        return connection

    def _migrations(self) -> ModuleType:
        try:
            from progcache.store import migrate
        except ImportError as error:  # the hook also runs in a Python that lacks Alembic
            raise Fault(
                reasons.STORE_UNUSABLE,
                f"the store in {self.directory} has an older format, and this Python cannot update "
                f"it ({error}); run `progcache stats` once, which does",
            ) from None
        return migrate

    def _gone(self) -> Fault:
        return Fault(reasons.STORE_UNUSABLE, f"there is no store in {self.directory}")


def upload_kind(destination: str) -> str:
    """An upload task's kind. It names the shared store, because projects may use different ones."""
    return f"upload {destination}"


def write_record(connection: sqlite3.Connection, record: Record) -> None:
    key = record.label.key
    row = record.entry_row(now := time.time())
    row["source"] = ingredients_in(record.label.ingredients).get("source", "")
    replaced = ("state", "reason", "size", "created", "ingredients", "source")
    history.insert(
        connection,
        "entries",
        row,
        "ON CONFLICT (key) DO UPDATE SET refusals = max(refusals, :refusals), "
        # Keep the longest time: a later compile is quicker only thanks to the driver's own cache.
        "compile_seconds = max(compile_seconds, :compile_seconds), "
        f"last_used = max({history.LAST_USE}, :last_used), "
        + ", ".join(f"{name} = :{name}" for name in replaced),
        now=now,
    )
    if not record.recipe and (record.signer or record.origin != "imported"):
        # Drop an imported recipe, or it would inherit the trust that the new entry has.
        connection.execute(
            "DELETE FROM recipes WHERE key IN (SELECT key FROM binaries WHERE key = ? "
            "AND ifnull(origin, 'imported') = 'imported' AND ifnull(signer != ?, 1))",
            (key, record.signer),
        )
    connection.execute("DELETE FROM binaries WHERE key = ?", (key,))
    if record.entry:
        row = record.binary_row() | {"origin": record.origin, "signer": record.signer}
        history.insert(connection, "binaries", row)
    if record.recipe:
        connection.execute("INSERT OR REPLACE INTO recipes VALUES (?, ?)", (key, record.recipe))


def drop_tasks(connection: sqlite3.Connection, keys: Iterable[str], kind: str = "%") -> None:
    connection.executemany(
        "DELETE FROM tasks WHERE key = ? AND kind LIKE ?", [(key, kind) for key in keys]
    )


def _checkpoint(connection: sqlite3.Connection, seconds: float) -> None:
    connection.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
