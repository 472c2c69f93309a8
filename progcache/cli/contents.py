"""The commands that show what the local store holds: `stats`, `list` and `show`."""

from __future__ import annotations

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from progcache import drivers
from progcache.cli import OK, output
from progcache.cli.common import local_store, say_own_binaries, show_totals
from progcache.core.diagnosis import header_names
from progcache.errors import BadValue, Error
from progcache.store.catalog import Catalog
from progcache.store.upkeep import Upkeep
from progcache.system.staging import without_links
from progcache.values import reasons
from progcache.values.record import Listed
from progcache.values.text import counted, duration, readable

_ORDERS: dict[str, Callable[[Listed], Any]] = {
    "name": lambda entry: (entry.module, entry.name),
    "size": lambda entry: -entry.size_bytes,
    "use": lambda entry: -entry.last_used,
    "hits": lambda entry: -entry.hits,
    "compile-time": lambda entry: -entry.compile_seconds,
}
_HEADER = ("Key", "Program", "Variant", "Size", "Hits", "Compile", "Used")


def stats(arguments: Namespace) -> int:
    store = local_store()
    if arguments.reset:
        Upkeep(store).reset_counters()
    found = Upkeep(store).stats()
    if arguments.json:
        output.as_json(found._asdict())
        return OK
    rate = "" if found.hit_rate is None else f" ({found.hit_rate:.0%})"
    share = found.size_bytes / found.max_size_bytes
    waiting = f", {found.uploads} to upload" if found.uploads else ""
    network = " (this host's own, on a network file system)" if found.per_host else ""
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
        ("Hits", f"{found.hits}{rate}"),
        ("Misses", found.misses),
        ("Bypasses", found.bypasses),
        ("Compiling avoided", duration(found.seconds_avoided)),
        ("Spent in the cache", duration(found.seconds_spent)),
    ]
    output.table(("", ""), rows)
    if found.pending:
        output.say()
        output.say("A pending entry waits for the worker; `progcache warm` finishes it now.")
    if found.hits:
        output.say()
        output.say("Each hit is credited with its program's first compile. A driver with a warm")
        output.say("cache of its own would have avoided part of that.")
    show_totals(found.modules, found.devices)
    if found.reasons:
        meanings = {name: reason.meaning for name, reason in reasons.BY_NAME.items()}
        output.say()
        counts = ((name, meanings.get(name, ""), count) for name, count in found.reasons.items())
        output.table(("Reason", "Meaning", "Count"), counts, numbers=1)
    say_own_binaries(found)
    return OK


def entries(arguments: Namespace) -> int:
    catalog, pattern = local_store().catalog, arguments.pattern
    found = sorted(catalog.listing(pattern), key=_ORDERS[arguments.sort])
    if arguments.json:
        output.as_json({"entries": [entry._asdict() for entry in found]})
        return OK
    if not found:
        output.say("No entries." if pattern == "*" else f"Nothing matches {pattern}.")
    variants, rows = _variants(catalog, found), defaultdict(list)
    for entry in found:
        notes = (
            "" if entry.state == "stored" else entry.reason or entry.state,
            variants[entry.key],
        )
        rows[entry.device].append(
            (
                *(entry.key[:7], f"{entry.module}/{entry.name}", ", ".join(filter(None, notes))),
                *(output.size(entry.size_bytes), str(entry.hits)),
                *(duration(entry.compile_seconds), output.ago(time.time() - entry.last_used)),
            )
        )
    for place, device in enumerate(sorted(rows)):
        if place:
            output.say()
        output.say(device)
        output.one_line_each([_HEADER, *rows[device]], shortened=(1, 2), numbers=4)
    return OK


def _variants(catalog: Catalog, found: list[Listed]) -> dict[str, str]:
    """Maps each key to the text that tells its entry from others of the same name and device."""
    namesakes, variants = defaultdict(list), defaultdict(str)
    for entry in found:
        namesakes[entry.device, entry.module, entry.name].append(entry.key)
    for keys in (keys for keys in namesakes.values() if len(keys) > 1):
        traits = [_traits(catalog.ingredients_of(key)) for key in keys]
        common = set(traits[0]).intersection(*traits)
        for key, own in zip(keys, traits, strict=True):
            variants[key] = " ".join(trait for trait in own if trait not in common)
    return variants


def _traits(shown: dict[str, str]) -> list[str]:
    options = [
        word for word in shown.get("options", "").replace("-D ", "-D").split() if word != "-I"
    ]
    variables = [
        f"{name.removeprefix(drivers.VARIABLE)}={value}"
        for name, value in shown.items()
        if name.startswith(drivers.VARIABLE)
    ]
    digests = {"source": "source", "header layout": "headers", "inputs": "inputs"}
    rest = [f"{word}:{shown[name][:4]}" for name, word in digests.items() if shown.get(name)]
    return [*options, *variables, *shown.get("constants", "").split(), shown.get("step", ""), *rest]


def show(arguments: Namespace) -> int:
    catalog = local_store().catalog
    listed = _only_one(catalog, arguments.key)
    found = _details(catalog, listed.key)
    if arguments.json:
        output.as_json(listed._asdict() | found)
        return OK
    figures = output.size(listed.size_bytes), duration(listed.compile_seconds)
    rows = [
        ("Key", listed.key),
        ("Program", f"{listed.module}/{listed.name}"),
        ("Device", listed.device),
        ("State", "{}, {}, compiled in {}".format(listed.reason or listed.state, *figures)),
        ("Used", f"{counted(listed.hits, 'hit')}, last {output.moment(listed.last_used)}"),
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
        output.say("No source text: the entry is a link, SPIR or SPIR-V, or came without a recipe.")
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
