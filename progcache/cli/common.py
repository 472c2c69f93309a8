"""What several commands share: opening the store, selecting entries, and showing totals."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from progcache import settings
from progcache.cli import output
from progcache.cli.terminal import OK, about_own_binaries, say
from progcache.core.faults import Faults
from progcache.errors import BadValue, Error
from progcache.settings import parsers
from progcache.store.stats import own_binaries
from progcache.store.write import Store
from progcache.values.record import Listed, Purged, Totals
from progcache.values.request import ANY_CALLER, Site


def local_store(repair: bool = False) -> Store:
    """Opens the local store. Without `repair`, a damaged store is left as it is."""
    store = Store(settings.load(), patient=True, may_repair=repair)
    places = (Path(store.directory), *Path(store.directory).parents)
    if any(os.path.exists(place) and not os.path.isdir(place) for place in places):
        setting = store.settings.named("directory")
        raise Error(f"a file is in the way of {store.directory}; change {setting}")
    with Faults().guard(quiet=True):
        store.catch_up()
    return store


def matching(store: Store, pattern: str) -> set[str]:
    """Returns the keys that a pattern selects. Warns if there are none, as it may be a typo."""
    keys = {listed.key for listed in store.catalog.queries.listing(pattern)}
    if not keys:
        nothing_matches(pattern, store.catalog.queries.listing())
    return keys


def nothing_matches(pattern: str, everything: Iterable[Listed] = ()) -> None:
    if pattern != "*":
        say(f"nothing matches {pattern}{nearest_to(pattern, everything)}")


def nearest_to(pattern: str, everything: Iterable[Listed]) -> str:
    """A clause that suggests a pattern, or ""."""
    if pattern.endswith(".py"):
        return f"; the module of every script is {ANY_CALLER}"
    meant: dict[str, str] = {}  # for what the user may have typed, the pattern that selects it
    for each in everything:
        label = each.label
        meant |= {each.name: label, label: label, each.module: each.module}
    meant = {typed.lower(): selecting for typed, selecting in meant.items()}
    close = get_close_matches(pattern.lower(), meant, 1)
    return f"; the nearest is {meant[close[0]]}" if close else ""


def show_totals(modules: Totals, devices: Totals, builds: Sequence[str] = ()) -> None:
    """`builds` are the counts that the modules have, such as "hits"."""
    for title, totals, counts in (("Module", modules, builds), ("Device", devices, ())):
        if not totals:
            continue
        header = [title, *(name.capitalize() for name in counts), "Entries", "Size"]
        rows = (
            (name, *map(total.get, counts), total["entries"], output.size(total["size_bytes"]))
            for name, total in totals.items()
        )
        output.line()
        output.table(header, rows, numbers=len(header) - 1)


def as_fields(site: Site) -> dict[str, str | None]:
    return {name: value or None for name, value in site._asdict().items()}


def say_own_binaries(store: Store, pattern: str) -> None:
    """A module with entries has filled the store already, and needs no advice."""
    if not (loaded := own_binaries(store, pattern)):
        return
    stored, _ = store.catalog.queries.totals(loaded)
    for module, count in loaded.items():
        if module not in stored:
            output.line(about_own_binaries(module, count))


def age(arguments: Namespace) -> float | None:
    given = arguments.older_than
    return None if given is None else parsers.parse_duration(given, "--older-than")


def seconds_in(timeout: str) -> float:
    bare = timeout.strip().replace(".", "", 1).isdecimal()
    if seconds := parsers.parse_duration(float(timeout) if bare else timeout, "--timeout"):
        return seconds
    raise BadValue("--timeout must be more than zero")


def show_purged(arguments: Namespace, purged: Purged) -> int:
    if arguments.json:
        output.as_json(purged._asdict())
    else:
        verb = "Would remove" if purged.dry_run else "Removed"
        unused = "" if (seconds := age(arguments)) is None else f" unused for {output.age(seconds)}"
        size = output.size(purged.size_bytes)
        output.line(f"{verb} {output.entries(purged.entries)}{unused} ({size}).")
        for host in purged.hosts:
            output.line(f"{verb} the store of host {host}.")
    return OK
