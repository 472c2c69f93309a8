"""Reading a bundle in place: an SQLite file that never changes, so it needs no lock."""

from __future__ import annotations

import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from progcache.limits import Backoff
from progcache.settings.parsers import Trusted
from progcache.store.connection import Connection
from progcache.store.read import ERRORS, FORMAT, Readable, formats_of, is_not_damage, sqlite_says
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.entry import Entry
from progcache.values.verdict import Fault

APPLICATION_ID = int.from_bytes(b"pgcb", "big")


class Bundle(Readable):
    def __init__(self, path: str, trusted: Trusted = None) -> None:
        """If `trusted` is given, only entries and recipes signed by those keys are handed out."""
        self.path = path
        self.trusted = trusted
        self._connection = Connection(path)
        self._pause = Backoff()  # after failing, the bundle reads as empty during this pause
        weakref.finalize(self, self._connection.close_if_idle)

    def fetch(self, key: str) -> Entry | None:
        entry = self.entry(key)
        if entry and not entry.is_whole(key):  # others have their own checksums, and stay usable
            raise self.refusal("is damaged")
        if entry and self.trusted is not None:
            self.signer_of(key, entry, self.encoded_recipe(key), self.signature(key))
        return entry

    def signer_of(
        self, key: str, entry: Entry, recipe: bytes | None, signature: bytes
    ) -> str | None:
        """Returns the entry's signer. Raises Untrusted if keys are trusted and none signed it."""
        from progcache.store import signing

        names = self.select("SELECT module, name FROM entries WHERE key = ?", key)
        place = self.path + "".join(f", for {module}/{name}," for module, name in names)
        return signing.check(self.trusted, place, key, entry, signature, recipe)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection | None]:
        with self._connection.lock:
            try:
                if not self._connection.is_usable:
                    self._open()
                yield self._connection.sqlite
            except MemoryError:
                raise self.refusal("cannot be read: out of memory") from None
            except ERRORS as error:
                if self._connection.sqlite:
                    self.close()
                    self._pause.fail()
                if sqlite_says(error, "not a database"):
                    raise self.refusal("is not a bundle") from None
                if is_not_damage(error):
                    cause = getattr(error, "strerror", None) or error
                    raise self.refusal(f"cannot be read: {cause}") from None
                raise self.refusal("is damaged") from None

    def refusal(self, what: str) -> Fault:
        return Fault(reasons.BAD_BUNDLE, f"{self.path} {what}")

    def close(self) -> None:
        self._connection.close()

    def signature(self, key: str) -> bytes:
        query = "SELECT CAST(ifnull(signature, '') AS BLOB) FROM signatures WHERE key = ?"
        return next((signature for (signature,) in self.select(query, key)), b"")

    def _open(self) -> None:
        self.close()
        if not self._pause.is_over:
            return
        self._pause.fail()  # reset below if the bundle opens
        if not os.path.isfile(self.path):
            raise self.refusal("is not a file" if os.path.exists(self.path) else "does not exist")
        try:
            with self._connection.opening("immutable=1", 0.0, os.stat(self.path).st_ino) as sqlite:
                if sqlite.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                    raise self.refusal("is not a bundle")
                written, needed = formats_of(sqlite)
            if needed > FORMAT:
                raise self.refusal(f"is too new: it has format {needed}; upgrade progcache")
            if written < FORMAT:
                from progcache.store import old_formats

                old_formats.read_as_todays(sqlite, written)
            self._pause.reset()
        finally:
            if self._pause.failures:
                self.close()
