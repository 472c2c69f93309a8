"""`show`: one entry in full."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from progcache import drivers
from progcache.cli import OK, output
from progcache.cli.common import local_store
from progcache.key.difference import header_names
from progcache.model.errors import BadValue, Error
from progcache.model.record import Listed
from progcache.model.text import readable
from progcache.store.catalog import Catalog
from progcache.store.staging import without_links


def show(arguments: Namespace) -> int:
    catalog = local_store().catalog
    listed = _only_one(catalog, arguments.key)
    found = _details(catalog, listed.key)
    if arguments.json:
        output.as_json(listed._asdict() | found)
        return OK
    figures = output.size(listed.size_bytes), output.seconds(listed.compile_seconds)
    rows = [
        ("Key", listed.key),
        ("Program", f"{listed.module}/{listed.name}"),
        ("Device", listed.device),
        ("State", "{}, {}, compiled in {}".format(listed.reason or listed.state, *figures)),
        ("Used", f"{output.counted(listed.hits, 'hit')}, last {output.moment(listed.last_used)}"),
        ("Kernels", ", ".join(found["kernels"])),
        ("Options", found["options"]),
        ("Variables", " ".join(f"{name}={value}" for name, value in found["variables"].items())),
        ("Headers", ", ".join(found["headers"])),
    ]
    output.table(("", ""), [row for row in rows if row[1]])
    for title, text in (("Log", found["log"]), ("Source", found["source"])):
        if text and text.strip():
            output.say()
            output.say(f"{title}:")
            output.verbatim(text.splitlines())
    if found["source"] is None:
        output.say()
        output.say("It has no source text: it is a link or a module, or came without its recipe.")
    return OK


def _only_one(catalog: Catalog, given: str) -> Listed:
    prefix = given.strip().lower()
    if not prefix or prefix.strip("0123456789abcdef"):
        raise BadValue(f"{given!r} is not a key, or its beginning; `progcache list` shows them")
    found = [listed for listed in catalog.listing() if listed.key.startswith(prefix)]
    if not found:
        raise Error(f"no entry has a key that begins with {prefix}; see `progcache list`")
    if len(found) > 1:
        some = ", ".join(f"{each.key[: len(prefix) + 6]} ({each.name})" for each in found[:4])
        more = ", ..." * (len(found) > 4)
        raise Error(f"{len(found)} entries have a key that begins with {prefix}: {some}{more}")
    return found[0]


def _details(catalog: Catalog, key: str) -> dict[str, Any]:
    ingredients = catalog.ingredients_of(key)
    entry, recipe = catalog.whole_entry(key), catalog.recipe(key)
    request = recipe and recipe.request
    options = readable(request.options) if request else ingredients.get("options", "")
    return {
        "kernels": list(map(readable, entry.kernel_names)) if entry else [],
        "options": without_links(options),
        "variables": {
            name.removeprefix(drivers.VARIABLE): value
            for name, value in ingredients.items()
            if name.startswith(drivers.VARIABLE)
        },
        "headers": [name.partition("header ")[2] for name in header_names(ingredients)],
        "log": without_links(readable(entry.log)) if entry else "",
        "source": readable(request.code) if request and request.kind == "text" else None,
    }
