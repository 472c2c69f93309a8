"""What a store or a bundle holds for one key, and listings, totals and batches of such records."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from progcache import limits
from progcache.values import reasons
from progcache.values.entry import Entry, Provenance, clashes, key_beside
from progcache.values.request import Site
from progcache.values.verdict import Reason

T = TypeVar("T")
Origin = Literal["built", "imported", "fetched"]
LARGEST_NUMBER = 10**15  # no true count, size or time is as large


class Label(NamedTuple):
    key: str
    module: str
    name: str
    device: str
    device_kind: str
    driver: str
    ingredients: str


class Record(NamedTuple):
    label: Label
    entry: Entry | None  # None if the binary is pending, or could not be made
    recipe: bytes | None
    failure: Reason | None = None
    refusals: int = 0
    last_used: float | None = None  # None means now
    compile_seconds: float = 0.0  # used only while there is no entry
    signature: bytes = b""  # set only while the record is being transferred
    origin: Origin | None = None  # how the entry came to this machine, if that is known
    signer: str | None = None  # the public key whose signature was verified when the entry came
    created: float = 0.0  # when it was first stored, here or elsewhere; 0 means now

    @property
    def size(self) -> int:
        return (self.entry.size if self.entry else 0) + len(self.recipe or b"")

    @property
    def is_whole(self) -> bool:
        return self.entry is not None and self.entry.is_whole(self.label.key)

    def placed(self, there: Provenance | None) -> Record:
        """This record, under another key if it clashes with the entry that is `there` already."""
        made = self.entry.provenance if self.entry else None
        if not (self.entry and made and clashes(made, there) and self.is_whole):
            return self
        key = key_beside(self.label.key, made.driver_build, made.c_library)
        label = self.label._replace(key=key)
        return self._replace(label=label, entry=self.entry.sealed(key), signature=b"")

    def entry_row(self, now: float) -> dict[str, object]:
        return self.label._asdict() | {
            "state": "stored" if self.entry else "failed" if self.failure else "pending",
            "reason": self.failure and self.failure.name,
            "refusals": self.refusals,
            "size": self.size,
            "compile_seconds": self.entry.compile_seconds if self.entry else self.compile_seconds,
            "created": self.created or now,
            "last_used": self.last_used or now,
            "hits": 0,
        }

    def binary_row(self) -> dict[str, object]:
        columns = ("checksum", "kernels", "log", "facts", "vendor_binary", "machine_code")
        return {"key": self.label.key} | dict(zip(columns, self.entry or (), strict=False))


class Listed(NamedTuple):
    key: str
    module: str
    name: str
    device: str
    state: str  # stored, pending, failed or superseded
    reason: str | None
    size_bytes: int
    hits: int
    compile_seconds: float
    last_used: float

    @classmethod
    def of_row(cls, row: Sequence[object]) -> Listed:
        """Takes the values of LISTED_COLUMNS, which may be damaged."""
        key, module, name, device, state = map(str, row[:5])
        module, device, state = map(sys.intern, (module, device, state))  # a listing repeats these
        size, hits, seconds, used = map(as_number, row[6:])
        reason = str(row[5]) if row[5] else None
        # A header changed before the binary was stored. That is an edit, and nothing has failed.
        if (state, reason) == ("failed", reasons.INPUT_CHANGED.name):
            state = "superseded"
        return cls(key, module, name, device, state, reason, int(size), int(hits), seconds, used)

    @property
    def label(self) -> str:
        return f"{self.module}/{self.name}"


LISTED_COLUMNS = (*Listed._fields[:6], "size", *Listed._fields[7:])  # of the table `entries`


def as_number(value: object) -> float:
    """Returns 0 for a damaged number. No checksum covers an entry's counts, sizes and times."""
    return value if isinstance(value, int | float) and 0 <= value < LARGEST_NUMBER else 0


def ingredients_in(text: object) -> dict[str, str]:
    """Reads the column `ingredients`. A damaged one gives none."""
    try:
        return {str(name): str(value) for name, value in json.loads(str(text)).items()}
    except (ValueError, AttributeError):
        return {}


class PastBuild(NamedTuple):
    """A miss or a bypass, as the store's history has it."""

    time: float
    hits: float  # how many hits the entry under this key has had
    run: str
    key: str
    module: str
    name: str
    status: str
    reason: str
    detail: str
    nearest: str  # the key that it was compared with
    changed: list[str]  # the names of the ingredients in which that key differs
    site: Site


class Purged(NamedTuple):
    entries: int
    size_bytes: int
    hosts: list[str]
    dry_run: bool


Totals = dict[str, dict[str, int]]


def size_of(record: Record) -> int:
    return record.size


def in_batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Each batch fits in memory, and is quick to write, since builds wait for the write lock."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size > limits.BATCH_BYTES or len(batch) == limits.BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
