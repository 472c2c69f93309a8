"""The buffer for entries that are fetched on a hint, before a build asks for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from progcache import limits
from progcache.remote.tier import Fetched, Tier
from progcache.system.threads import Pool, Work
from progcache.unpatched import Lock, time
from progcache.values import reasons
from progcache.values.verdict import Fault


class _GivenUp(Fault):
    """A limit has ended the transfer."""


class Ahead:
    """Holds at most USED_TOGETHER entries and AHEAD_BYTES. One thread calls its public methods."""

    def __init__(self, tier: Tier) -> None:
        self._tier = tier
        self._threads = Pool(limits.REMOTE_REQUESTS)
        self._transfers: dict[str, Work[None]] = {}  # those that run on the threads
        self._arrived: dict[str, Fetched] = {}
        self._sizes: dict[str, int] = {}  # of the entries that have arrived or are arriving
        self._counting = Lock()
        self._is_full = False  # the next hint resets this
        self._is_slow = False  # never reset: on a slow link, saving round trips gains little
        self._awaited: tuple[str, float] | None = None  # the key waited for, and since when

    def begin(self, keys: Sequence[str]) -> None:
        self._is_full = False
        for key, transfer in list(self._transfers.items()):
            if transfer.done() and isinstance(transfer.exception(), _GivenUp):
                del self._transfers[key]
        known = {*self._transfers, *self._arrived}
        new = [key for key in dict.fromkeys(keys) if key not in known]
        new = new[: limits.USED_TOGETHER - len(known)]
        if self._is_slow or not new:
            return
        if self._tier.is_parallel:
            transfers = self._threads.submit_all(partial(self._transfer, [key]) for key in new)
            self._transfers.update(zip(new, transfers, strict=True))
        else:
            with self._awaiting(""):  # every later request waits until this one has ended
                self._threads.run_here(partial(self._transfer, new))

    def read(self, key: str) -> Fetched | None:
        """Takes the entry from the buffer, or else fetches it with its hint."""
        with self._awaiting(key):
            transfer = self._transfers.pop(key, None)
            if transfer and not transfer.cancel():
                transfer.ended.wait()
            with self._counting:
                self._sizes.pop(key, None)
            return self._arrived.pop(key, None) or self._tier.read(key, with_hint=True)

    @contextmanager
    def _awaiting(self, key: str) -> Iterator[None]:
        """If the block lasts longer than AHEAD_SECONDS, transfers of other keys are given up."""
        self._awaited = (key, time.monotonic())
        try:
            yield
        finally:
            self._awaited = None

    def _transfer(self, keys: list[str]) -> None:
        if self._is_full or self._is_slow:
            raise _GivenUp(reasons.REMOTE_DOWN)
        with self._counting:
            room = limits.AHEAD_BYTES - sum(self._sizes.values())
        for key, found in self._tier.read_many(keys, room, self._check_limits):
            self._arrived[key] = found

    def _check_limits(self, key: str, size: int) -> None:
        awaited, since = self._awaited or ("", time.monotonic())
        self._is_slow |= time.monotonic() - since > limits.AHEAD_SECONDS
        if self._is_slow and key != awaited:
            raise _GivenUp(reasons.REMOTE_DOWN)
        with self._counting:
            if key not in self._sizes and sum(self._sizes.values()) + size > limits.AHEAD_BYTES:
                self._is_full = True
                raise _GivenUp(reasons.REMOTE_DOWN)
            self._sizes[key] = size
