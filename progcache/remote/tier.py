"""`Tier`, the interface to every kind of shared store; retries; and preparing records to share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from progcache import limits
from progcache.errors import Error
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.entry import Entry, Provenance
from progcache.values.record import Listed, Record
from progcache.values.verdict import Fault

T = TypeVar("T")
Hints = dict[str, bytes]  # by key


class Denied(Fault):
    """The store denies the request. For an upload this is normal: the machine is a reader."""


class Passing(Fault):
    """The same request may well succeed in a moment."""


class Fetched(NamedTuple):
    """An entry as a tier returns it. Neither its checksum nor its signature has been checked."""

    entry: Entry
    signature: bytes = b""
    hint: bytes = b""
    signer: str | None = None  # set once the signature has been verified


class Summary(NamedTuple):
    has_machine_code: bool
    provenance: Provenance | None


class Tier(ABC):
    """A shared store. Every failure is raised as a Fault whose text holds no password."""

    name: str
    has_leases = False
    is_readonly = False  # by the user's wish: then no read and no probe writes anything
    moved = 0.0  # the monotonic time at which a transfer last made progress
    _unnoted = 0  # bytes that have arrived since `moved` was set

    @abstractmethod
    def read(self, key: str) -> Fetched | None: ...

    @abstractmethod
    def listing(self, pattern: str) -> Iterable[Listed]: ...

    @abstractmethod
    def close(self) -> None:
        """Closes any connection. The next request opens it again."""

    def fetch(self, key: str) -> Entry | None:
        return found.entry if (found := self.read(key)) else None

    def read_ahead(self, keys: Sequence[str]) -> None:  # noqa: B027
        """Fetches as many of the entries as the limits allow, and holds them for `read`."""

    def count(self) -> int | None:
        """Returns the number of entries, or None if the store cannot list them."""
        return sum(1 for _ in self.listing("*"))

    def some_keys(self, most: int) -> list[str]:
        return [each.key for each in islice(self.listing("*"), most)]

    @abstractmethod
    def may_write(self) -> bool:
        """Whether this machine has the right to write. Lacking it is not a fault."""

    def hindrance(self) -> str | None:
        """Returns why writing is impossible at present despite that right, or None."""
        return None

    def doubt(self) -> str | None:
        """Returns a reason to think that the user meant another store, or None."""
        return None

    @abstractmethod
    def init(self) -> None: ...

    @abstractmethod
    def upload(self, batch: Sequence[Record]) -> set[str]:
        """Returns the keys that were written. The store already had the others, and kept its own.

        An upload replaces an entry where it can, which mends a damaged one. It also ends the lease.
        """

    @abstractmethod
    def upload_hints(self, new: Hints) -> None: ...

    @abstractmethod
    def remove(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def tidy(self) -> None:
        """Removes leftovers, such as expired leases, old drafts and hints without an entry."""

    @abstractmethod
    def summaries(self, keys: Sequence[str]) -> dict[str, Summary]:
        """Returns a summary for each of the keys that the store has."""

    # With leases, only one of the machines that miss a key compiles it. Without them, all do.

    def is_leased(self, key: str) -> bool:
        return False

    def claim(self, key: str, holder: str) -> bool:
        return True

    def renew(self, keys: Sequence[str], holder: str, seconds: float) -> set[str]:
        """Sets the leases to end in `seconds`, and returns the keys that `holder` still holds."""
        return set()

    def _progress(self, size: int) -> None:
        """Advances `moved` only once enough bytes have come, so a trickle counts as silence."""
        self._unnoted += size
        if self._unnoted >= limits.REMOTE_BYTES_A_SECOND // 4:
            self.moved, self._unnoted = time.monotonic(), 0

    def _read_only(self) -> Error:
        return Denied(reasons.REMOTE_DOWN, f"you may only read {self.name}, not write to it")


def persistently(request: Callable[[], T]) -> T:
    """Retries a request after a Passing fault. Uploads and commands use this; builds do not."""
    for pause in limits.REMOTE_RETRY_SECONDS:
        with suppress(Passing):
            return request()
        time.sleep(pause)
    try:
        return request()
    except Passing as fault:  # raised as a plain Fault, so that no caller retries it again
        raise Fault(fault.reason, fault.detail) from None
