"""`purge` and `verify`."""

from __future__ import annotations

from argparse import Namespace

from progcache.api.cache import Cache
from progcache.cli import output
from progcache.cli.common import age, local_store, matching, show_purged
from progcache.cli.terminal import FAILED, OK
from progcache.store.upkeep import Upkeep


def purge(arguments: Namespace) -> int:
    store = local_store()  # raises if PROGCACHE_DIR cannot be a directory
    cache = Cache(strict=arguments.dry_run or None)  # a dry run must not even repair
    purged = cache.purge(
        arguments.pattern,
        older_than=age(arguments),
        stale=arguments.stale,
        dry_run=arguments.dry_run,
    )
    if not purged.entries:
        matching(store, arguments.pattern)
    return show_purged(arguments, purged)


def verify(arguments: Namespace) -> int:
    verified = Upkeep(local_store()).verify(arguments.repair)
    damaged = bool(verified.damaged or verified.store_damage)
    if arguments.json:
        output.as_json(verified._asdict())
    else:
        for program in verified.damaged:
            output.line(f"damaged: {program}")
        summary = f"Checked {output.entries(verified.checked)}: {len(verified.damaged)} damaged."
        output.line(verified.store_damage or summary)
        if damaged:
            gone = (
                "the store was set aside, and all of its entries"
                if verified.store_damage
                else "they"
            )
            mended = f"Repaired: {gone} will be built again."
            output.line(mended if verified.repaired else "Run `progcache verify --repair`.")
    return FAILED if damaged and not verified.repaired else OK
