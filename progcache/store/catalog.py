"""The plain queries with which builds and the worker read the entries of a store or a bundle."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise, tee
from typing import TYPE_CHECKING, Any, NamedTuple

from progcache import limits
from progcache.settings.parsers import Trusted
from progcache.store.read import ENTRY_COLUMNS, Readable
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.entry import Entry, Provenance, provenance_in
from progcache.values.recipe import Recipe
from progcache.values.record import LISTED_COLUMNS, Label, Listed, Record, as_number, ingredients_in
from progcache.values.text import printable
from progcache.values.verdict import Reason, Uncacheable, Untrusted

if TYPE_CHECKING:
    from progcache.store.queries import FileQueries

_RECORD = (
    f"SELECT {ENTRY_COLUMNS}, last_used, created, origin, signer, "
    "(SELECT CAST(recipe AS BLOB) FROM recipes WHERE ? AND recipes.key = entries.key), "
    f"{', '.join(Label._fields)} "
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

    @cached_property
    def queries(self) -> FileQueries:
        """The queries of the commands. They import SQLAlchemy, so no build may use them."""
        from progcache.store.queries import FileQueries

        return FileQueries(self._file)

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

    def lacks_provenance(self, key: str) -> bool:
        return (entry := self._file.entry(key)) is not None and entry.provenance is None

    def has_proven_origin(self, key: str) -> bool:
        """Whether the key's binary was built on this machine or came with a verified signature."""
        return any(origin == "built" or signer for origin, signer in self._origins(key))

    def _origins(self, key: str) -> list[tuple[str | None, str | None]]:
        return self._file.select("SELECT origin, signer FROM binaries WHERE key = ?", key)

    def encoded_recipe(self, key: str) -> bytes | None:
        return self._file.encoded_recipe(key)

    def recipe(self, key: str) -> Recipe | None:
        return Recipe.decode(self.encoded_recipe(key))

    def recipe_to_build(self, key: str) -> Recipe:
        """Raises if there is none, or if the key's entry is not trusted: a recipe is code too."""
        for origin, signer in self._origins(key):
            if origin != "fetched":  # a shared store has no recipes, so this one was written here
                self._file.check_origin(origin, signer, self._trusted)
        if (recipe := self.recipe(key)) is None:
            raise Uncacheable(reasons.EVICTED)
        return recipe

    def records(self, keys: Iterable[str], with_recipes: bool = False) -> Iterator[Record]:
        """Skips the keys that have no binary. The caller must verify the checksums."""
        return filter(None, self._records_or_none(keys, with_recipes))

    def with_records(
        self, listing: Iterable[Listed], with_recipes: bool = False
    ) -> Iterator[tuple[Listed, Record | None]]:
        listing, again = tee(listing)
        records = self._records_or_none((each.key for each in again), with_recipes)
        return zip(listing, records, strict=True)

    def _records_or_none(self, keys: Iterable[str], with_recipes: bool) -> Iterator[Record | None]:
        """Reads in batches, since checking that the file is still ours takes as long as a read."""
        later, due = iter(keys), deque[str]()
        while due or (due := deque(islice(later, limits.BATCH_ROWS))):
            batch, size = [], 0
            with self._file.reading() as connection:
                while due and size <= limits.BATCH_BYTES:
                    values = with_recipes, due.popleft()
                    rows = connection.execute(_RECORD, values).fetchall() if connection else []
                    batch.append(record := _record_of(rows[0]) if rows else None)
                    size += record.size if record else 0
            yield from batch

    def namesakes(self, module: str, name: str) -> dict[str, dict[str, str]]:
        """The ingredients, by key, of the most recently used entries with this module and name."""
        return self._latest(module, "name", printable(name))

    def with_source(self, module: str, source: str) -> dict[str, dict[str, str]]:
        """The same for the entries whose source has this digest."""
        return self._latest(module, "source", source)

    def _latest(self, module: str, column: str, value: str) -> dict[str, dict[str, str]]:
        rows = self._file.select(
            f"SELECT key, ingredients FROM entries WHERE module = ? AND {column} = ? "
            "ORDER BY last_used DESC LIMIT ?",
            *(printable(module), value, limits.COMPARED_ENTRIES),
        )
        return {key: found for key, text in rows if (found := ingredients_in(text))}

    def ingredients_of(self, key: str) -> dict[str, str]:
        rows = self._file.select("SELECT ingredients FROM entries WHERE key = ?", key)
        return ingredients_in(rows[0][0]) if rows else {}

    def remembered(self, device_kind: str) -> list[tuple[str, str, str]]:
        """The key, module and name of each entry with a recipe, the most recently used first."""
        rows = self._file.select(
            "SELECT key, module, name FROM entries WHERE device_kind = ? "
            "AND key IN (SELECT key FROM recipes) ORDER BY last_used DESC, created DESC",
            device_kind,
        )
        return [(str(key), str(module), str(name)) for key, module, name in rows]

    def used_after(self, key: str, backwards: bool = False) -> list[str]:
        """The same driver's keys that were last used soon after this key, in order of use.

        The list ends at the first long pause, so its keys are likely to belong to one application.
        """
        longest = limits.USED_TOGETHER * limits.USED_TOGETHER_SECONDS
        span, order = ((-longest, 0.0), "DESC") if backwards else ((0.0, longest), "ASC")
        rows = self._file.select(
            "SELECT next.key, next.last_used FROM entries AS this JOIN entries AS next "
            "ON next.last_used BETWEEN this.last_used + ? AND this.last_used + ? "
            "AND next.driver = this.driver "
            f"WHERE this.key = ? ORDER BY next.last_used {order} LIMIT ?",
            *(*span, key, limits.USED_TOGETHER),
        )
        soon = [str(first) for first, _ in rows[:1]]  # another key, if it has the same time
        for (_, before), (later, used) in pairwise(rows):
            if abs(as_number(used) - as_number(before)) >= limits.USED_TOGETHER_SECONDS:
                break
            soon.append(str(later))
        return [later for later in soon if later != key]

    def uses(self) -> list[tuple[str, float, str]]:
        """Each entry's driver, time of last use and key, in that order."""
        rows = self._file.select("SELECT driver, last_used, key FROM entries")
        return sorted(
            (sys.intern(str(driver)), as_number(used), str(key)) for driver, used, key in rows
        )

    def listing_of(self, keys: Iterable[str]) -> Iterator[Listed]:
        query = f"SELECT {', '.join(LISTED_COLUMNS)} FROM entries WHERE key = ?"
        for key in keys:
            yield from map(Listed.of_row, self._file.select(query, key))


def _record_of(row: Any) -> Record:
    last_used, created, origin, signer, recipe = row[7:12]
    return Record(
        Label._make(map(str, row[12:])),
        Entry._make(row[:7]),
        recipe,
        last_used=as_number(last_used),
        origin=origin,
        signer=signer,
        created=as_number(created),
    )
