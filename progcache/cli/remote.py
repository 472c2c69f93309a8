from __future__ import annotations

from argparse import Namespace
from contextlib import closing

from progcache.cli import OK, output
from progcache.cli import upkeep as local
from progcache.cli.bundles import say_each, say_unsigned
from progcache.cli.common import finish_pending, local_store, nothing_matches
from progcache.cli.stats import groups
from progcache.model import settings
from progcache.model.errors import BadValue
from progcache.remote import destination_of, open_tier, signer_of, upkeep
from progcache.remote.tier import Tier
from progcache.store.files import FORMAT


def init(arguments: Namespace) -> int:
    with _shared() as shared:
        shared.init()
    if arguments.json:
        output.as_json({"format": FORMAT})
    else:
        output.say(f"Ready: {shared.name}, format {FORMAT}.")
    return OK


def push(arguments: Namespace) -> int:
    with _shared() as shared:
        store, chosen = local_store(), settings.load()
        destination, signer = (
            destination_of(chosen.remote),
            signer_of(chosen.signing_key, chosen.trusted_keys),
        )
        finish_pending(store, arguments.pattern)
        pushed = upkeep.push(shared, destination, store, arguments.pattern, signer)
    if arguments.json:
        output.as_json(pushed._asdict())
    else:
        output.say(f"Uploaded {output.entries(pushed.uploaded)}; {pushed.present} already there.")
        say_unsigned(pushed.unsigned)
        say_each("not replaced", pushed.not_replaced)
        if pushed.not_replaced:
            output.say("The server forbids overwriting, or its entry is signed and ours is not.")
            output.say("To replace such an entry, run `progcache remote purge` on it first.")
    return OK


def stats(arguments: Namespace) -> int:
    with _shared() as shared:
        found = upkeep.stats(shared)
    if arguments.json:
        output.as_json(found._asdict())
    else:
        output.say(
            f"{output.entries(found.entries)} ({output.size(found.size_bytes)}) in {shared.name}."
        )
        output.say(f"This role may {'read and write' if found.writable else 'only read'}.")
        groups(found.modules, found.devices, hits=False)
    return OK


def purge(arguments: Namespace) -> int:
    given, age = arguments.max_size, local.age(arguments)
    size = None if given is None else settings.parse_size(given, "--max-size")
    has_condition = bool(arguments.pattern.strip("*/")) or size is not None or age is not None
    if has_condition and arguments.all:
        raise BadValue("--all removes every entry, so it takes no pattern, age or size")
    if not (has_condition or arguments.all or arguments.dry_run):
        raise BadValue(
            "that would empty the shared store for everyone; give a pattern, --older-than or "
            "--max-size, or --all if you mean it"
        )
    with _shared() as shared:
        purged = upkeep.purge(shared, arguments.pattern, age, size, arguments.dry_run)
        if not purged.entries and not any(shared.listing(arguments.pattern)):
            nothing_matches(arguments.pattern)
    return local.report(arguments, purged)


def _shared() -> closing[Tier]:
    url = settings.load().remote
    if url is None:
        raise BadValue(f"set PROGCACHE_REMOTE to {settings.KINDS_OF_REMOTE}")
    return closing(open_tier(url))
