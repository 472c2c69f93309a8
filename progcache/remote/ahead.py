"""Fetching the entries that a hint names, and holding them until a build asks for them."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from progcache import limits
from progcache.remote.tier import Fetched
from progcache.system.threads import Pool
from progcache.values import reasons
from progcache.values.verdict import Fault

# A transfer calls this for each piece, with the entry's whole size. Raising ends the transfer.
Check = Callable[[int], None]


class _GivenUp(Fault):
    def __init__(self) -> None:
        super().__init__(reasons.REMOTE_DOWN)


class Ahead:
    def __init__(self, fetch: Callable[[str, Check], Fetched | None]) -> None:
        self._fetch = fetch
        self._threads = Pool(limits.REMOTE_REQUESTS)
        self._transfers: dict[str, Future[Fetched | None]] = {}
        self._sizes: dict[str, int] = {}
        self._counting = threading.Lock()
        self._full = False  # AHEAD_BYTES is reached; the next hint resets this
        self._slow = False  # never reset: on a slow link, saving round trips gains little
        self._awaited: tuple[str, float] | None = None  # the key a build waits for, and since when

    def begin(self, keys: Sequence[str]) -> None:
        self._full = False
        self._transfers = {
            key: transfer
            for key, transfer in self._transfers.items()
            if not (transfer.done() and isinstance(transfer.exception(), _GivenUp))
        }
        room = 0 if self._slow else limits.USED_TOGETHER - len(self._transfers)
        new = [key for key in dict.fromkeys(keys) if key not in self._transfers][:room]
        transfers = self._threads.submit_all(partial(self._transfer, key) for key in new)
        self._transfers.update(zip(new, transfers, strict=True))

    @contextmanager
    def claiming(self, key: str) -> Iterator[Fetched | None]:
        """Yields the entry if it was fetched ahead. If not, the caller fetches it in the block.

        If the block lasts longer than AHEAD_SECONDS, the transfers of other keys are given up.
        """
        self._awaited = (key, time.monotonic())
        try:
            transfer = self._transfers.pop(key, None)
            arrived = transfer and not transfer.cancel() and not transfer.exception()
            yield transfer.result() if transfer and arrived else None
        finally:
            self._awaited = None
            with self._counting:
                self._sizes.pop(key, None)

    def _transfer(self, key: str) -> Fetched | None:
        def check(size: int) -> None:
            awaited, since = self._awaited or (None, time.monotonic())
            self._slow |= time.monotonic() - since > limits.AHEAD_SECONDS
            with self._counting:
                if key not in self._sizes:
                    if sum(self._sizes.values()) + size > limits.AHEAD_BYTES:
                        self._full = True
                        raise _GivenUp
                    self._sizes[key] = size
            if self._slow and key != awaited:
                raise _GivenUp

        if self._full or self._slow:
            raise _GivenUp
        return self._fetch(key, check)
