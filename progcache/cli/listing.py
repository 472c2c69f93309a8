"""`list`: a line for each entry of the local store, a bundle or the shared store."""

from __future__ import annotations

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing
from typing import Any

from progcache import drivers, limits
from progcache.bundles.bundle import Bundle
from progcache.cli import output
from progcache.cli.common import local_store, nearest_to
from progcache.cli.terminal import OK
from progcache.settings import parsers
from progcache.store.catalog import Catalog
from progcache.values.record import Listed
from progcache.values.text import duration

_ORDERS: dict[str, Callable[[Listed], Any]] = {
    "name": lambda entry: (entry.module, entry.name),
    "size": lambda entry: -entry.size_bytes,
    "use": lambda entry: -entry.last_used,
    "hits": lambda entry: -entry.hits,
    "compile-time": lambda entry: -entry.compile_seconds,
}


def entries(arguments: Namespace) -> int:
    if arguments.bundle is None:
        catalog = local_store().catalog
        return show(arguments, catalog.queries.listing(arguments.pattern), catalog)
    with closing(Bundle(parsers.absolute(arguments.bundle, "--bundle"))) as bundle:
        catalog = Catalog(bundle)
        return show(
            arguments, catalog.queries.listing(arguments.pattern), catalog, ("Hits", "Used")
        )


def show(
    arguments: Namespace,
    listing: Iterable[Listed],
    catalog: Catalog | None,
    unknown: Collection[str] = (),
) -> int:
    """`catalog` tells namesakes apart. `unknown` are the columns that this index does not have."""
    found, pattern = sorted(listing, key=_ORDERS[arguments.sort]), arguments.pattern
    if arguments.json:
        output.as_json_list("entries", (entry._asdict() for entry in found))
        return OK
    if not found:
        nearest = nearest_to(pattern, catalog.queries.listing() if catalog else ())
        output.line("No entries." if pattern == "*" else f"Nothing matches {pattern}{nearest}.")
    variants = _variants(catalog, found) if catalog else {}
    rows: dict[str, list[Sequence[str]]] = {}  # by device; the first has the titles
    for entry in found:
        row = _row(entry, variants.get(entry.key, ""))
        titles = [title for title in row if title not in unknown]
        rows.setdefault(entry.device, [titles]).append(tuple(map(row.__getitem__, titles)))
    for index, device in enumerate(sorted(rows)):
        if index:
            output.line()
        output.line(device)
        output.one_line_each(rows[device], texts=2 if "Variant" in unknown else 3)
    return OK


def _row(entry: Listed, variant: str) -> dict[str, str]:
    state = {"stored": "", "failed": entry.reason}.get(entry.state, entry.state)
    return {
        "Key": entry.key[:7],
        "Program": entry.label,
        "Variant": ", ".join(
            filter(None, [state, output.cut(variant, limits.SHOWN_VARIANT_COLUMNS)])
        ),
        "Size": output.size(entry.size_bytes),
        "Hits": str(entry.hits),
        "Compile": duration(entry.compile_seconds),
        "Used": output.ago(time.time() - entry.last_used),
    }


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
