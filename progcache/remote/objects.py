"""A shared store of named objects, whatever keeps them. It has no locks, and so no leases."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from progcache.model import limits, reasons
from progcache.model.entry import Entry
from progcache.model.errors import Error, Fault
from progcache.model.record import Listed, Record
from progcache.model.text import matches
from progcache.remote import hints, object_format, threads
from progcache.remote.ahead import Ahead, Check
from progcache.remote.tier import Fetched, Summary, Tier

ENTRY, HINT = "1-{}.entry", "1-{}.hint"
# Writing it shows that we may write, and reading it that a server tells the truth.
MARKER, _MARKER_TEXT = "progcache-1", b"This is a shared store of progcache, in format 1.\n"
_OURS = re.compile(r"1-([0-9a-f]{64})\.(entry|hint)")
_DAMAGED = Fetched(Entry("", b"", b"", b"", b"", b"", 0.0))  # no checksum is empty


class Body(NamedTuple):
    size: int  # as announced
    pieces: Iterator[bytes]


class Object(NamedTuple):
    name: str
    size: int
    modified: float


class Denied(Fault):
    """We have no right to do that."""


class CannotList(Fault):
    """Builds have no need of a listing."""


class Objects(Tier):
    def __init__(self, name: str) -> None:
        self.name = name
        self._writable: bool | None = None
        self._ahead = Ahead(self._entry)

    # What each kind supplies. Several threads call these at once.

    @abstractmethod
    def _get(self, name: str, first: int | None = None) -> AbstractContextManager[Body | None]:
        """None if there is no such object. Only its `first` bytes are needed."""

    @abstractmethod
    def _put(self, name: str, data: bytes) -> None:
        """Atomically. An object that we may not replace counts as written."""

    @abstractmethod
    def _delete(self, name: str) -> None:
        """One that is gone already is no error."""

    @abstractmethod
    def _list(self) -> Sequence[Object]: ...

    def _note_use(self, name: str) -> None:
        """Where a time can be set without writing the object again."""

    def read(self, key: str) -> Fetched | None:
        with self._ahead.claiming(key) as found:
            if not found:
                (hint,) = threads.begin(self._hint, [key])  # within the same round trip
                if found := self._entry(key):
                    found = found._replace(hint=b"" if hint.exception() else hint.result())
        if found:
            self._note_use(ENTRY.format(key))
        return found

    def fetch(self, key: str) -> Entry | None:
        return found.entry if (found := self._entry(key)) else None

    def read_ahead(self, keys: Sequence[str]) -> None:
        self._ahead.begin(keys)

    def listing(self, pattern: str) -> Iterator[Listed]:
        def listed(found: Object) -> Listed:
            head = object_format.head_of(self._start(found.name, limits.OBJECT_HEAD_BYTES) or b"")
            shown = (head.module, head.name, head.device) if head else ("(damaged)",) * 3
            size, seconds = (sum(head.sizes), head.compile_seconds) if head else (found.size, 0.0)
            key = _key_of(found.name, "entry")
            return Listed(key, *shown, "stored", None, size, 0, seconds, found.modified)

        entries = [each for each in self._list() if _key_of(each.name, "entry")]
        everything = threads.each(listed, entries)
        return (each for each in everything if matches(pattern, each.module, each.name))

    def some_keys(self, most: int) -> list[str]:
        """From the names alone: a listing reads the start of every entry."""
        return [key for each in self._list() if (key := _key_of(each.name, "entry"))][:most]

    def count(self) -> int | None:
        if not self._check_marker() and not self.may_write():
            raise self._fault(
                "nothing has been shared there, and we may not write; is it mistyped?"
            )
        with suppress(CannotList):
            return sum(bool(_key_of(each.name, "entry")) for each in self._list())
        return None

    def close(self) -> None:
        """What was read ahead stays: a program may work for long between two builds."""

    def may_write(self) -> bool:
        if self._writable is None:
            try:
                self._put(MARKER, _MARKER_TEXT)
            except Denied:
                self._check_marker()  # raises if we may not read either
                self._writable = False
            else:
                if not self._check_marker():
                    raise self._fault("it does not keep what it is sent")
                self._writable = True
        return self._writable

    def init(self) -> None:
        if not self.may_write():
            raise Error(f"this role may only read {self.name}")

    def upload(self, batch: Sequence[Record]) -> None:
        def send(record: Record) -> None:
            self._put(ENTRY.format(record.label.key), object_format.encode(record))

        list(threads.each(send, batch))

    def upload_hints(self, new: hints.Hints) -> None:
        with suppress(Denied):  # without them, readers are only slower
            list(threads.each(lambda key: self._put(HINT.format(key), new[key]), list(new)))

    def remove(self, keys: Sequence[str]) -> None:
        list(threads.each(self._delete, [ENTRY.format(key) for key in keys]))

    def tidy(self) -> None:
        names = {each.name for each in self._list()}
        hinted = filter(None, (_key_of(name, "hint") for name in names))
        orphans = [HINT.format(key) for key in hinted if ENTRY.format(key) not in names]
        list(threads.each(self._delete, orphans))

    def summaries(self, keys: Sequence[str]) -> dict[str, Summary]:
        def summary(key: str) -> Summary | None:
            entry = self.fetch(key)  # all of it, so that a damaged one counts as absent
            is_whole = entry and entry.is_whole(key)
            return (
                Summary(bool(entry.machine_code), entry.provenance) if entry and is_whole else None
            )

        found = zip(keys, threads.each(summary, keys), strict=True)
        return {key: each for key, each in found if each}

    def _entry(self, key: str, check: Check | None = None) -> Fetched | None:
        with self._get(ENTRY.format(key)) as body:
            if body is None:
                return None
            start = self._take(body, limits.OBJECT_HEAD_BYTES, check)
            head = object_format.head_of(start)
            if head and head.key == key and head.object_bytes == body.size <= limits.OBJECT_BYTES:
                data = start + self._take(body, body.size - len(start), check)
                return Fetched(head.entry(data), head.signature)
        self._check_marker()
        return _DAMAGED

    def _hint(self, key: str) -> bytes:
        with self._get(HINT.format(key)) as body:
            return self._take(body, hints.MOST_BYTES) if body else b""

    def _start(self, name: str, size: int) -> bytes | None:
        with self._get(name, first=size) as body:
            return self._take(body, size) if body else None

    def _take(self, body: Body, at_least: int, check: Check | None = None) -> bytes:
        """Or less, if that is all."""
        pieces = []
        while at_least > 0 and (piece := next(body.pieces, b"")):
            if check:
                check(body.size)
            pieces.append(piece)
            at_least -= len(piece)
            self._progress(len(piece))
        return b"".join(pieces)

    def _check_marker(self) -> bool:
        """Whether it is there. Raises if something else comes in its place."""
        with self._get(MARKER) as body:
            if body and self._take(body, len(_MARKER_TEXT) + 1) != _MARKER_TEXT:
                raise self._fault("it answers with something else, such as a web page")
            return body is not None

    def _fault(self, words: str, kind: type[Fault] = Fault) -> Fault:
        return kind(reasons.REMOTE_DOWN, f"{self.name}: {words}")


def _key_of(name: str, kind: str) -> str:
    """Empty for what is not ours, which is never touched."""
    match = _OURS.fullmatch(name)
    return match[1] if match and match[2] == kind else ""
