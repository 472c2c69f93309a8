"""Queries about the entries of a store or a bundle."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from progcache import limits
from progcache.settings.parsers import Trusted
from progcache.store import format_1
from progcache.store.read import ENTRY_COLUMNS, Readable
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.entry import Entry, Provenance, provenance_in
from progcache.values.recipe import Recipe
from progcache.values.record import Label, Listed, Record
from progcache.values.request import matches
from progcache.values.text import printable
from progcache.values.verdict import Reason, Untrusted

_HAS_RECIPE = "key IN (SELECT key FROM recipes)"
# A header changed before the binary was stored. That is an edit, and nothing has failed.
IS_SUPERSEDED = f"(state = 'failed' AND reason = '{reasons.INPUT_CHANGED.name}')"
_LISTED = (
    f"key, module, name, device, CASE WHEN {IS_SUPERSEDED} THEN 'superseded' ELSE state END, "
    "reason, size, hits, compile_seconds, last_used"
)
_RECORD = (
    f"SELECT {ENTRY_COLUMNS}, last_used, created, {{}}, {', '.join(Label._fields)} "
    "FROM entries LEFT JOIN binaries USING (key) WHERE key = ? AND state = 'stored'"
)


class Progress(NamedTuple):
    """Whether a key has its binary yet, and if not, why."""

    state: str  # stored, pending or failed
    failure: Reason | None  # None once the failure is old enough to be forgotten
    refusals: int  # how many times in a row we failed to get a binary that the driver accepts


class Catalog:
    def __init__(self, file: Readable, trusted: Trusted = None) -> None:
        self._file, self._trusted = file, trusted

    def progress(self, key: str) -> Progress | None:
        query = "SELECT state, reason, refusals, created FROM entries WHERE key = ?"
        for state, reason, refusals, created in self._file.select(query, key):
            failure, count = reasons.BY_NAME.get(reason), int(as_number(refusals))
            memory = limits.FAILURE_MEMORY_SECONDS
            seconds = max(memory[: max(count, 1)] if failure in reasons.LASTING else memory)
            is_recent = -limits.CLOCK_SLACK_SECONDS < time.time() - as_number(created) < seconds
            return Progress(state, failure if is_recent else None, count)
        return None

    def whole_entry(self, key: str) -> Entry | None:
        """The key's entry, or None if it is missing, damaged or not trusted."""
        with suppress(Untrusted):
            entry = self._file.entry(key, self._trusted)
            return entry if entry and entry.is_whole(key) else None
        return None

    def provenance(self, key: str) -> Provenance | None:
        """What the key's entry was made with. The entry is neither read whole nor checked."""
        for (facts,) in self._file.select("SELECT facts FROM binaries WHERE key = ?", key):
            return provenance_in(facts) if isinstance(facts, bytes) else None
        return None

    def is_of_format_1(self, key: str) -> bool:
        return (entry := self._file.entry(key)) is not None and entry.provenance is None

    def has_proven_origin(self, key: str) -> bool:
        """Whether the key's binary was built on this machine or came with a verified signature."""
        return any(origin == "built" or signer for origin, signer in self._origins(key))

    def _origins(self, key: str) -> list[tuple[str | None, str | None]]:
        with self._file.reading():
            query = f"SELECT {self._file.origin_columns} FROM binaries WHERE key = ?"
        return self._file.select(query, key)

    def encoded_recipe(self, key: str) -> bytes | None:
        return self._file.encoded_recipe(key)

    def recipe(self, key: str) -> Recipe | None:
        return Recipe.decode(self.encoded_recipe(key))

    def recipe_to_build(self, key: str) -> Recipe | None:
        """Raises Untrusted if the key's entry is not trusted, because a recipe is code too."""
        for origin, signer in () if self._trusted is None else self._origins(key):
            if origin != "fetched":  # a shared store has no recipes, so this one was written here
                self._file.check_origin(origin, signer, self._trusted)
        return self.recipe(key)

    def records(self, keys: Iterable[str], with_recipes: bool = False) -> Iterator[Record]:
        """Skips the keys that have no binary. The caller must verify the checksums."""
        for key in keys:
            with self._file.reading():
                query = _RECORD.format(self._file.origin_columns)
            for row in self._file.select(query, key):
                entry, (last_used, created, origin, signer) = Entry._make(row[:7]), row[7:11]
                label = Label._make(map(str, row[11:]))
                label = label._replace(ingredients=self._without_secrets(label.ingredients))
                recipe = self.encoded_recipe(key) if with_recipes else None
                yield Record(
                    label,
                    entry,
                    recipe,
                    last_used=as_number(last_used),
                    origin=origin,
                    signer=signer,
                    created=as_number(created),
                )

    def namesakes(self, module: str, name: str) -> Iterator[tuple[str, dict[str, str]]]:
        """The keys and ingredients of the most recently used entries with this module and name."""
        return self._latest(module, "name = ?", printable(name))

    def with_source(self, module: str, source: str) -> Iterator[tuple[str, dict[str, str]]]:
        """The same for the entries whose source has this digest."""
        return self._latest(module, "instr(ingredients, ?)", f'"source":"{source}"')

    def _latest(
        self, module: str, condition: str, value: str
    ) -> Iterator[tuple[str, dict[str, str]]]:
        return self._parsed(
            self._file.select(
                f"SELECT key, ingredients FROM entries WHERE module = ? AND {condition} "
                "ORDER BY last_used DESC LIMIT ?",
                *(printable(module), value, limits.COMPARED_ENTRIES),
            )
        )

    def ingredients(self) -> Iterator[dict[str, str]]:
        return (found for _, found in self._parsed(self._rows("key, ingredients", "1")))

    def ingredients_of(self, key: str) -> dict[str, str]:
        rows = self._file.select("SELECT key, ingredients FROM entries WHERE key = ?", key)
        return dict(self._parsed(rows)).get(key, {})

    def remembered(self, device_kind: str) -> list[tuple[str, str, str]]:
        """The key, module and name of each entry with a recipe, the most recently used first."""
        query = f"SELECT key, module, name FROM entries WHERE device_kind = ? AND {_HAS_RECIPE}"
        rows = self._file.select(query + " ORDER BY last_used DESC, created DESC", device_kind)
        return [(str(key), str(module), str(name)) for key, module, name in rows]

    def used_after(self, key: str, backwards: bool = False) -> list[str]:
        """The same driver's keys that were last used soon after this key, in order of use.

        The list ends at the first long pause, so its keys are likely to belong to one application.
        """
        beyond, order = ("<=", "DESC") if backwards else (">=", "ASC")
        rows = self._file.select(
            "SELECT next.key, next.last_used FROM entries AS this JOIN entries AS next "
            f"ON next.last_used {beyond} this.last_used AND next.driver = this.driver "
            f"WHERE this.key = ? ORDER BY next.last_used {order} LIMIT ?",
            *(key, limits.USED_TOGETHER),
        )
        soon = takewhile(
            lambda pair: (
                abs(as_number(pair[1][1]) - as_number(pair[0][1])) < limits.USED_TOGETHER_SECONDS
            ),
            pairwise(rows),
        )
        return [str(later) for _, (later, _) in soon if later != key]

    def listing(self, pattern: str = "*", only_with_recipes: bool = False) -> Iterator[Listed]:
        for listed in map(_listed, self._rows(_LISTED, _HAS_RECIPE if only_with_recipes else "1")):
            if matches(pattern, listed.module, listed.name):
                yield listed

    def listing_of(self, keys: Iterable[str]) -> Iterator[Listed]:
        for key in keys:
            query = f"SELECT {_LISTED} FROM entries WHERE key = ?"
            yield from map(_listed, self._file.select(query, key))

    def of_other_versions(self, drivers: Mapping[str, tuple[str, str]]) -> set[str]:
        """The keys made by other versions of these drivers, each given with its kind and platform.

        The platform's name is not enough, since one driver may take another's.
        """
        rows = self._rows("key, driver, device_kind", "1")
        others = {key: kind for key, driver, kind in rows if driver not in drivers}
        found = self._parsed(self._rows("key, ingredients", "1"))
        here = set(drivers.values())
        return {key for key, each in found if (others.get(key), each.get("platform")) in here}

    def _parsed(self, rows: Iterable[Any]) -> Iterator[tuple[str, dict[str, str]]]:
        for key, text in rows:
            with suppress(ValueError, AttributeError):  # skip a row whose ingredients are damaged
                ingredients = json.loads(self._without_secrets(str(text)))
                yield key, {str(name): str(value) for name, value in ingredients.items()}

    def _without_secrets(self, ingredients: str) -> str:
        return format_1.masked_ingredients(ingredients) if self._file.format == 1 else ingredients

    def _rows(self, columns: str, condition: str) -> Iterator[Any]:
        """Reads the rows in batches, and leaves no read transaction open between them."""
        query = f"SELECT {columns} FROM entries WHERE key > ? AND {condition} ORDER BY key LIMIT ?"
        after = ""
        while rows := self._file.select(query, after, limits.BATCH_ROWS):
            if not isinstance(rows[-1][0], str) or rows[-1][0] == after:
                with self._file.reading():
                    raise sqlite3.DatabaseError("its keys are out of order")
            after = rows[-1][0]
            yield from rows


def _listed(row: Any) -> Listed:
    key, module, name, device, state = map(str, row[:5])
    size, hits, seconds, used = map(as_number, row[6:])
    reason = row[5] and str(row[5])
    return Listed(key, module, name, device, state, reason, int(size), int(hits), seconds, used)


def as_number(value: object) -> float:
    """Returns 0 for a damaged number. No checksum covers an entry's counts, sizes and times."""
    return value if isinstance(value, int | float) and 0 <= value < 1e15 else 0
