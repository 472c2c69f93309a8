"""Which keys were used after which, for fetching ahead. A wrong hint costs time and no more."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache

from progcache import limits
from progcache.store.catalog import Catalog

_KEY_LENGTH = 32
MOST_BYTES = limits.USED_TOGETHER * _KEY_LENGTH
# It shows that an object is ours. Readers skip it, as it is shorter than a key.
ENDING = b"progcache hint 1\n"

Hints = dict[str, bytes]  # by key


def decode(hint: bytes) -> list[str]:
    starts = range(0, min(len(hint), MOST_BYTES) - _KEY_LENGTH + 1, _KEY_LENGTH)
    return [hint[start : start + _KEY_LENGTH].hex() for start in starts]


def of(catalog: Catalog, keys: Iterable[str], may_tell: Callable[[str], bool]) -> Hints:
    def is_told(key: str) -> bool:
        return may_tell(key) and bool(re.fullmatch("[0-9a-f]{64}", key))  # or it is damaged

    found = {
        key: bytes.fromhex("".join(filter(is_told, catalog.used_after(key))))
        for key in filter(is_told, keys)
    }
    return {key: hint for key, hint in found.items() if hint}


def with_upload(catalog: Catalog, keys: Iterable[str], destination: str) -> Hints:
    """Those of the new keys, and of a few before each, while the program may still be running.

    Rewriting every earlier one would take time that grows as the square. So it is the program's
    first, which then tells of all, and those 1, 2, 4… back, which tell of half or more.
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
