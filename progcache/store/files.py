"""A store's files, and what an SQLite store and a bundle have in common."""

from __future__ import annotations

import os
import sqlite3
import time
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from progcache.model.entry import Entry
from progcache.model.forks import ForkAware
from progcache.store import location

if TYPE_CHECKING:
    from progcache.model.record import Record

# The format that this release writes. A store names the oldest format that may still use it.
FORMAT = 2

DATABASE = "store.sqlite"
DAMAGED = "damaged.sqlite"
JOURNAL = "uses-1.log"
OLD_JOURNAL = JOURNAL + ".old"
SCANS = "scans-1.log"
LOCK = ".lock"  # after its name
ALL = (DATABASE, DATABASE + "-wal", DATABASE + "-shm", DAMAGED, JOURNAL, OLD_JOURNAL, SCANS)

_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT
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
_ENTRY = f"SELECT {ENTRY_COLUMNS} FROM binaries JOIN entries USING (key) WHERE key = ?"


class Readable(ForkAware, ABC):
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

    def entry(self, key: str) -> Entry | None:
        """Its checksum is the caller's to check."""
        rows = self.select(_ENTRY, key)
        return Entry._make(rows[0]) if rows else None


def connect(path: str, mode: str, wait: float = 0.0) -> sqlite3.Connection:
    place = Path(path).as_uri().removeprefix("file://")
    connection = sqlite3.connect(
        # SQLite takes no host, so the server of a UNC path goes into the path.
        f"file://{place if place[0] == '/' else '//' + place}?{mode}",
        uri=True,
        timeout=wait,
        isolation_level=None,
        check_same_thread=False,
    )
    connection.text_factory = lambda text: text.decode("utf-8", "replace")
    return connection


def snapshot() -> str:
    """The SQL that makes an empty store. Alembic would take half a second to import."""
    return Path(__file__).with_name("snapshot.sql").read_text("ascii")


def formats_of(connection: sqlite3.Connection) -> tuple[int, int]:
    """The format of the file, and the oldest that may still use it."""
    meta = dict(connection.execute("SELECT name, value FROM meta"))
    with suppress(KeyError, TypeError, ValueError):
        written, oldest = int(meta["format"]), int(meta["oldest_format"])
        if oldest <= written:
            return written, oldest
    raise sqlite3.DatabaseError("its format is unreadable")


def write_record(connection: sqlite3.Connection, record: Record) -> None:
    key = record.label.key
    row = record.entry_row(time.time())
    replaced = ("state", "reason", "size", "created", "ingredients")
    connection.execute(
        f"INSERT INTO entries ({', '.join(row)}) VALUES (:{', :'.join(row)}) "
        "ON CONFLICT (key) DO UPDATE SET refusals = max(refusals, :refusals), "
        # A later compile is quicker only because the driver's own cache is behind it.
        "compile_seconds = max(compile_seconds, :compile_seconds), "
        "last_used = max(last_used, :last_used), " + ", ".join(f"{n} = :{n}" for n in replaced),
        row,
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
            size = os.lseek(file, 0, os.SEEK_END) + len(data)
            if size <= limit:
                os.write(file, data)
            return size
        finally:
            os.close(file)
    except OSError:  # what is appended is worth no warning
        return 0


def size_on_disk(directory: str, names: tuple[str, ...] = ALL) -> int:
    total = 0
    for name in names:
        with suppress(OSError):
            total += os.path.getsize(os.path.join(directory, name))
    return total
