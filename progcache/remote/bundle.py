"""Reading a bundle in place: an SQLite file that never changes, so it needs no lock."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from progcache.model import reasons
from progcache.model.entry import Entry
from progcache.model.errors import Fault
from progcache.model.record import Listed, Record
from progcache.remote.tier import Fetched, Tier
from progcache.store import files
from progcache.store.catalog import Catalog

APPLICATION_ID = int.from_bytes(b"pgcb", "big")


class Bundle(files.Readable, Tier):
    def __init__(self, path: str, trusted: Collection[bytes] = ()) -> None:
        """With keys that are `trusted`, it hands out no entry or recipe that they did not sign."""
        self.name = path
        self._trusted = trusted
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._skipped = False  # after one refusal, it reads as empty
        super().__init__()

    @property
    def catalog(self) -> Catalog:
        return _CheckedCatalog(self) if self._trusted else Catalog(self)

    def read(self, key: str) -> Fetched | None:
        return Fetched(entry, self._signature(key)) if (entry := self.entry(key)) else None

    def fetch(self, key: str) -> Entry | None:
        if self._trusted:
            return record.entry if (record := self.record(key)) else None
        entry = self.entry(key)
        if entry and not entry.is_whole(key):  # its other entries have checksums of their own
            raise self.refusal("is damaged")
        return entry

    def record(self, key: str) -> Record | None:
        """With its recipe. What is checked is what is returned: the file is not read again."""
        record = next(Catalog(self).records([key], with_recipes=True), None)
        if record and record.entry and self._trusted:
            from progcache.remote import signing

            if not record.is_whole or record.label.key != key:
                raise self.refusal("is damaged")
            signature = self._signature(key)
            signing.check(self._trusted, self.name, key, record.entry, signature, record.recipe)
            return record._replace(signer=signing.signer_of(signature))
        return record

    def listing(self, pattern: str) -> Iterable[Listed]:
        return self.catalog.listing(pattern)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        with self._lock:
            try:
                yield None if self._skipped else self._connection or self._open()
            except MemoryError:
                raise self.refusal("cannot be read: out of memory") from None
            except files.ERRORS as error:
                self._skipped = True
                if "not a database" in str(error):
                    raise self.refusal("is not a bundle") from None
                readable = os.access(self.name, os.R_OK)
                raise self.refusal("is damaged" if readable else "cannot be read") from None

    def refusal(self, what: str) -> Fault:
        return Fault(reasons.BAD_BUNDLE, f"{self.name} {what}")

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    __del__ = close

    def before_fork(self) -> None:
        self._lock.acquire()
        self.close()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()

    def _signature(self, key: str) -> bytes:
        if not self.select("SELECT 1 FROM sqlite_master WHERE name = 'signatures'"):
            return b""  # the first release wrote it
        query = "SELECT CAST(ifnull(signature, '') AS BLOB) FROM signatures WHERE key = ?"
        return next((signature for (signature,) in self.select(query, key)), b"")

    def _open(self) -> sqlite3.Connection:
        self._skipped = True
        if not os.path.isfile(self.name):
            raise self.refusal("is not a file" if os.path.exists(self.name) else "does not exist")
        connection = files.connect(self.name, "immutable=1")
        try:
            if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise self.refusal("is not a bundle")
            self._format, needed = files.formats_of(connection)
            if needed > files.FORMAT:
                raise self.refusal(f"is too new: it has format {needed}; upgrade progcache")
            self._connection, self._skipped = connection, False
        finally:
            if self._skipped:
                connection.close()
        return connection


class _CheckedCatalog(Catalog):
    """A recipe is code, as a binary is."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._bundle = bundle

    def encoded_recipe(self, key: str) -> bytes | None:
        return record.recipe if (record := self._bundle.record(key)) else None
