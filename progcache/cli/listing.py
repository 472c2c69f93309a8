"""`list`: a line for each entry, under its device."""

from __future__ import annotations

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from progcache import drivers
from progcache.cli import OK, output
from progcache.cli.common import local_store
from progcache.model.record import Listed
from progcache.store.catalog import Catalog

_ORDERS: dict[str, Callable[[Listed], Any]] = {
    "name": lambda entry: (entry.module, entry.name),
    "size": lambda entry: -entry.size_bytes,
    "use": lambda entry: -entry.last_used,
    "hits": lambda entry: -entry.hits,
    "compile-time": lambda entry: -entry.compile_seconds,
}
_HEADER = ("Key", "Program", "Variant", "Size", "Hits", "Compile", "Used")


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
                *(output.seconds(entry.compile_seconds), output.ago(time.time() - entry.last_used)),
            )
        )
    for place, device in enumerate(sorted(rows)):
        if place:
            output.say()
        output.say(device)
        output.one_line_each([_HEADER, *rows[device]], shortened=(1, 2), numbers=4)
    return OK


def _variants(catalog: Catalog, found: list[Listed]) -> dict[str, str]:
    """By key: what tells an entry from the others of its name and device."""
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
