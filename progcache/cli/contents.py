"""The commands that show what the local store holds: `stats` and `show`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from progcache import drivers
from progcache.cli import output
from progcache.cli.common import (
    as_fields,
    local_store,
    nothing_matches,
    say_own_binaries,
    show_totals,
)
from progcache.cli.terminal import OK
from progcache.core.diagnosis import header_names
from progcache.errors import BadValue, Error
from progcache.store.catalog import Catalog
from progcache.store.stats import stats_of
from progcache.store.upkeep import Upkeep
from progcache.system.files import without_links
from progcache.values import reasons
from progcache.values.record import Listed
from progcache.values.request import Site
from progcache.values.text import counted, duration, readable


def stats(arguments: Namespace) -> int:
    store = local_store()
    if arguments.reset and arguments.pattern != "*":
        raise BadValue("--reset sets all counters to zero, so it takes no pattern")
    if arguments.reset:
        Upkeep(store).reset_counters()
    found = stats_of(store, arguments.pattern)
    if not found.modules:
        nothing_matches(arguments.pattern, store.catalog.queries.listing())
    if arguments.json:
        output.as_json(found._asdict())
        return OK
    rate = "" if found.hit_rate is None else f" ({found.hit_rate:.0%})"
    places = (("bundle", "bundles"), ("remote", "the shared store"))
    afar = "".join(
        f", {found.hits_from[p]} from {name}" for p, name in places if found.hits_from[p]
    )
    share = found.size_bytes / found.max_size_bytes
    waiting = f", {found.uploads} to upload" if found.uploads else ""
    network = " (this host's own, on a network file system)" if found.per_host else ""
    own = sum(found.reasons.get(reason.name, 0) for reason in reasons.NOTHING_TO_COMPILE)
    needless = f", of which {own} had nothing to compile" if own else ""
    rows = [
        ("Store", found.directory + network),
        (
            "Size",
            f"{output.size(found.size_bytes)} of {output.size(found.max_size_bytes)} ({share:.0%})",
        ),
        (
            "Entries",
            f"{found.entries} stored, {found.pending} pending, {found.failed} given up{waiting}",
        ),
        ("Hits", f"{found.hits}{rate}{afar}"),
        ("Misses", found.misses),
        ("Bypasses", f"{found.bypasses}{needless}"),
        ("Hits' first compiles", duration(found.seconds_avoided)),
        ("Spent in the cache", duration(found.seconds_spent)),
    ]
    output.table(("", ""), rows)
    if found.pending:
        output.line()
        output.line("A pending entry waits for the worker; `progcache warm` finishes it now.")
    if found.hits:
        output.line()
        output.line(
            "The hits' first compiles are not the time saved, since the driver or the program may "
            "have a cache too. `progcache measure COMMAND` shows what a command gains.",
            hanging=0,
        )
    show_totals(found.modules, found.devices, ("hits", "misses", "bypasses"))
    if found.reasons:
        meanings = {name: reason.meaning for name, reason in reasons.BY_NAME.items()}
        output.line()
        counts = ((name, meanings.get(name, ""), count) for name, count in found.reasons.items())
        output.table(("Reason", "Meaning", "Count"), counts, numbers=1)
    say_own_binaries(store, arguments.pattern)
    return OK


def show(arguments: Namespace) -> int:
    store = local_store()
    listed = _only_one(store.catalog, arguments.key)
    sites = (each.site for each in store.catalog.queries.past_builds("*") if each.key == listed.key)
    site = next(filter(any, sites), Site())
    found: dict[str, Any] = _details(store.catalog, listed.key) | as_fields(site)
    if arguments.json:
        output.as_json(listed._asdict() | found)
        return OK
    figures = output.size(listed.size_bytes), duration(listed.compile_seconds)
    state = listed.reason if listed.state == "failed" else listed.state
    rows = [
        ("Key", listed.key),
        ("Program", listed.label),
        ("Device", listed.device),
        ("State", "{}, {}, compiled in {}".format(state, *figures)),
        ("Used", f"{counted(listed.hits, 'hit')}, last {output.moment(listed.last_used)}"),
        ("Asked for at", found["where"]),
        ("In the test", found["test"]),
        ("Kernels", ", ".join(found["kernels"])),
        ("Options", found["options"]),
        ("Variables", " ".join(f"{name}={value}" for name, value in found["variables"].items())),
        ("Headers", ", ".join(found["headers"])),
    ]
    output.table(("", ""), [row for row in rows if row[1]])
    for title, text in (("Log", found["log"]), ("Source", found["source"])):
        if text and text.strip():
            output.line()
            output.line(f"{title}:")
            output.verbatim(text.splitlines())
    if found["source"] is None:
        output.line()
        output.line(
            "No source text: the entry is a link, SPIR or SPIR-V, or came without a recipe."
        )
    return OK


def _only_one(catalog: Catalog, given: str) -> Listed:
    prefix = given.strip().lower()
    if not prefix or prefix.strip("0123456789abcdef"):
        raise BadValue(f"{given!r} is not a key, or its beginning; `progcache list` shows them")
    found = catalog.queries.beginning_with(prefix)
    if not found:
        raise Error(f"no entry has a key that begins with {prefix}; see `progcache list`")
    if len(found) > 1:
        some = ", ".join(f"{each.key[: len(prefix) + 6]} ({each.name})" for each in found[:4])
        more = ", ..." if len(found) > 4 else ""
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
