"""The commands' queries, which SQLAlchemy writes once for SQLite and for PostgreSQL.

They run on our own connections, which know how to be guests and how to word their errors. A build
never imports this file, because SQLAlchemy takes longer to import than most hits take.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite.base import SQLiteDialect

from progcache import limits
from progcache.store.history import COUNTERS, units_of
from progcache.store.read import BUILD, Readable
from progcache.store.schema import counters, entries, events, modules, recipes, tasks
from progcache.values import reasons
from progcache.values.record import (
    LARGEST_NUMBER,
    LISTED_COLUMNS,
    Listed,
    PastBuild,
    Totals,
    as_number,
    ingredients_in,
)
from progcache.values.request import Site, matches

Condition = sa.ColumnElement[bool]

_IS_STORED = entries.c.state == "stored"


class Queries:
    """What the local store, a bundle and a shared database can all be asked."""

    def __init__(self, run: Callable[..., list[Any]], dialect: sa.Dialect | None = None) -> None:
        """`run` takes a statement and its parameters, by position. SQLite is the usual dialect."""
        self._run, self._dialect = run, dialect or SQLiteDialect()

    @staticmethod
    def on(connection: sqlite3.Connection) -> Queries:
        return Queries(lambda statement, *values: connection.execute(statement, values).fetchall())

    def listing(self, pattern: str = "*", only_with_recipes: bool = False) -> Iterator[Listed]:
        """The entries that match the pattern, in the order of their keys."""
        wanted = entries.c.key.in_(sa.select(recipes.c.key)) if only_with_recipes else sa.true()
        listing = map(Listed.of_row, self._pages(LISTED_COLUMNS, wanted))
        return (each for each in listing if matches(pattern, each.module, each.name))

    def beginning_with(self, prefix: str) -> list[Listed]:
        rows = self._pages(LISTED_COLUMNS, entries.c.key.startswith(prefix))
        return list(map(Listed.of_row, rows))

    def count(self, *conditions: Condition) -> int:
        rows = self._rows(sa.select(sa.func.count()).select_from(entries).where(*conditions))
        return sum(count for (count,) in rows)

    def totals(self, of_modules: Collection[str] | None = None) -> tuple[Totals, Totals]:
        """Returns the totals by module and the totals by device."""
        wanted = _is_of(of_modules)
        return self._totals_by(entries.c.module, wanted), self._totals_by(entries.c.device, wanted)

    def remove(self, keys: Sequence[str]) -> None:
        self._rows(entries.delete().where(entries.c.key.in_(keys)))

    def _totals_by(self, group: sa.Column[str], wanted: Condition) -> Totals:
        sums = {
            "entries": _count_of(_IS_STORED),
            "size_bytes": _sum_of(entries.c.size),
            "hits": _sum_of(entries.c.hits),
        }
        rows = self._rows(sa.select(group, *sums.values()).where(wanted).group_by(group))
        totals = {str(name): dict(zip(sums, map(int, row), strict=True)) for name, *row in rows}
        return dict(sorted(totals.items()))

    def _pages(self, columns: Sequence[str], *conditions: Condition) -> Iterator[Any]:
        """Reads the entries in batches, and leaves no read transaction open between them."""
        query = sa.select(*(entries.c[name] for name in columns)).where(*conditions)
        query, after = query.order_by(entries.c.key).limit(limits.BATCH_ROWS), ""
        while rows := self._rows(query.where(entries.c.key > after)):
            self._check_order(after, rows[-1][0])
            after = rows[-1][0]
            yield from rows

    def _check_order(self, before: str, last: object) -> None:
        """A server keeps its keys in order. A file may be damaged."""

    def _rows(self, statement: sa.ClauseElement) -> list[Any]:
        compiled: Any = statement.compile(
            dialect=self._dialect, compile_kwargs={"render_postcompile": True}
        )
        values = compiled.params
        return self._run(compiled.string, *(values[name] for name in compiled.positiontup or ()))


class FileQueries(Queries):
    """Adds the queries that only a local store or a bundle can answer."""

    def __init__(self, file: Readable) -> None:
        super().__init__(file.select)
        self._file = file

    def counters(self) -> dict[str, float]:
        return {str(name): as_number(value) for name, value in self._rows(counters.select())}

    def counters_by_module(self) -> dict[str, dict[str, float]]:
        """Each module's share of `counters`, under the same names."""
        found: dict[str, dict[str, float]] = {}
        for module, status, count, _ in self._rows(modules.select()):
            name = COUNTERS.get(status, str(status))
            found.setdefault(str(module), {})[name] = as_number(count) / units_of(name)
        return found

    def count_states(self, of_modules: Collection[str] | None = None) -> tuple[int, int, int]:
        """How many entries are stored, pending and failed. A superseded one has not failed."""
        building = sa.select(tasks.c.key).where(tasks.c.kind == BUILD)
        is_pending = (entries.c.state == "pending") | entries.c.key.in_(building)
        is_superseded = entries.c.reason == reasons.INPUT_CHANGED.name
        has_failed = (entries.c.state == "failed") & ~is_superseded
        counts = map(_count_of, (_IS_STORED, is_pending, has_failed))
        rows = self._rows(sa.select(*counts).where(_is_of(of_modules)))
        return rows[0] if rows else (0, 0, 0)

    def count_uploads(
        self, but_of_kind: str = BUILD, of_modules: Collection[str] | None = None
    ) -> int:
        uploads = tasks.c.kind.not_in([BUILD, but_of_kind])
        return self.count(_IS_STORED, tasks.c.key == entries.c.key, uploads, _is_of(of_modules))

    def past_builds(self, pattern: str) -> list[PastBuild]:
        """The misses and bypasses of the programs that match the pattern, the latest first."""
        texts = [events.c[name] for name in (*PastBuild._fields[2:-2], "changed", "site", "test")]
        query = sa.select(events.c.time, entries.c.hits, *texts).order_by(events.c.id.desc())
        found = []
        for row in self._rows(query.outerjoin_from(events, entries, events.c.key == entries.c.key)):
            *fields, changed, where, test = map(str, row[2:])
            values = [*map(as_number, row[:2]), *fields, changed.split("\n"), Site(where, test)]
            found.append(PastBuild._make(values))
        return [each for each in found if matches(pattern, each.module, each.name)]

    def of_other_versions(self, drivers: Mapping[str, tuple[str, str]]) -> set[str]:
        """The keys made by other versions of these drivers, each given with its kind and platform.

        The platform's name is not enough, since one driver may take another's.
        """
        here, is_other = set(drivers.values()), entries.c.driver.not_in(list(drivers))
        rows = self._pages(("key", "device_kind", "ingredients"), is_other)
        made_on = {key: (kind, ingredients_in(text).get("platform")) for key, kind, text in rows}
        return {key for key in made_on if made_on[key] in here}

    def ingredients(self) -> Iterator[dict[str, str]]:
        return (ingredients_in(text) for _, text in self._pages(("key", "ingredients")))

    def _check_order(self, before: str, last: object) -> None:
        if not isinstance(last, str) or last == before:
            with self._file.reading():  # which turns the error into the file's own Fault
                raise sqlite3.DatabaseError("its keys are out of order")


def _is_of(chosen_modules: Collection[str] | None) -> Condition:
    return sa.true() if chosen_modules is None else entries.c.module.in_(list(chosen_modules))


def _count_of(condition: Condition) -> sa.ColumnElement[int]:
    return sa.func.count(sa.case((condition, 1)))


def _sum_of(column: sa.Column[int]) -> sa.ColumnElement[int]:
    """Leaves out damaged numbers, as `as_number` does."""
    return sa.func.sum(sa.case((column.between(0, LARGEST_NUMBER), column), else_=0))
