"""The connection to the local store: opening, trusting, creating and recovering it."""

from __future__ import annotations

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from progcache.model import limits, reasons
from progcache.model.errors import Fault
from progcache.store import damage, files, location
from progcache.store.files import DAMAGED, DATABASE, FORMAT, JOURNAL, OLD_JOURNAL

_all: weakref.WeakSet[Database] = weakref.WeakSet()


class Database(files.Readable):
    def __init__(
        self, directory: str, *, readonly: bool, create: bool, repair: bool, wait: float
    ) -> None:
        self.directory = directory
        self.path = os.path.join(directory, DATABASE)
        self._readonly, self._may_create, self._may_repair = readonly, create, repair
        self._wait = wait
        self._was_busy = False
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._closer: weakref.finalize[..., Database]
        self._opened: tuple[int, ...] = ()  # tells the open file from one that replaced it
        self._for_writing = self._unlocked = False
        _all.add(self)
        super().__init__()

    @property
    def readonly(self) -> bool:
        paths = (self.directory, self.path)  # which another thread may be creating just now
        return self._readonly or any(
            os.path.exists(path) and not os.access(path, os.W_OK) for path in paths
        )

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        with self._lock:
            try:
                yield self._current()
            except files.ERRORS as error:
                raise self._fault(error) from None

    @contextmanager
    def writing(self, wait: bool = True) -> Iterator[sqlite3.Connection]:
        """The one transaction that every write goes through."""
        if self.readonly:
            raise Fault(reasons.READ_ONLY, f"the store in {self.directory} is read-only")
        if sqlite3.sqlite_version_info < damage.OLDEST_SQLITE:
            raise Fault(
                reasons.STORE_UNUSABLE,
                f"this Python has SQLite {sqlite3.sqlite_version}, and writing needs 3.24 or later",
            )
        with self._turn(wait), self.reading() as connection:
            if connection is None or not self._for_writing:
                self.close()
                if connection is None and self._may_create:
                    self._create()
                connection = self._current()
            if connection is None:
                raise Fault(reasons.STORE_UNUSABLE, f"there is no store in {self.directory}")
            # A stopped writer costs one wait, not one for each program.
            seconds = (limits.BRIEF_WAIT_SECONDS if self._was_busy else self._wait) if wait else 0
            if self._format < FORMAT:
                self._migrate(seconds)
            connection.executescript(
                "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL; "
                f"PRAGMA busy_timeout = {int(seconds * 1000)}"
            )
            connection.execute("BEGIN IMMEDIATE")
            self._was_busy = False
            self._check_format(connection)  # a later release may have migrated it meanwhile
            try:
                yield connection
                connection.commit()
            finally:
                connection.rollback()

    def checkpoint(self, patient: bool = False) -> None:
        """Empties the write-ahead log, which is also when the file gives its space back."""
        seconds = limits.STORE_WAIT_SECONDS if patient else limits.BRIEF_WAIT_SECONDS
        with self.reading() as connection:
            if connection:
                connection.execute(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _migrate(self, wait: float) -> None:
        from progcache.store import migrate  # half a second, so before the write lock is taken

        migrate.upgrade_store(files.connect(self.path, "mode=rw", wait))
        self.checkpoint()  # until then the file has its old pages, with what was masked

    @contextmanager
    def _turn(self, wait: bool) -> Iterator[None]:
        if not self._lock.acquire(wait):
            raise Fault(reasons.STORE_BUSY, f"another thread is writing to {self.path}")
        try:
            yield
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._closer()
                self._connection = None

    def before_fork(self) -> None:
        # A child that inherits a connection loses committed rows, even on a new one.
        self._lock.acquire()
        self.close()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()

    def _signature(self) -> tuple[int, ...]:
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return ()
        if self._unlocked:  # SQLite will not notice a writer, so we must
            beside = (files.size_on_disk(self.directory, (DATABASE + s,)) for s in ("-wal", "-shm"))
            return status.st_ino, status.st_mtime_ns, *beside
        return (status.st_ino,)

    def _current(self) -> sqlite3.Connection | None:
        # At exit the closer runs while a background build may still be at work.
        if self._connection and self._closer.alive and self._signature() == self._opened:
            return self._connection
        self.close()
        self._for_writing = not self.readonly
        # Without its shared memory, SQLite can read a store that it may not write only unlocked.
        self._unlocked = not self._for_writing and not os.path.exists(self.path + "-shm")
        self._opened = self._signature()
        if not self._opened:
            return None
        location.check_ownership(self.path)
        mode = "mode=rw" if self._for_writing else "mode=ro"
        if self._unlocked and os.path.exists(self.path + "-wal"):  # which `immutable` overlooks
            from progcache.model import system

            mode = f"mode=ro&vfs={system.LOCKLESS_SQLITE}"
        elif self._unlocked:
            mode = "immutable=1"
        self._connection = files.connect(self.path, mode, self._wait)
        self._closer = weakref.finalize(self, _close, self._connection, self._lock)
        if self._unlocked:
            self._connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # its own index of the log
        self._check_format(self._connection)
        return self._connection

    def _check_format(self, connection: sqlite3.Connection) -> None:
        self._format, needed = files.formats_of(connection)
        if needed > FORMAT:
            self.close()
            raise Fault(
                reasons.STORE_TOO_NEW,
                f"the store in {self.directory} has format {needed}, and this release reads up to "
                f"{FORMAT}; upgrade progcache or set PROGCACHE_DIR",
            )

    def _fault(self, error: Exception) -> Fault:
        if damage.is_busy(error):
            self._was_busy = True
            return Fault(reasons.STORE_BUSY, f"another process keeps {self.path} locked")
        try:
            damaged = damage.is_proven(error, self._connection)
            # A changed header byte makes SQLite call a writable file read-only.
            damaged |= "readonly" in str(error) and self._all_writable()
            if damaged and self._may_repair and not self.readonly:
                self.set_aside()
                return Fault(reasons.DAMAGED_STORE, f"{self.path} was damaged and is set aside")
        except OSError as second:
            damaged, error = False, second
        finally:
            self.close()
        if damaged:
            advice = "run `progcache verify --repair`"
            return Fault(reasons.DAMAGED_STORE, f"{self.path} is damaged ({error}); {advice}")
        cause = "out of memory" if isinstance(error, MemoryError) else error
        return Fault(reasons.STORE_UNUSABLE, f"cannot use the store in {self.directory}: {cause}")

    def _all_writable(self) -> bool:
        paths = (self.path + suffix for suffix in ("", "-wal", "-shm"))
        return self._for_writing and all(os.access(path, os.W_OK) for path in paths)

    def set_aside(self) -> None:
        """Others keep the old file open until they see that its name has moved on."""
        with self._lock, self._replacing():
            if self._signature() == self._opened:  # else another process has dealt with it
                self._rename(os.path.join(self.directory, DAMAGED))
                self._remove(DATABASE + "-wal", DATABASE + "-shm")
                with suppress(PermissionError):  # on Windows, while a hit is being counted
                    self._remove(JOURNAL, OLD_JOURNAL)
            self.close()

    def _rename(self, target: str) -> None:
        from progcache.model import system

        if not system.WINDOWS:
            return os.replace(self.path, target)
        for each in list(_all):  # Windows renames no open file
            if each.path == self.path and each._lock.acquire(timeout=limits.BRIEF_WAIT_SECONDS):
                each.close()
                each._lock.release()
        try:
            return system.patiently(os.replace, self.path, target)
        except PermissionError:
            advice = "it can be set aside once no other program has it open"
            raise Fault(reasons.STORE_UNUSABLE, f"{self.path} is damaged; {advice}") from None

    def _create(self) -> None:
        """Whole, under another name, so that no one ever opens half a store."""
        from progcache.model import system

        location.make_private(self.directory)
        with self._replacing():
            if self._signature():
                return
            draft = self.path + ".new"
            # A deleted store's log, perhaps still in use, must not pass for the new one's.
            self._remove(DATABASE + "-wal", DATABASE + "-shm", DATABASE + ".new")
            mode = 0o600 if location.others_can_write(self.directory) else 0o644
            os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode))
            try:
                with closing(files.connect(draft, "mode=rw")) as connection:
                    connection.executescript(
                        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = OFF; "
                        f"PRAGMA synchronous = OFF;\n{files.snapshot()}\nPRAGMA journal_mode = WAL"
                    )
                system.patiently(os.replace, draft, self.path)
            finally:
                self._remove(DATABASE + ".new")

    @contextmanager
    def _replacing(self) -> Iterator[None]:
        from progcache.store import locks

        wait = 0.0 if self._was_busy else limits.STORE_WAIT_SECONDS
        with locks.Lock(self.directory, "store") as lock:
            if not lock.acquire(wait):
                self._was_busy = True
                raise Fault(reasons.STORE_BUSY, f"another process is replacing {self.path}")
            yield

    def _remove(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(self.directory, name))


def _close(connection: sqlite3.Connection, lock: threading.RLock) -> None:
    # At exit a daemon thread may be in the middle of a statement.
    if lock.acquire(timeout=5 * limits.BRIEF_WAIT_SECONDS):
        with suppress(sqlite3.Error):
            connection.close()
        lock.release()
