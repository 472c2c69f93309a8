"""Hints tell which keys were used after which, so that entries can be fetched before a build asks.

A wrong hint costs only time.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from functools import cache

from progcache import limits
from progcache.remote.tier import Hints
from progcache.store.catalog import Catalog

_KEY_LENGTH = 32
MOST_BYTES = limits.USED_TOGETHER * _KEY_LENGTH
# Marks a hint object as progcache's. `decode` skips it, because it is shorter than a key.
ENDING = b"progcache hint 1\n"


def decode(hint: bytes) -> list[str]:
    starts = range(0, min(len(hint), MOST_BYTES) - _KEY_LENGTH + 1, _KEY_LENGTH)
    return [hint[start : start + _KEY_LENGTH].hex() for start in starts]


def among(catalog: Catalog, told: Collection[str]) -> Callable[[Iterable[str]], Hints]:
    """Returns a function that gives hints, as `Catalog.used_after` would with a query for each."""
    places: dict[str, tuple[list[bytes], int]] = {}  # the keys used together, and where to begin
    together: list[bytes] = []
    before, start = ("", 0.0), 0
    for driver, used, key in catalog.uses():
        if driver != before[0] or used - before[1] >= limits.USED_TOGETHER_SECONDS:
            together = []
        if (driver, used) != before:  # keys from a bundle have equal times, and name each other
            before, start = (driver, used), len(together)
        if key in told and _is_a_key(key):
            together.append(bytes.fromhex(key))
            places[key] = together, start

    def hint_of(key: str) -> bytes:
        keys, start = places[key]
        return b"".join(
            filter(bytes.fromhex(key).__ne__, keys[start : start + limits.USED_TOGETHER])
        )

    return lambda keys: {key: hint for key in keys if key in places and (hint := hint_of(key))}


def _is_a_key(key: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", key))  # or else it is damaged


def with_upload(catalog: Catalog, keys: Iterable[str], destination: str) -> Hints:
    """Returns the hints to send with an upload: those of `keys`, and of a few keys before each.

    The program may still be running, and rewriting all earlier hints at each upload would take
    quadratic time. So only the program's first key and the keys 1, 2, 4… steps back get a new
    hint. The first key's hint then names all later keys, and the others name at least half.
    """

    @cache
    def is_no_other_projects(key: str) -> bool:
        recipe = catalog.recipe(key)
        return not recipe or recipe.destination in ("", destination)

    def is_told(key: str) -> bool:
        return is_no_other_projects(key) and _is_a_key(key)

    outdated = set(keys)
    for key in list(outdated):
        before = list(filter(is_no_other_projects, catalog.used_after(key, backwards=True)))
        outdated.update(before[-1:])  # the program's first key
        outdated.update(before[2**n - 1] for n in range(len(before).bit_length()))
    found = {
        key: bytes.fromhex("".join(filter(is_told, catalog.used_after(key))))
        for key in filter(is_told, outdated)
    }
    return {key: hint for key, hint in found.items() if hint}
