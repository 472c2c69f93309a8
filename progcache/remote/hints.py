"""Hints tell which keys were used after which, so that entries can be fetched before a build asks.

This file makes the hints, and fetches on them. A wrong hint costs only time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

from progcache import limits
from progcache.remote.tier import Fetched, Hints
from progcache.store.catalog import Catalog
from progcache.system.threads import Pool, Task
from progcache.unpatched import Lock, time
from progcache.values import reasons
from progcache.values.verdict import Fault

_KEY_LENGTH = 32
MOST_BYTES = limits.USED_TOGETHER * _KEY_LENGTH
# Marks a hint object as progcache's. `decode` skips it, because it is shorter than a key.
ENDING = b"progcache hint 1\n"


def decode(hint: bytes) -> list[str]:
    starts = range(0, min(len(hint), MOST_BYTES) - _KEY_LENGTH + 1, _KEY_LENGTH)
    return [hint[start : start + _KEY_LENGTH].hex() for start in starts]


def of(catalog: Catalog, keys: Iterable[str], may_tell: Callable[[str], bool]) -> Hints:
    def is_told(key: str) -> bool:
        return may_tell(key) and bool(re.fullmatch("[0-9a-f]{64}", key))  # skips damaged keys

    found = {
        key: bytes.fromhex("".join(filter(is_told, catalog.used_after(key))))
        for key in filter(is_told, keys)
    }
    return {key: hint for key, hint in found.items() if hint}


def with_upload(catalog: Catalog, keys: Iterable[str], destination: str) -> Hints:
    """Returns the hints to send with an upload: those of `keys`, and of a few keys before each.

    The program may still be running, and rewriting all earlier hints at each upload would take
    quadratic time. So only the program's first key and the keys 1, 2, 4… places back get a new
    hint. The first key's hint then names all later keys, and the others name at least half.
    """

    @cache
    def is_no_other_projects(key: str) -> bool:
        recipe = catalog.recipe(key)
        return not recipe or recipe.destination in ("", destination)

    outdated = set(keys)
    for key in list(outdated):
        before = list(filter(is_no_other_projects, catalog.used_after(key, backwards=True)))
        outdated.update(before[-1:], (before[2**n - 1] for n in range(len(before).bit_length())))
    return of(catalog, outdated, is_no_other_projects)


# A transfer calls this for each piece, with the entry's whole size. Raising ends the transfer.
Check = Callable[[int], None]


class _GivenUp(Fault):
    def __init__(self) -> None:
        super().__init__(reasons.REMOTE_DOWN)


class Ahead:
    def __init__(self, fetch: Callable[[str, Check], Fetched | None]) -> None:
        self._fetch = fetch
        self._threads = Pool(limits.REMOTE_REQUESTS)
        self._transfers: dict[str, Task[Fetched | None]] = {}
        self._sizes: dict[str, int] = {}
        self._counting = Lock()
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
            arrived = transfer and not transfer.cancel() and transfer.has_succeeded()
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
