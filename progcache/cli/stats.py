from __future__ import annotations

from argparse import Namespace

from progcache.cli import OK, output
from progcache.cli.common import local_store
from progcache.model import reasons


def stats(arguments: Namespace) -> int:
    store = local_store()
    if arguments.reset:
        store.upkeep.reset_counters()
    found = store.upkeep.stats()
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
        ("Compiling avoided", output.seconds(found.seconds_avoided)),
        ("Spent in the cache", output.seconds(found.seconds_spent)),
    ]
    output.table(("", ""), rows)
    if found.pending:
        output.say()
        output.say("A pending entry waits for the worker; `progcache warm` finishes it now.")
    if found.hits:
        output.say()
        output.say("Each hit is credited with its program's first compile. A driver with a warm")
        output.say("cache of its own would have avoided part of that.")
    groups(found.modules, found.devices)
    if found.reasons:
        meanings = {name: reason.meaning for name, reason in reasons.BY_NAME.items()}
        output.say()
        counts = ((name, meanings.get(name, ""), count) for name, count in found.reasons.items())
        output.table(("Reason", "Meaning", "Count"), counts, numbers=1)
    return OK


def groups(
    modules: dict[str, dict[str, int]], devices: dict[str, dict[str, int]], hits: bool = True
) -> None:
    for title, totals in (("Module", modules), ("Device", devices)):
        if totals:
            rows = [
                (n, t["entries"], output.size(t["size_bytes"]), t.get("hits"))
                for n, t in totals.items()
            ]
            columns = 3 + hits
            output.say()
            header = (title, "Entries", "Size", "Hits")[:columns]
            output.table(header, (row[:columns] for row in rows), numbers=columns - 1)
