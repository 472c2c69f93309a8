"""Reading the local store. A bundle has the same tables, and is read through `Readable` too."""

from __future__ import annotations

import sqlite3
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from progcache import limits
from progcache.settings import Settings
from progcache.settings.parsers import Trusted
from progcache.store import location
from progcache.store.connection import SUFFIXES, Connection
from progcache.system.files import LOCKLESS_SQLITE, is_sudo_users
from progcache.unpatched import os, time
from progcache.values import reasons
from progcache.values.entry import Entry, may_run, untrusted
from progcache.values.verdict import Fault

# The format that this release writes. Each store also records the oldest format that may use it.
FORMAT = 3

DATABASE = "store.sqlite"
SIDE_FILES = (DATABASE + "-wal", DATABASE + "-shm")  # SQLite's write-ahead log, and its index

BUILD = "build"  # the kind of task that the worker does

# We tell SQLite's errors apart by these words in their messages.
_BUSY = ("locked", "locking protocol")
_NO_SPACE = ("disk is full", "disk I/O error", "unable to open")
_NOT_DAMAGE = (*_BUSY, *_NO_SPACE, "readonly", "out of memory")

# The exceptions that using a database file can raise.
ERRORS = (sqlite3.Error, OSError, UnicodeDecodeError, MemoryError)

# The columns are cast, because one damaged bit can change a value's type.
ENTRY_COLUMNS = (
    "CAST(checksum AS TEXT), "
    + "".join(
        f"CAST(ifnull({column}, '') AS BLOB), "
        for column in ("kernels", "log", "facts", "vendor_binary", "machine_code")
    )
    + "CAST(ifnull(compile_seconds, 0) AS REAL)"
)
_ENTRY = (
    f"SELECT {ENTRY_COLUMNS}, origin, signer FROM binaries JOIN entries USING (key) WHERE key = ?"
)


def is_sqlite_recent() -> bool:
    return sqlite3.sqlite_version_info >= (3, 24)  # for ON CONFLICT DO UPDATE


class Readable(ABC):
    path: str

    @abstractmethod
    def reading(self) -> AbstractContextManager[sqlite3.Connection | None]:
        """Yields the connection, or None if there is no file. Turns every error into a Fault."""

    def select(self, query: str, *parameters: object) -> list[Any]:
        with self.reading() as connection:
            return connection.execute(query, parameters).fetchall() if connection else []

    def entry(self, key: str, trusted: Trusted = None) -> Entry | None:
        """Raises Untrusted if the entry's origin is not trusted. The caller checks the checksum."""
        for *parts, origin, signer in self.select(_ENTRY, key):
            self.check_origin(origin, signer, trusted)
            return Entry._make(parts)
        return None

    def encoded_recipe(self, key: str) -> bytes | None:
        rows = self.select("SELECT CAST(recipe AS BLOB) FROM recipes WHERE key = ?", key)
        return rows[0][0] if rows else None

    def check_origin(self, origin: str | None, signer: str | None, trusted: Trusted) -> None:
        if not may_run(origin, signer, trusted):
            how = f"was {origin} with no check of a signature" if origin else "is of unknown origin"
            raise untrusted(self.path, signer, trusted, how)


class Contention:
    """A store's reader and writer share this."""

    was_busy = False  # set when a wait for a lock fails; a write clears it


