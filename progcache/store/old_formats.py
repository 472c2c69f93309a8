"""All that progcache knows of formats 1 and 2, so that no other file need know them.

A store or a bundle that is not migrated is read through temporary views, which give its tables
today's columns. The migrations fill those columns by the same expressions.

Format 1 stored the value of every variable whose name began like a driver's variable, such as
NEO4J_PASSWORD. The views mask those values, and the migration overwrites them.
"""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from progcache import drivers
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.request import ANY_CALLER, BuildRequest, first_kernel

if TYPE_CHECKING:
    from progcache.values.recipe import Recipe

JOURNALS = ("uses-1.log.old", "uses-1.log")  # of format 1
FILES = (*JOURNALS, "scans-1.log", "damaged.sqlite")

# For each table, the columns that the next format adds or changes, and their values.
TO_FORMAT_2 = {
    "binaries": {"origin": "NULL", "signer": "NULL"},
    "entries": {"ingredients": "masked_ingredients(CAST(ingredients AS BLOB))"},
    "events": {"detail": "masked_detail(CAST(reason AS BLOB), CAST(detail AS BLOB))"},
}
TO_FORMAT_3 = {
    "entries": {"source": """substr(ingredients, instr(ingredients, '"source":"') + 10, 64)"""},
    "events": {
        "detail": "first_line(CAST(detail AS BLOB))",
        "site": "second_line(CAST(detail AS BLOB))",
        "test": "third_line(CAST(detail AS BLOB))",
        "changed": "changed_in(CAST(detail AS BLOB))",
    },
    "tasks": {
        "state": "CASE WHEN kind IN ('upload', 'upload unknown') THEN 'unaddressed' "
        "WHEN due = 0 THEN 'awaited' WHEN due = -1 THEN 'sent' ELSE 'waiting' END",
        "problem": "(SELECT value FROM meta WHERE name = kind)",
    },
}


# The rows of `modules` that an earlier format can give. It has no misses by module.
HITS_BY_MODULE = (
    "SELECT module, 'hit' AS status, CAST(total(hits) AS INTEGER) AS count, "
    "max(last_used) AS last_used FROM entries WHERE hits > 0 GROUP BY module"
)


def changed_tables(written: int) -> set[str]:
    """The tables that a file of this format lacks, or has with other columns than today."""
    return {*TO_FORMAT_3, "modules", *(("binaries", "signatures", "hints") if written == 1 else ())}


def read_as_todays(connection: sqlite3.Connection, written: int) -> None:
    """Puts views in front of the file's tables. The connection is then fit only for reading."""
    add_functions(connection)
    connection.execute("PRAGMA temp_store = MEMORY")
    steps = (TO_FORMAT_2, TO_FORMAT_3)[max(written, 1) - 1 :]
    for table in {table for step in steps for table in step}:
        names = [row[1] for row in connection.execute(f"PRAGMA main.table_info({table})")]
        query = f"SELECT * FROM main.{table}"
        for step in steps:
            columns = {name: f'"{name}"' for name in names} | step.get(table, {})
            names, values = list(columns), (f'{new} AS "{name}"' for name, new in columns.items())
            query = f"SELECT {', '.join(values)} FROM ({query})"
        connection.execute(f"CREATE TEMP VIEW {table} AS {query}")
    connection.execute(f"CREATE TEMP VIEW modules AS {HITS_BY_MODULE}")
    if written == 1 and not connection.execute("PRAGMA table_info(signatures)").fetchall():
        connection.execute("CREATE TEMP TABLE signatures (key, signature)")


def make_private(written: int, paths: list[str]) -> None:
    """Format 1 let anyone read the store."""
    if written == 1:
        for path in paths:
            with suppress(OSError):
                os.chmod(path, 0o600)


def add_functions(connection: sqlite3.Connection) -> None:
    """Adds the functions that the expressions call. Those take bytes, as text may be damaged."""

    def add(name: str, function: Callable[..., str]) -> None:
        def decoding(*values: bytes | None) -> str:
            return function(*((value or b"").decode("utf-8", "replace") for value in values))

        connection.create_function(name, -1, decoding)

    add("masked_ingredients", masked_ingredients)
    add("masked_detail", _masked_detail)
    add("changed_in", _changed_in)
    add("first_line", lambda text: text.split("\n")[0])
    add("second_line", lambda text: f"{text}\n".split("\n")[1])
    add("third_line", lambda text: f"{text}\n\n".split("\n")[2])


def masked_ingredients(text: str) -> str:
    import json  # a hit reads no ingredients

    try:
        shown = drivers.masked(json.loads(text), drivers.VARIABLE)
    except (ValueError, TypeError, AttributeError):  # the text is damaged, so show nothing of it
        shown = {}
    return json.dumps(shown, separators=(",", ":"))


def _masked_detail(reason: str, detail: str) -> str:
    """Cuts an event's text short where it quotes the old and new value of an unknown variable."""
    if reason in (reasons.VARIABLE_CHANGED.name, reasons.READ_ONLY.name):
        for quoted in re.finditer(r"""(?:^|; )(\S+) ['"]""", detail):
            if not drivers.is_known(quoted[1]):
                return detail[: quoted.end(1)] + " changed"
    return detail


def _changed_in(detail: str) -> str:
    """Before format 3, only an event's sentence named the source or the headers that changed."""
    return "\n".join(re.findall(r"(source|header .+?) changed(?:;|,|$)", detail.split("\n")[0]))


def readings_of(recipe: Recipe) -> list[Recipe]:
    """The recipe and, if format 1's hook may have made it, what today's hook would ask for.

    The second counts only for an entry without provenance.
    """
    if _may_be_the_hooks(recipe.request):
        return [recipe, recipe._replace(request=_as_hooked_today(recipe.request))]
    return [recipe]


def _may_be_the_hooks(request: BuildRequest) -> bool:
    """That hook named a program after its first kernel and its caller's package."""
    if request.inputs:
        return all(map(_may_be_the_hooks, request.inputs))
    is_unnamed = request.kind != "text" or request.name == first_kernel(request.code)
    is_of_the_api = request.code_hash or request.staged or request.argument_info
    return is_unnamed and not is_of_the_api and request.module != ANY_CALLER


def _as_hooked_today(request: BuildRequest) -> BuildRequest:
    inputs = tuple(map(_as_hooked_today, request.inputs))
    return request._replace(module=ANY_CALLER, caller=request.module, inputs=inputs)
