"""The local store's database: opening it, taking turns to write, and telling what went wrong."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress

from progcache.model import limits, reasons
from progcache.model.errors import Fault
from progcache.store import damage, files, location
from progcache.store.connection import Connection
from progcache.store.files import DATABASE, FORMAT


class DiskFull(Fault):
    pass


class Database(files.Readable):
    def __init__(
        self,
        directory: str,
        found_busy: threading.Event,
        *,
        readonly: bool,
        create: bool,
        repair: bool,
        wait: float,
    ) -> None:
        """`found_busy` is set from a wait in vain until the next write, so that we wait once."""
        self.directory = directory
        self.path = os.path.join(directory, DATABASE)
        self._readonly, self._may_create, self._may_repair = readonly, create, repair
        self._found_busy, self._full_wait = found_busy, wait
        self._connection = Connection(self.path)
        self._opened: tuple[int, ...] = ()  # tells the open file from one that replaced it
        self._unlocked = False
        self._is_ours = False  # the open file has been read as a store
        self._cannot_write: Exception | None = None  # why it could be opened only for reading
        weakref.finalize(self, self._connection.close_if_idle)

    @property
    def readonly(self) -> bool:
        paths = (self.directory, self.path)  # which another thread may be creating just now
        return self._readonly or any(
            os.path.exists(path) and not os.access(path, os.W_OK) for path in paths
        )

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        with self._connection.lock:
            try:
                yield self._current()
            except files.ERRORS as error:
                raise self._fault(error) from None

    @contextmanager
    def writing(self, wait: bool = True) -> Iterator[sqlite3.Connection]:
        """The one transaction that every write goes through."""
        from progcache.store import replacing

        if self.readonly:
            raise Fault(reasons.READ_ONLY, f"the store in {self.directory} is read-only")
        if sqlite3.sqlite_version_info < damage.OLDEST_SQLITE:
            raise Fault(
                reasons.STORE_UNUSABLE,
                f"this Python has SQLite {sqlite3.sqlite_version}, and writing needs 3.24 or later",
            )
        seconds = self._wait if wait else 0.0
        with self._turn(wait), self.reading() as found:
            if found is None and not self._may_create:
                raise self._gone()
            if found is None:
                location.make_private(self.directory)
            elif self._format < FORMAT:  # its import takes half a second, so before the lock
                from progcache.store import migrate  # noqa: F401
            with self._write_lock(seconds):
                if self._may_create and not self._signature():
                    replacing.create(self.directory)
                connection = self._for_writing()
                replacing.mark(self.directory)
                if self._format < FORMAT:
                    self._migrate(connection, seconds)
                connection.executescript(
                    "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; "
                    f"PRAGMA busy_timeout = {int(seconds * 1000)}"
                )
                connection.execute("BEGIN IMMEDIATE")
                self._found_busy.clear()
                self._check_format(connection)  # a later release may have migrated it meanwhile
                try:
                    yield connection
                    connection.commit()
                finally:
                    connection.rollback()

    def checkpoint(self, patient: bool = False) -> None:
        """Empties the write-ahead log, which is also when the file gives its space back."""
        from progcache.store.locks import Lock

        seconds = limits.STORE_WAIT_SECONDS if patient else limits.BRIEF_WAIT_SECONDS
        with self.reading() as connection, Lock(self._marker) as lock:
            if connection and lock.acquire(seconds):  # or else the next writer does it
                _checkpoint(connection, seconds)

    def set_aside(self) -> str:
        """Returns the damaged file's new name."""
        from progcache.store import replacing

        with self._connection.lock, self._write_lock(self._wait):
            self._close_all()  # Windows renames no open file
            if self._signature() != self._opened:  # another process has dealt with it
                return files.DAMAGED
            return replacing.set_aside(self.directory, self._is_ours)

    def rewrite_without(self, keys: Collection[str]) -> None:
        """For a full disk, where SQLite has no room to note that it deletes them."""
        from progcache.store import replacing

        with self.reading(), self._write_lock(self._wait):
            if connection := self._current():
                with closing(replacing.copy_without(connection, keys)) as copy:
                    self._close_all()
                    replacing.replace_with(self.directory, copy)

    def close(self) -> None:
        self._connection.close()

    @property
    def _wait(self) -> float:
        return limits.BRIEF_WAIT_SECONDS if self._found_busy.is_set() else self._full_wait

    @property
    def _marker(self) -> str:
        return os.path.join(self.directory, files.MARKER)

    @contextmanager
    def _turn(self, wait: bool) -> Iterator[None]:
        if not self._connection.lock.acquire(wait):
            raise Fault(reasons.STORE_BUSY, f"another thread is writing to {self.path}")
        try:
            yield
        finally:
            self._connection.lock.release()

    @contextmanager
    def _write_lock(self, seconds: float) -> Iterator[None]:
        """SQLite lets a checkpoint run beside a write, which until 3.51.3 could damage the file."""
        from progcache.store.locks import Lock

        with Lock(self._marker) as lock:
            if not lock.acquire(seconds):
                raise self._busy()
            yield

    def _for_writing(self) -> sqlite3.Connection:
        # A process's connections share one map of the log's index, which a reader opens read-only.
        if not all(each.may_write for each in self._connection.to_the_same_file()):
            self._close_all()
        if (connection := self._current()) is None:
            raise self._gone()
        if self._cannot_write:
            raise self._cannot_write
        return connection

    def _close_all(self) -> None:
        for each in self._connection.to_the_same_file():
            each.close_if_idle()

    def _migrate(self, connection: sqlite3.Connection, wait: float) -> None:
        from progcache.store import migrate

        migrate.upgrade_store(files.connect(self.path, "mode=rw", wait), self.directory)
        # Until then the file has its old pages, with what was masked.
        _checkpoint(connection, limits.BRIEF_WAIT_SECONDS)

    def _signature(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return ()
        if self._unlocked:  # SQLite will not notice a writer, so we must
            beside = (files.size_on_disk(self.directory, (name,)) for name in files.SIDE_FILES)
            return status.st_ino, status.st_mtime_ns, *beside
        return (status.st_ino,)

    def _current(self) -> sqlite3.Connection | None:
        if self._connection.sqlite and self._signature() == self._opened:
            return self._connection.sqlite
        self._cannot_write = None
        if self.readonly:
            return self._open("mode=ro")
        try:
            return self._open("mode=rw")
        except sqlite3.OperationalError as error:
            if not damage.may_be_lack_of_space(error):
                raise
            self._cannot_write = error
        return self._open("mode=ro&readonly_shm=1")  # which needs no room for the log's index

    def _open(self, mode: str) -> sqlite3.Connection | None:
        self.close()
        # Without its shared memory, SQLite can read a store that it may not write only unlocked.
        self._unlocked = mode != "mode=rw" and not os.path.exists(self.path + "-shm")
        self._opened, self._is_ours = self._signature(), False
        if not self._opened:
            return None
        location.check_ownership(self.path)
        if self._unlocked and files.size_on_disk(self.directory, (DATABASE + "-wal",)):
            from progcache.model import system

            mode = f"mode=ro&vfs={system.LOCKLESS_SQLITE}"  # `immutable` would overlook the log
        elif self._unlocked:
            mode = "immutable=1"
        connection = self._connection.open(mode, self._wait, self._opened[0])
        if self._unlocked:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # its own index of the log
        self._check_format(connection)
        self._is_ours = True
        if self._format == 1 and self._connection.may_write:  # which let anyone read the sources
            for name in (DATABASE, *files.SIDE_FILES):
                with suppress(OSError):
                    os.chmod(os.path.join(self.directory, name), 0o600)
        if self._connection.may_write or mode == "mode=ro":
            self._connection.keep_locks()
        return connection

    def _check_format(self, connection: sqlite3.Connection) -> None:
        self._format, needed = files.formats_of(connection)
        if needed > FORMAT:
            self.close()
            raise Fault(
                reasons.STORE_TOO_NEW,
                f"the store in {self.directory} has format {needed}, and this release reads up to "
                f"{FORMAT}; upgrade progcache or set PROGCACHE_DIR",
            )

    def _gone(self) -> Fault:
        return Fault(reasons.STORE_UNUSABLE, f"there is no store in {self.directory}")

    def _busy(self) -> Fault:
        self._found_busy.set()
        return Fault(reasons.STORE_BUSY, f"another process keeps {self.path} locked")

    def _fault(self, error: Exception) -> Fault:
        from progcache.store import replacing

        sqlite = self._connection.sqlite
        try:
            if damage.is_busy(error):
                return self._busy()
            damaged = damage.is_proven(error, sqlite)
            if "readonly" in str(error):
                self._close_all()
                damaged = damage.header_forbids_writing(self.path)
            if damaged and not self._is_ours:
                is_foreign = damage.has_only_foreign_tables(sqlite)
                if is_foreign or not replacing.may_move_database(self.directory):
                    return replacing.not_ours(self.path)
            # What is read without locks may look damaged only because someone is writing it.
            if damaged and self._may_repair and not self.readonly and not self._unlocked:
                words = f"{self.path} was damaged and is set aside as {self.set_aside()}"
                return Fault(reasons.DAMAGED_STORE, words)
        except OSError as second:
            damaged, error = False, second
        finally:
            with suppress(sqlite3.Error):
                self.close()
        if damaged:
            advice = "run `progcache verify --repair`"
            return Fault(reasons.DAMAGED_STORE, f"{self.path} is damaged ({error}); {advice}")
        cause = "out of memory" if isinstance(error, MemoryError) else error
        may_be_full = damage.may_be_lack_of_space(error) and not self.readonly
        if may_be_full and ("disk is full" in str(error) or replacing.is_full(self.directory)):
            return DiskFull(reasons.STORE_UNUSABLE, f"the disk of {self.directory} is full")
        return Fault(reasons.STORE_UNUSABLE, f"cannot use the store in {self.directory}: {cause}")


def _checkpoint(connection: sqlite3.Connection, seconds: float) -> None:
    connection.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
