"""Reading a bundle in place: an SQLite file that never changes, so it needs no lock."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from progcache.model import reasons
from progcache.model.backoff import Backoff
from progcache.model.entry import Entry
from progcache.model.errors import Fault
from progcache.model.forks import ForkAware
from progcache.model.record import Listed, Record
from progcache.model.trust import Trusted
from progcache.remote.tier import Fetched, Tier
from progcache.store import damage, files
from progcache.store.catalog import Catalog

APPLICATION_ID = int.from_bytes(b"pgcb", "big")


class Bundle(files.Readable, Tier, ForkAware):
    def __init__(self, path: str, trusted: Trusted = None) -> None:
        """With keys that are `trusted`, it hands out no entry or recipe that they did not sign."""
        self.name = self.path = path
        self._trusted = trusted
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._pause = Backoff()  # after a refusal, it reads as empty for so long
        super().__init__()

    @property
    def catalog(self) -> Catalog:
        return Catalog(self) if self._trusted is None else _CheckedCatalog(self)

    def read(self, key: str) -> Fetched | None:
        return Fetched(entry, self._signature(key)) if (entry := self.entry(key)) else None

    def fetch(self, key: str) -> Entry | None:
        if self._trusted is not None:
            return record.entry if (record := self.record(key)) else None
        entry = self.entry(key)
        if entry and not entry.is_whole(key):  # its other entries have checksums of their own
            raise self.refusal("is damaged")
        return entry

    def record(self, key: str) -> Record | None:
        """With its recipe. What is checked is what is returned: the file is not read again."""
        record = next(Catalog(self).records([key], with_recipes=True), None)
        if not record or not record.entry:
            return None
        signature, signer = self._signature(key), None  # a bundle's own word counts for nothing
        if signature or self._trusted is not None:
            from progcache.remote import signing

            if not record.is_whole or record.label.key != key:
                raise self.refusal("is damaged")
            entry, recipe = record.entry, record.recipe
            place = f"{self.name}, for {record.label.module}/{record.label.name},"
            signer = signing.check(self._trusted, place, key, entry, signature, recipe)
        return record._replace(origin="imported", signer=signer, signature=signature)

    def listing(self, pattern: str) -> Iterable[Listed]:
        return self.catalog.listing(pattern)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        with self._lock:
            try:
                yield self._connection or (self._open() if self._pause.is_over else None)
            except MemoryError:
                raise self.refusal("cannot be read: out of memory") from None
            except files.ERRORS as error:
                if self._connection:
                    self.close()
                    self._pause.fail()
                if "not a database" in str(error):
                    raise self.refusal("is not a bundle") from None
                if damage.is_around(error):
                    cause = getattr(error, "strerror", None) or error
                    raise self.refusal(f"cannot be read: {cause}") from None
                raise self.refusal("is damaged") from None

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
        self._pause.fail()  # unless we come to the end
        if not os.path.isfile(self.name):
            raise self.refusal("is not a file" if os.path.exists(self.name) else "does not exist")
        connection = files.connect(self.name, "immutable=1")
        try:
            if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise self.refusal("is not a bundle")
            self._format, needed = files.formats_of(connection)
            if needed > files.FORMAT:
                raise self.refusal(f"is too new: it has format {needed}; upgrade progcache")
            self._connection = connection
            self._pause.reset()
        finally:
            if self._connection is None:
                connection.close()
        return connection


class _CheckedCatalog(Catalog):
    """A recipe is code, as a binary is."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        self._bundle = bundle

    def encoded_recipe(self, key: str) -> bytes | None:
        return record.recipe if (record := self._bundle.record(key)) else None
