"""`Tier` is the interface to every kind of shared store. Its faults tell whether to try again."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar

from progcache import limits
from progcache.remote.deadline import Deadline
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.entry import Entry, Provenance
from progcache.values.record import Listed, Record, Totals
from progcache.values.verdict import Fault

T = TypeVar("T")
Hints = dict[str, bytes]  # by key
OnPiece = Callable[[str, int], None]  # takes an entry's key and its whole size


class Denied(Fault):
    """The store denies the request. For an upload this is normal: the machine is a reader."""


class Passing(Fault):
    """The same request may well succeed in a moment."""


class Fetched(NamedTuple):
    """An entry as a tier returns it. Neither its checksum nor its signature has been checked."""

    entry: Entry
    signature: bytes = b""
    hint: bytes = b""
    last_used: float = 0.0  # set only by a tier whose `note_use` needs it
    signer: str | None = None  # set once the signature has been verified


class Summary(NamedTuple):
    has_machine_code: bool
    provenance: Provenance | None


class Tier(ABC):
    """A shared store. Every failure is raised as a Fault whose text holds no password."""

    has_leases = False
    is_parallel = False  # whether several threads may read at once
    is_readonly = False  # by the user's wish: then no read and no probe writes anything

    def __init__(self, location: str) -> None:
        self.name = f"the shared store at {location}"
        self.deadline = Deadline(self.name)  # every entry's pieces must pass through it

    def read(self, key: str, with_hint: bool = False) -> Fetched | None:
        return dict(self.read_many([key], limits.OBJECT_BYTES, None, with_hint)).get(key)

    @abstractmethod
    def read_many(
        self, keys: list[str], room: int, on_piece: OnPiece | None, with_hints: bool = False
    ) -> Iterator[tuple[str, Fetched]]:
        """Yields each stored entry with its key. `on_piece` ends the transfer by raising.

        The tier may leave out the entries that follow the first `room` bytes.
        """

    def note_use(self, key: str, found: Fetched) -> None:  # noqa: B027
        """Records that a build used the entry, if the store can do so without rewriting it."""

    @abstractmethod
    def listing(self, pattern: str) -> Iterable[Listed]: ...

    @abstractmethod
    def close(self) -> None:
        """Closes any connection. The next request opens it again."""

    @abstractmethod
    def count(self) -> int | None:
        """Returns the number of entries, or None if the store cannot list them."""

    @abstractmethod
    def totals(self) -> tuple[Totals, Totals]:
        """Returns the totals by module and the totals by device."""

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

    def _fault(self, words: str, kind: type[Fault] = Fault) -> Fault:
        return kind(reasons.REMOTE_DOWN, f"{self.name}: {words}")

    def _read_only(self) -> Denied:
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
