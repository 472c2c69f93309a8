"""A store's files, and what an SQLite store and a bundle have in common."""

from __future__ import annotations

import errno
import os
import sqlite3
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

from progcache.model import limits, trust
from progcache.model.entry import Entry
from progcache.store import location

if TYPE_CHECKING:
    from progcache.model.record import Record

# The format that this release writes. A store names the oldest format that may still use it.
FORMAT = 2

DATABASE = "store.sqlite"
SIDE_FILES = (DATABASE + "-wal", DATABASE + "-shm")  # SQLite's
MARKER = "progcache-store"
MARKER_TEXT = b"progcache made the store.sqlite in this folder. Writers lock this file.\n"
DAMAGED = "progcache-damaged.sqlite"
JOURNAL = "progcache-uses.log"
OLD_JOURNAL = JOURNAL + ".old"
SCANS = "progcache-scans.log"
ALL = (DATABASE, *SIDE_FILES, DAMAGED, JOURNAL, OLD_JOURNAL, SCANS)

# A name alone does not show that a file is ours. Logs begin with this, and DAMAGED ends with it.
STAMP = b"\nprogcache wrote this ;"

_APPEND = os.O_RDWR | os.O_APPEND | os.O_CREAT
for _name in ("O_NOFOLLOW", "O_BINARY", "O_NONBLOCK"):
    _APPEND |= getattr(os, _name, 0)

ERRORS = (sqlite3.Error, OSError, UnicodeDecodeError, MemoryError)  # that using a file can raise

# With casts: one changed bit can turn a value into another type.
ENTRY_COLUMNS = (
    "CAST(checksum AS TEXT), "
    + "".join(
        f"CAST(ifnull({column}, '') AS BLOB), "
        for column in ("kernels", "log", "facts", "vendor_binary", "machine_code")
    )
    + "CAST(ifnull(compile_seconds, 0) AS REAL)"
)
_ENTRY = f"SELECT {ENTRY_COLUMNS}, {{}} FROM binaries JOIN entries USING (key) WHERE key = ?"


class Readable(ABC):
    path: str
    _format = FORMAT  # set when the file is opened

    @property
    def format(self) -> int:
        with self.reading():
            return self._format

    @abstractmethod
    def reading(self) -> AbstractContextManager[sqlite3.Connection | None]:
        """None if there is nothing to read. Every error comes out as a Fault."""

    def select(self, query: str, *parameters: object) -> list[Any]:
        with self.reading() as connection:
            return connection.execute(query, parameters).fetchall() if connection else []

    @property
    def origin_columns(self) -> str:
        """As of the last read."""
        return "NULL, NULL" if self._format == 1 else "origin, signer"

    def entry(self, key: str, trusted: trust.Trusted = None) -> Entry | None:
        """Raises Untrusted if its origin does not pass. Its checksum is the caller's to check."""
        with self.reading() as connection:
            query = _ENTRY.format(self.origin_columns)
            rows = connection.execute(query, (key,)).fetchall() if connection else []
        for *parts, origin, signer in rows:
            self.check_origin(origin, signer, trusted)
            return Entry._make(parts)
        return None

    def check_origin(self, origin: str | None, signer: str | None, trusted: trust.Trusted) -> None:
        if not trust.passes(origin, signer, trusted):
            how = f"was {origin} with no check of a signature" if origin else "is of unknown origin"
            raise trust.refusal(self.path, signer, trusted, how)


def connect(path: str, mode: str, wait: float = 0.0) -> sqlite3.Connection:
    # Not `Path.as_uri`, which on Python 3.14 imports `http`, and so perhaps a file of the user's.
    place = path.replace("%", "%25").replace("?", "%3F").replace("#", "%23").replace(os.sep, "/")
    try:
        connection = sqlite3.connect(
            f"file://{'' if place[0] == '/' else '/'}{place}?{mode}",  # for a Windows drive
            uri=True,
            timeout=wait,
            isolation_level=None,
            check_same_thread=False,
        )
    except sqlite3.OperationalError:
        if (length := len(os.fsencode(os.path.realpath(path)))) > limits.SQLITE_PATH_BYTES:
            cause = f"the path has {length} bytes, and SQLite takes {limits.SQLITE_PATH_BYTES}"
            raise OSError(errno.ENAMETOOLONG, cause) from None
        raise
    connection.text_factory = lambda text: text.decode("utf-8", "replace")
    return connection


