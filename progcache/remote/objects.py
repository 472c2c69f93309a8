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
from progcache.remote.hints import Ahead, Check
from progcache.remote.tier import Denied, Fetched, Hints, Passing, Summary, Tier, persistently
from progcache.system.files import draft_name
from progcache.system.threads import Pool
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.entry import Entry
from progcache.values.record import Listed, Record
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
    def __init__(self, name: str) -> None:
        self.name = name
        self._is_marked = self._has_written = False
        self._ahead = Ahead(self._entry)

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

    def _note_use(self, name: str) -> None:
        """Records that the object was used, if the store can do so without rewriting it."""

    def read(self, key: str) -> Fetched | None:
        with self._ahead.claiming(key) as found:
            if not found:
                hint = Pool(1).submit(partial(self._hint, key))  # in parallel with the entry
                if found := self._entry(key):
                    found = found._replace(hint=hint.result() if hint.has_succeeded() else b"")
        if found and not self.is_readonly:
            self._note_use(ENTRY.format(key))
        return found

    def fetch(self, key: str) -> Entry | None:
        return found.entry if (found := self._entry(key)) else None

    def read_ahead(self, keys: Sequence[str]) -> None:
        self._ahead.begin(keys)

    def listing(self, pattern: str) -> Iterator[Listed]:
        def listed(found: Object) -> Listed | None:
            start = self._start(found.name, limits.OBJECT_HEAD_BYTES) or b""
            if not start.startswith(FIRST_LINE):  # a foreign file with a name like an entry's
                return None
            head = head_of(start)
            shown = (head.module, head.name, head.device) if head else ("(damaged)",) * 3
            size, seconds = (sum(head.sizes), head.compile_seconds) if head else (found.size, 0.0)
            key = _key_of(found.name, "entry")
            return Listed(key, *shown, "stored", None, size, 0, seconds, found.modified)

        entries = [each for each in persistently(self._list) if _key_of(each.name, "entry")]
        everything = filter(None, _each(listed, entries))
        return (each for each in everything if matches(pattern, each.module, each.name))

    def some_keys(self, most: int) -> list[str]:
        """Takes the keys from the objects' names, because `listing` reads from every entry."""
        return [key for each in self._list() if (key := _key_of(each.name, "entry"))][:most]

    def count(self) -> int | None:
        if not self._check_marker() and not self.is_readonly and not self.may_write():
            raise self._fault(
                "nothing has been shared there, and you may not write to it; is it mistyped?"
            )
        with suppress(CannotList):
            return sum(bool(_key_of(each.name, "entry")) for each in self._list())
        return None

    def close(self) -> None:
        """Keeps the entries that were fetched ahead: the next build may come much later."""

    def may_write(self) -> bool:
        """Finds out by writing, so only commands call this. An upload simply tries."""
        if self.is_readonly:
            return False
        with suppress(Denied):
            persistently(self._put_marker)
            if not self._has_written:
                persistently(self._write_something)
        return self._has_written

    def init(self) -> None:
        if not self.may_write():
            raise self._read_only()

    def upload(self, batch: Sequence[Record]) -> set[str]:
        try:
            persistently(self._put_marker)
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
            is_ours = start is not None and start.endswith(hints.ENDING)
            if start is not None and _DRAFT.fullmatch(name):  # a draft may be cut short
                firsts = (FIRST_LINE, _MARKER_TEXT)
                is_ours |= not start or start.startswith(firsts)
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
            persistently(self._put_marker)  # reads need it to tell "denied" from "missing"
        found = zip(keys, _each(summary, keys), strict=True)
        return {key: each for key, each in found if each}

    def _send(self, record: Record) -> bool:
        """Returns False if the server keeps another object of that name in place of this one."""
        key, data = record.label.key, encode_object(record)
        try:
            self._put(ENTRY.format(key), data)
        except (Denied, Refused):
            if self._start(ENTRY.format(key), 1) is not None:
                return False
            raise
        self._has_written = True
        with self._get(ENTRY.format(key), limits.OBJECT_HEAD_BYTES) as body:
            start = self._take(body, limits.OBJECT_HEAD_BYTES) if body else b""
            if body and start and body.size == len(data) and data.startswith(start):
                return True
        if self._whole(key):  # another machine has uploaded the same key
            return False
        raise self._fault("it does not keep what it is sent", Passing)

    def _whole(self, key: str) -> Entry | None:
        return entry if (entry := self.fetch(key)) and entry.is_whole(key) else None

    def _put_marker(self) -> None:
        """Writes the marker if it is missing. If reading is denied too, raises a plain Fault."""
        hidden = None
        try:
            if self._is_marked or self._check_marker():
                self._is_marked = True
                return
        except Denied as fault:  # some servers deny access to an object that is missing
            hidden = Fault(fault.reason, fault.detail)
        try:
            self._put(MARKER, _MARKER_TEXT)
        except (Denied, Refused):
            if hidden:
                raise hidden from None
            if not self._check_marker():  # if it exists, another machine wrote it first
                raise
            return
        self._is_marked = self._has_written = True
        if not self._check_marker():
            self._is_marked = False
            raise self._fault("it does not keep what it is sent")

    def _write_something(self) -> None:
        try:
            self._put(MARKER, _MARKER_TEXT)
        except (Denied, Refused):  # perhaps only because the server forbids overwriting
            self._put(draft := draft_name(), _MARKER_TEXT)
            with suppress(Denied):
                self._delete(draft)
        self._has_written = True

    def _entry(self, key: str, check: Check | None = None) -> Fetched | None:
        with self._get(ENTRY.format(key)) as body:
            if body is None:
                return None
            start = self._take(body, limits.OBJECT_HEAD_BYTES, check)
            head = head_of(start)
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
        """Reads `at_least` bytes, or to the end."""
        pieces = []
        while at_least > 0 and (piece := next(body.pieces, b"")):
            if check:
                check(body.size)
            pieces.append(piece)
            at_least -= len(piece)
            self._progress(len(piece))
        return b"".join(pieces)

    def _check_marker(self) -> bool:
        """Returns whether the marker exists. Raises if the server sends other content for it."""
        with self._get(MARKER, 2 * len(_MARKER_TEXT)) as body:
            if body and self._take(body, len(_MARKER_TEXT) + 1) != _MARKER_TEXT:
                raise self._fault("it answers with something else, such as a web page")
            return body is not None

    def _fault(self, words: str, kind: type[Fault] = Fault) -> Fault:
        return kind(reasons.REMOTE_DOWN, f"{self.name}: {words}")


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
