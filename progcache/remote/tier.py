"""What a tier behind the local store offers. One that can only be read needs just `read`."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from progcache import limits
from progcache.errors import Error
from progcache.remote.hints import Hints
from progcache.store import format_1
from progcache.values import reasons
from progcache.values.entry import Entry, Provenance
from progcache.values.recipe import Recipe
from progcache.values.record import Listed, Record
from progcache.values.verdict import Fault

if TYPE_CHECKING:
    from progcache.remote.signing import Signer

T = TypeVar("T")


class Denied(Fault):
    """We have no right to do that. For an upload this is ordinary: we are a reader."""


class Passing(Fault):
    """The same request may well succeed in a moment."""


class Fetched(NamedTuple):
    """As it comes from a tier, nothing of it has been checked."""

    entry: Entry
    signature: bytes = b""
    hint: bytes = b""
    signer: str | None = None  # set once the signature has been verified


class Summary(NamedTuple):
    has_machine_code: bool
    provenance: Provenance | None


class Tier(ABC):
    """Every failure comes out as a Fault, in words that hold no password."""

    name: str
    has_leases = False
    moved = 0.0  # the monotonic time at which a transfer last made progress
    _unnoted = 0  # bytes that have arrived since

    @abstractmethod
    def read(self, key: str) -> Fetched | None: ...

    @abstractmethod
    def listing(self, pattern: str) -> Iterable[Listed]: ...

    @abstractmethod
    def close(self) -> None:
        """Later use opens it again."""

    def fetch(self, key: str) -> Entry | None:
        return found.entry if (found := self.read(key)) else None

    def read_ahead(self, keys: Sequence[str]) -> None:  # noqa: B027
        """Gets as many as the limits allow, together, for `read` to come for."""

    def count(self) -> int | None:
        """None if it cannot tell."""
        return sum(1 for _ in self.listing("*"))

    def some_keys(self, most: int) -> list[str]:
        return [each.key for each in islice(self.listing("*"), most)]

    def may_write(self) -> bool:
        """Whether we have the right to. Not having it is ordinary."""
        return False

    def hindrance(self) -> str | None:
        """Why, with that right, we cannot write just now."""
        return None

    def doubt(self) -> str | None:
        """Why this may not be the store that the user means."""
        return None

    def init(self) -> None:
        raise self._read_only()

    def upload(self, batch: Sequence[Record]) -> set[str]:
        """Returns the keys that were written. The others were there, and may not be replaced.

        Replacing is how a damaged entry gets mended. An upload ends the entry's lease.
        """
        raise self._read_only()

    def upload_hints(self, new: Hints) -> None:
        raise self._read_only()

    def remove(self, keys: Sequence[str]) -> None:
        raise self._read_only()

    def tidy(self) -> None:
        """Removes what belongs to no entry."""
        raise self._read_only()

    def summaries(self, keys: Sequence[str]) -> dict[str, Summary]:
        """Of the keys that are there."""
        raise self._read_only()

    # Leases, by which machines that miss one key compile it once. Without them, each compiles.

    def is_leased(self, key: str) -> bool:
        return False

    def claim(self, key: str, holder: str) -> bool:
        return True

    def renew(self, keys: Sequence[str], holder: str, seconds: float) -> set[str]:
        """Returns those still held."""
        return set()

    def _progress(self, size: int) -> None:
        """A trickle counts as silence."""
        self._unnoted += size
        if self._unnoted >= limits.REMOTE_BYTES_A_SECOND // 4:
            self.moved, self._unnoted = time.monotonic(), 0

    def _read_only(self) -> Error:
        return Denied(reasons.REMOTE_DOWN, f"this role may only read {self.name}")


def persistently(request: Callable[[], T]) -> T:
    """For uploads and commands. A build does not wait for a second try."""
    for pause in limits.REMOTE_RETRY_SECONDS:
        with suppress(Passing):
            return request()
        time.sleep(pause)
    try:
        return request()
    except Passing as fault:  # so that no caller goes through the same tries again
        raise Fault(fault.reason, fault.detail) from None


def portable(record: Record, signer: Signer | None = None) -> Record:
    """As it may leave the machine: without what holds only here, and signed if we vouch for it."""
    signer = signer if signer and signer.vouches_for(record) else None
    if recipe := Recipe.decode(record.recipe and format_1.masked_recipe(record.recipe)):
        recipe = recipe._replace(loader_variables={}, destination="", header_texts=())
    record = record._replace(recipe=recipe and recipe.encode(), origin=None, signer=None)
    return signer.signed(record) if signer else record
