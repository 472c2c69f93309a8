"""What folders, HTTP and S3 share: a store of named objects.

Such a store has no locks, and so no leases.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from itertools import compress
from typing import NamedTuple, TypeVar

from progcache import limits
from progcache.remote import hints
from progcache.remote.entry_object import FIRST_LINE, encode_object, head_of
from progcache.remote.tier import (
    Denied,
    Fetched,
    Hints,
    OnPiece,
    Passing,
    Summary,
    Tier,
    persistently,
)
from progcache.system.files import draft_name
from progcache.system.threads import Pool
from progcache.unpatched import time
from progcache.values.entry import Entry
from progcache.values.record import Listed, Record, Totals
from progcache.values.request import matches
from progcache.values.verdict import Fault

A = TypeVar("A")
T = TypeVar("T")

ENTRY, HINT = "1-{}.entry", "1-{}.hint"
# The marker has a fixed text. Reading it shows that a server sends objects, and not a web page.
MARKER, _MARKER_TEXT = "progcache-1", b"This is a shared store of progcache, in format 1.\n"
_OURS = re.compile(r"1-([0-9a-f]{64})\.(entry|hint)")
_DRAFT = re.compile(r"progcache-[0-9a-f]{16}\.draft")
_DAMAGED = Fetched(Entry("", b"", b"", b"", b"", b"", 0.0))  # an empty checksum never matches


class Body(NamedTuple):
    size: int  # of the whole object, even if only its start is sent
    pieces: Iterator[bytes]


class Object(NamedTuple):
    name: str
    size: int
    modified: float


class Refused(Fault):
    """The server rejects this object, perhaps because it already has one of that name."""


class CannotList(Fault):
    """The server does not list its objects. Only some commands need that; builds do not."""


class Objects(Tier):
    is_parallel = True
    _is_marked = False  # the marker is known to exist
    _has_written = False  # a write has worked, which proves the right to write

    # Each kind of store implements these methods. Several threads call them at once.

    @abstractmethod
    def _get(self, name: str, first: int | None = None) -> AbstractContextManager[Body | None]:
        """Yields None if there is no such object. With `first`, only that many bytes are needed."""

    @abstractmethod
    def _put(self, name: str, data: bytes) -> None:
        """Writes the object atomically. Raises Denied or Refused if that is not allowed."""

    @abstractmethod
    def _delete(self, name: str) -> None:
        """Deleting a missing object is not an error."""

    @abstractmethod
    def _list(self) -> Sequence[Object]: ...

    def read_many(
        self, keys: list[str], room: int, on_piece: OnPiece | None, with_hints: bool = False
    ) -> Iterator[tuple[str, Fetched]]:
        for key in keys:
            hint = Pool(1).submit(partial(self._hint, key)) if with_hints else None  # in parallel
            if found := self._entry(key, on_piece):
                if hint and hint.has_succeeded():
                    found = found._replace(hint=hint.result())
                yield key, found

    def listing(self, pattern: str) -> Iterator[Listed]:
        def listed(found: Object) -> Listed | None:
            start = self._start(found.name, limits.OBJECT_HEAD_BYTES) or b""
            if not start.startswith(FIRST_LINE):  # a foreign file with a name like an entry's
                return None
            key = _key_of(found.name, "entry")
            shown, size, seconds = ("(damaged)", "(damaged)", "(damaged)"), found.size, 0.0
            if head := head_of(start):
                shown = (head.module, head.name, head.device)
                size, seconds = sum(head.sizes), head.compile_seconds
            return Listed(key, *shown, "stored", None, size, 0, seconds, found.modified)

        entries = [each for each in persistently(self._list) if _key_of(each.name, "entry")]
        everything = filter(None, _each(listed, entries))
        return (each for each in everything if matches(pattern, each.module, each.name))

    def totals(self) -> tuple[Totals, Totals]:
        modules: Totals = {}
        devices: Totals = {}
        for each in self.listing("*"):
            for groups, name in ((modules, each.module), (devices, each.device)):
                totals = groups.setdefault(name, {"entries": 0, "size_bytes": 0, "hits": 0})
                totals["entries"] += 1
                totals["size_bytes"] += each.size_bytes
        return dict(sorted(modules.items())), dict(sorted(devices.items()))

    def some_keys(self, most: int) -> list[str]:
        """Takes the keys from the objects' names, because `listing` reads from every entry."""
        return [key for each in self._list() if (key := _key_of(each.name, "entry"))][:most]

    def count(self) -> int | None:
        if not self.has_marker() and not self.is_readonly and not self.may_write():
            raise self._fault(
                "nothing has been shared there, and you may not write to it; is it mistyped?"
            )
        with suppress(CannotList):
            return sum(bool(_key_of(each.name, "entry")) for each in self._list())
        return None

    def has_marker(self) -> bool:
        """Raises if the server sends other content for the marker."""
        text = self._start(MARKER, 2 * len(_MARKER_TEXT))
        if text not in (None, _MARKER_TEXT):
            raise self._fault("it answers with something else, such as a web page")
        return text is not None

    def may_write(self) -> bool:
        """Finds out by writing, so only commands call this. An upload simply tries."""
        if self.is_readonly:
            return False
        with suppress(Denied):
            persistently(self._ensure_marker)
            if not self._has_written:
                persistently(self._try_writing)
        return self._has_written

    def init(self) -> None:
        if not self.may_write():
            raise self._read_only()

    def upload(self, batch: Sequence[Record]) -> set[str]:
        try:
            persistently(self._ensure_marker)
            # The smallest goes first and alone, so that a reader sends only one entry in vain.
            by_size = sorted(batch, key=lambda record: record.size)
            sent = [*_each(self._send, by_size[:1]), *_each(self._send, by_size[1:])]
            return {record.label.key for record in compress(by_size, sent)}
        except Denied as fault:
            if self._has_written:  # an earlier write worked, so this denial is a real fault
                raise Fault(fault.reason, fault.detail) from None
            raise self._read_only() from None

    def upload_hints(self, new: Hints) -> None:
        def send(key: str) -> None:
            with suppress(Denied, Refused):  # without hints, readers are only slower
                self._put(HINT.format(key), new[key] + hints.ENDING)

        list(_each(send, list(new)))

    def remove(self, keys: Sequence[str]) -> None:
        list(_each(self._delete, [kind.format(key) for key in keys for kind in (HINT, ENTRY)]))

    def tidy(self) -> None:
        def delete_if_ours(name: str) -> None:
            start = self._start(name, 2 * hints.MOST_BYTES)
            if start is None:
                return
            is_ours = start.endswith(hints.ENDING)
            if _DRAFT.fullmatch(name):  # a draft may be cut short
                is_ours |= not start or start.startswith((FIRST_LINE, _MARKER_TEXT))
            if is_ours:
                self._delete(name)

        modified = {each.name: each.modified for each in persistently(self._list)}
        left = [
            name
            for name in modified
            if ((key := _key_of(name, "hint")) and ENTRY.format(key) not in modified)
            or (_DRAFT.fullmatch(name) and modified[name] < time.time() - limits.DRAFT_SECONDS)
        ]
        list(_each(delete_if_ours, left))

    def summaries(self, keys: Sequence[str]) -> dict[str, Summary]:
        def summary(key: str) -> Summary | None:
            entry = self._whole(key)
            return Summary(bool(entry.machine_code), entry.provenance) if entry else None

        with suppress(Denied):
            persistently(self._ensure_marker)  # reads need it to tell "denied" from "missing"
        found = zip(keys, _each(summary, keys), strict=True)
        return {key: each for key, each in found if each}

    def _send(self, record: Record) -> bool:
        """Returns False if the server keeps another object of that name in place of this one."""
        key, data = record.label.key, encode_object(record)
        try:
            self._write(ENTRY.format(key), data)
        except (Denied, Refused):
            if self._start(ENTRY.format(key), 1) is not None:
                return False
            raise
        with self._get(ENTRY.format(key), limits.OBJECT_HEAD_BYTES) as body:
            start = self.deadline.take(body.pieces, limits.OBJECT_HEAD_BYTES) if body else b""
            if body and start and body.size == len(data) and data.startswith(start):
                return True
        if self._whole(key):  # another machine has uploaded the same key
            return False
        raise self._fault("it does not keep what it is sent", Passing)

    def _whole(self, key: str) -> Entry | None:
        found = self.read(key)
        return found.entry if found and found.entry.is_whole(key) else None

    def _ensure_marker(self) -> None:
        """Writes the marker if it is missing. If reading is denied too, raises a plain Fault."""
        with suppress(Denied):  # some servers deny access to an object that is missing
            self._is_marked = self._is_marked or self.has_marker()
        if self._is_marked:
            return
        failure = self._fault("it does not keep what it is sent")
        try:
            self._write(MARKER, _MARKER_TEXT)
        except (Denied, Refused) as refusal:  # harmless if another machine wrote it first
            failure = refusal
        try:
            self._is_marked = self.has_marker()
        except Denied as fault:
            raise Fault(fault.reason, fault.detail) from None
        if not self._is_marked:
            raise failure

    def _try_writing(self) -> None:
        try:
            self._write(MARKER, _MARKER_TEXT)
        except (Denied, Refused):  # perhaps only because the server forbids overwriting
            self._write(draft := draft_name(), _MARKER_TEXT)
            with suppress(Denied):
                self._delete(draft)

    def _write(self, name: str, data: bytes) -> None:
        self._put(name, data)
        self._has_written = True

    def _entry(self, key: str, on_piece: OnPiece | None) -> Fetched | None:
        with self._get(ENTRY.format(key)) as body:
            if body is None:
                return None
            pieces = _reported(body, key, on_piece) if on_piece else body.pieces
            start = self.deadline.take(pieces, limits.OBJECT_HEAD_BYTES)
            head = head_of(start)
            if head and head.key == key and head.object_bytes == body.size <= limits.OBJECT_BYTES:
                data = start + self.deadline.take(pieces, body.size - len(start))
                return Fetched(head.entry(data), head.signature)
        self.has_marker()  # raises if the server answers every request with a web page
        return _DAMAGED

    def _hint(self, key: str) -> bytes:
        with self._get(HINT.format(key)) as body:
            return self.deadline.take(body.pieces, hints.MOST_BYTES) if body else b""

    def _start(self, name: str, size: int) -> bytes | None:
        with self._get(name, first=size) as body:
            return self.deadline.take(body.pieces, size) if body else None


def _reported(body: Body, key: str, on_piece: OnPiece) -> Iterator[bytes]:
    for piece in body.pieces:
        on_piece(key, body.size)
        yield piece


def _key_of(name: str, kind: str) -> str:
    """Returns the key in a name of this kind, or "". Foreign objects are never touched."""
    match = _OURS.fullmatch(name)
    return match[1] if match and match[2] == kind else ""


def _each(request: Callable[[A], T], items: Sequence[A]) -> Iterator[T]:
    """Runs the requests in parallel with retries, and yields results in order until one fails."""
    with closing(Pool(limits.REMOTE_REQUESTS)) as pool:
        for start in range(0, len(items), limits.BATCH_ROWS):
            batch = items[start : start + limits.BATCH_ROWS]
            tasks = (partial(persistently, partial(request, item)) for item in batch)
            yield from (future.result() for future in pool.submit_all(tasks))