def snapshot() -> str:
    """The SQL that makes an empty store. Alembic would take half a second to import."""
    with open(os.path.join(os.path.dirname(__file__), "snapshot.sql"), encoding="ascii") as file:
        return file.read()


def formats_of(connection: sqlite3.Connection) -> tuple[int, int]:
    """The format of the file, and the oldest that may still use it."""
    meta = dict(connection.execute("SELECT name, value FROM meta"))
    with suppress(KeyError, TypeError, ValueError):
        written, oldest = int(meta["format"]), int(meta["oldest_format"])
        if oldest <= written:
            return written, oldest
    raise sqlite3.DatabaseError("its format is unreadable")


def last_use_before(now: float) -> str:
    """SQL for an entry's last use. One in the future came from a wrong clock, and counts as 0."""
    return f"last_used * (last_used <= {now + limits.CLOCK_SLACK_SECONDS:f})"


def write_record(connection: sqlite3.Connection, record: Record) -> None:
    key = record.label.key
    row = record.entry_row(now := time.time())
    replaced = ("state", "reason", "size", "created", "ingredients")
    connection.execute(
        f"INSERT INTO entries ({', '.join(row)}) VALUES (:{', :'.join(row)}) "
        "ON CONFLICT (key) DO UPDATE SET refusals = max(refusals, :refusals), "
        # A later compile is quicker only because the driver's own cache is behind it.
        "compile_seconds = max(compile_seconds, :compile_seconds), "
        f"last_used = max({last_use_before(now)}, :last_used), "
        + ", ".join(f"{name} = :{name}" for name in replaced),
        row,
    )
    if not record.recipe and (record.signer or record.origin != "imported"):
        # A recipe that came from outside must not gain the trust of the entry that follows it.
        connection.execute(
            "DELETE FROM recipes WHERE key IN (SELECT key FROM binaries WHERE key = ? "
            "AND ifnull(origin, 'imported') = 'imported' AND ifnull(signer != ?, 1))",
            (key, record.signer),
        )
    connection.execute("DELETE FROM binaries WHERE key = ?", (key,))
    if record.entry:
        row = record.binary_row() | {"origin": record.origin, "signer": record.signer}
        connection.execute(
            f"INSERT INTO binaries ({', '.join(row)}) VALUES (:{', :'.join(row)})", row
        )
    if record.recipe:
        connection.execute("INSERT OR REPLACE INTO recipes VALUES (?, ?)", (key, record.recipe))


def append(path: str, data: bytes, limit: float) -> int:
    """With no lock, and not past the limit. Returns the size that the file has, or would have."""
    try:
        try:
            file = os.open(path, _APPEND, 0o600)
        except FileNotFoundError:
            location.make_private(os.path.dirname(path))
            file = os.open(path, _APPEND, 0o600)
        try:
            if os.name == "nt":
                from progcache.model import system

                system.wait_to_append(file)
            os.lseek(file, 0, os.SEEK_SET)
            if not (start := os.read(file, len(STAMP))):
                data = STAMP + data
            elif not _begins_a_log(start):
                return 0
            size = os.lseek(file, 0, os.SEEK_END) + len(data)
            if size <= limit:
                os.write(file, data)
            return size
        finally:
            os.close(file)
    except OSError:  # what is appended is worth no warning
        return 0


def is_stamped(path: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(path) and not os.path.islink(path):
            with open(path, "rb", buffering=0) as file:
                if path.endswith(DAMAGED):
                    file.seek(-len(STAMP), os.SEEK_END)
                    return file.read() == STAMP
                return _begins_a_log(file.read(len(STAMP)))
    return False


def remove_if_stamped(directory: str, *names: str) -> None:
    for path in filter(is_stamped, (os.path.join(directory, name) for name in names)):
        with suppress(FileNotFoundError, PermissionError):  # Windows, while a hit is being counted
            os.unlink(path)


def _begins_a_log(start: bytes) -> bool:
    return start in (STAMP, b"", bytes(len(STAMP)))  # a power cut can leave zeros


def size_on_disk(directory: str, names: tuple[str, ...] = ALL) -> int:
    total = 0
    for name in names:
        with suppress(OSError):
            total += os.path.getsize(os.path.join(directory, name))
    return total