class Reader(Readable):
    """A connection to the local store. It opens the file again when another process replaces it."""

    def __init__(
        self,
        directory: str,
        settings: Settings,
        diagnose: Callable[[Reader, Exception], Fault],
        wait: float = limits.STORE_WAIT_SECONDS,
    ) -> None:
        """Touches no file yet. `diagnose` turns an error into a Fault, and may repair the store."""
        self.directory, self.path = directory, os.path.join(directory, DATABASE)
        self.settings, self._diagnose, self._full_wait = settings, diagnose, wait
        self.is_sudo_users = is_sudo_users(directory)
        self.connection = Connection(self.path)
        self.contention = Contention()
        self.opened: tuple[int, ...] = ()  # the `signature` of the file when we opened it
        self.format = FORMAT  # of the open file
        self.is_ours = False  # whether the open file has proved to be a store
        self.is_unlocked = False  # whether we read it without SQLite's locks
        self.cannot_write: Exception | None = None  # the error that made us open the file read-only
        weakref.finalize(self, self.connection.close_if_idle)

    def fetch(self, key: str) -> Entry | None:
        """Raises a Fault for a damaged entry, since its binary could poison the driver's cache."""
        entry = self.entry(key, self.settings.trusted_keys)
        if entry and not entry.is_whole(key):
            raise Fault(reasons.DAMAGED_ENTRY, f"the entry {key[:12]} is damaged")
        return entry

    def check(self) -> None:
        """Raises a Fault if there is a store that we cannot use, or must leave alone."""
        with self.reading():
            pass

    def has_tasks(self, key: str) -> bool:
        return bool(self.select("SELECT 1 FROM tasks WHERE key = ?", key))

    def overdue_tasks(self) -> set[str]:
        """The kinds of the tasks that a worker or an uploader should have done by now."""
        now = time.time()
        rows = self.select(
            "SELECT DISTINCT kind FROM tasks WHERE state != 'unaddressed' "
            "AND (state != 'waiting' OR due NOT BETWEEN ? AND ?)",
            now - limits.QUIET_SECONDS,
            now + 2 * limits.WARM_SECONDS,  # only a wrong clock puts a task off for longer
        )
        return {kind for (kind,) in rows if not self.readonly}

    @property
    def readonly(self) -> bool:
        paths = (self.directory, self.path)  # another thread may be creating these right now
        return (
            self.settings.readonly
            or self.is_sudo_users
            or any(os.path.exists(path) and not os.access(path, os.W_OK) for path in paths)
        )

    @property
    def wait(self) -> float:
        """Seconds to wait for a lock. A store that stays busy costs the full wait only once."""
        return limits.BRIEF_WAIT_SECONDS if self.contention.was_busy else self._full_wait

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        with self.connection.lock:
            try:
                yield self.current()
            except ERRORS as error:
                raise self._diagnose(self, error) from None

    def close(self) -> None:
        """The next use opens the connection again."""
        self.connection.close()

    def signature(self) -> tuple[int, ...]:
        """Numbers that change when the file must be opened again. Empty if there is no file."""
        try:
            status = os.stat(self.path)
        except (FileNotFoundError, NotADirectoryError):
            return ()
        if self.is_unlocked:  # without locks SQLite does not notice a writer, so we must
            beside = (size_on_disk(self.directory, name) for name in SIDE_FILES)
            return status.st_ino, status.st_mtime_ns, *beside
        return (status.st_ino,)

    def current(self) -> sqlite3.Connection | None:
        """The connection to the file that is at the path now. Call it within `reading`."""
        sqlite = self.connection.sqlite
        is_open = self.connection.is_usable and self.signature() == self.opened
        # After a migration, the views for the older format would be wrong.
        if sqlite and is_open and (self.format >= FORMAT or formats_of(sqlite)[0] == self.format):
            return sqlite
        self.cannot_write = None
        if self.readonly:
            return self._open("mode=ro")
        try:
            # Even a reader must be able to write the -shm file, the shared index of SQLite's log.
            return self._open("mode=rw")
        except sqlite3.OperationalError as error:
            if not may_be_lack_of_space(error):
                raise
            self.cannot_write = error
        return self._open("mode=ro&readonly_shm=1")  # this mode needs no disk space for the index

    def _open(self, mode: str) -> sqlite3.Connection | None:
        self.close()
        # If the index of the log is missing and we may not make it, SQLite cannot take its locks.
        self.is_unlocked = mode != "mode=rw" and not os.path.exists(self.path + "-shm")
        self.opened, self.is_ours = self.signature(), False
        if not self.opened:
            return None
        location.check_ownership(self.path)
        if self.is_unlocked:
            has_log = size_on_disk(self.directory, DATABASE + "-wal")  # `immutable` ignores the log
            mode = f"mode=ro&vfs={LOCKLESS_SQLITE}" if has_log else "immutable=1"
        with self.connection.opening(mode, self.wait, self.opened[0]) as connection:
            if self.is_unlocked:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the index in memory
            self._check_format(connection)
        self.is_ours = True
        if self.format < FORMAT:
            from progcache.store import old_formats

            old_formats.read_as_todays(connection, self.format)
            if self.connection.may_write:
                old_formats.make_private(self.format, [self.path + end for end in SUFFIXES])
        if self.connection.may_write or mode == "mode=ro":
            self.connection.keep_locks()
        return connection

    def _check_format(self, connection: sqlite3.Connection) -> None:
        self.format, needed = formats_of(connection)
        if needed > FORMAT:
            self.close()
            raise Fault(
                reasons.STORE_TOO_NEW,
                f"the store in {self.directory} has format {needed}, and this release reads up to "
                f"{FORMAT}; upgrade progcache or set PROGCACHE_DIR",
            )


def size_on_disk(directory: str, *names: str) -> int:
    total = 0
    for name in names:
        with suppress(OSError):
            total += os.path.getsize(os.path.join(directory, name))
    return total


def formats_of(connection: sqlite3.Connection) -> tuple[int, int]:
    """The file's format, and the oldest format whose releases may still use the file."""
    meta = dict(connection.execute("SELECT name, value FROM meta"))
    with suppress(KeyError, TypeError, ValueError):
        written, oldest = int(meta["format"]), int(meta["oldest_format"])
        if oldest <= written:
            return written, oldest
    raise sqlite3.DatabaseError("its format is unreadable")


def sqlite_says(error: Exception, *phrases: str) -> bool:
    """Only SQLite's own errors count. An OSError's text has a path, which may hold any word."""
    return isinstance(error, sqlite3.Error) and any(phrase in str(error) for phrase in phrases)


def is_busy(error: Exception) -> bool:
    return sqlite_says(error, *_BUSY)


def may_be_lack_of_space(error: Exception) -> bool:
    return isinstance(error, OSError) or sqlite_says(error, *_NO_SPACE)


def is_not_damage(error: Exception) -> bool:
    outside = isinstance(error, OSError | MemoryError | sqlite3.ProgrammingError)
    return outside or sqlite_says(error, *_NOT_DAMAGE)
