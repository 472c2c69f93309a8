"""The commands that share entries: `export`, `import`, `keygen` and `remote`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from contextlib import closing

from progcache.bundles import transfer
from progcache.cli import listing, output
from progcache.cli.common import (
    age,
    local_store,
    matching,
    nothing_matches,
    say_own_binaries,
    show_purged,
    show_totals,
)
from progcache.cli.terminal import OK
from progcache.cli.wait import finish_pending
from progcache.errors import BadValue, Error
from progcache.remote import upkeep
from progcache.remote.tier import Tier
from progcache.remote.urls import destination_of, open_tier
from progcache.settings import load, parsers
from progcache.settings.parsers import absolute
from progcache.store.portable import open_signer
from progcache.store.read import FORMAT


def export(arguments: Namespace) -> int:
    store, path = local_store(), absolute(arguments.file, "FILE")
    signer = open_signer(store.settings)
    finish_pending(store, matching(store, arguments.pattern))
    exported = transfer.export(store, path, arguments.pattern, arguments.recipes, signer)
    if arguments.json:
        output.as_json(exported._asdict())
    else:
        for program in exported.skipped:
            output.line(f"left out, with no binary: {program}")
        size = output.size(exported.size_bytes)
        output.line(f"Wrote {output.entries(exported.entries)} to {exported.file} ({size}).")
        if exported.kept:
            output.line(f"That includes {output.entries(exported.kept)} kept from the old file.")
        _say_unsigned(exported.unsigned)
        say_own_binaries(store, arguments.pattern)
    return OK


def _say_each(what: str, programs: list[str]) -> None:
    for program, count in Counter(programs).items():
        output.line(f"{what}: {program} ({count} entries)" if count > 1 else f"{what}: {program}")


def _say_unsigned(programs: list[str]) -> None:
    _say_each("not signed", programs)
    if programs:
        output.line("Only what this machine built or verified is signed. To build those here,")
        output.line("run the program again with the signing key set.")


def merge(arguments: Namespace) -> int:
    paths = [absolute(file, "FILE") for file in arguments.files]
    imported = transfer.merge(local_store(repair=True), paths, load().trusted_keys)
    if arguments.json:
        output.as_json(imported._asdict())
    else:
        large = f"; {imported.too_large} too large for the size cap" if imported.too_large else ""
        output.line(
            f"Added {output.entries(imported.added)}; {imported.present} already there{large}."
        )
        if imported.evicted:
            output.line(f"Removed {output.entries(imported.evicted)} to stay under the size cap.")
    return OK


def keygen(arguments: Namespace) -> int:
    from progcache.store import signing

    path = absolute(arguments.file, "FILE")
    public = signing.make_pair(path)
    if arguments.json:
        output.as_json({"file": path, "public_file": f"{path}.pub", "public_key": public})
    else:
        output.line(f"Wrote {path}, for PROGCACHE_SIGNING_KEY. Keep it secret.")
        output.line(f"Wrote {path}.pub, for PROGCACHE_TRUSTED_KEYS: {public}")
    return OK


def remote_init(arguments: Namespace) -> int:
    with _shared(writes=True) as shared:
        shared.init()
    if arguments.json:
        output.as_json({"format": FORMAT})
    else:
        output.line(f"Ready: {shared.name}, format {FORMAT}.")
    return OK


def remote_push(arguments: Namespace) -> int:
    with _shared(writes=True) as shared:
        store = local_store()
        destination, signer = destination_of(store.settings), open_signer(store.settings)
        finish_pending(store, matching(store, arguments.pattern))
        pushed = upkeep.push(shared, destination, store, arguments.pattern, signer)
    if arguments.json:
        output.as_json(pushed._asdict())
    else:
        output.line(f"Uploaded {output.entries(pushed.uploaded)}; {pushed.present} already there.")
        _say_unsigned(pushed.unsigned)
        _say_each("left out, as it is damaged", pushed.damaged)
        _say_each("not replaced", pushed.not_replaced)
        if pushed.not_replaced:
            output.line("The server forbids overwriting, or its entry is signed and ours is not.")
            output.line("To replace such an entry, run `progcache remote purge` on it first.")
    return OK


def remote_list(arguments: Namespace) -> int:
    with _shared() as shared:  # most readers cannot write, so no hits are counted there
        return listing.show(arguments, shared.listing(arguments.pattern), None, ("Variant", "Hits"))


def remote_stats(arguments: Namespace) -> int:
    with _shared() as shared:
        found = upkeep.stats(shared)
    if arguments.json:
        output.as_json(found._asdict())
    else:
        output.line(
            f"{output.entries(found.entries)} ({output.size(found.size_bytes)}) in {shared.name}."
        )
        output.line(f"You may {'read and write' if found.writable else 'only read'}.")
        show_totals(found.modules, found.devices)
    return OK


def remote_purge(arguments: Namespace) -> int:
    given, unused = arguments.max_size, age(arguments)
    size = None if given is None else parsers.parse_size(given, "--max-size")
    has_condition = bool(arguments.pattern.strip("*/")) or size is not None or unused is not None
    if has_condition and arguments.all:
        raise BadValue("--all removes every entry, so it takes no pattern, age or size")
    if not (has_condition or arguments.all or arguments.dry_run):
        raise BadValue(
            "that would empty the shared store for everyone; give a pattern, --older-than or "
            "--max-size, or --all if you mean it"
        )
    with _shared(writes=not arguments.dry_run) as shared:
        purged = upkeep.purge(shared, arguments.pattern, unused, size, arguments.dry_run)
        if not purged.entries and not any(shared.listing(arguments.pattern)):
            nothing_matches(arguments.pattern)
    return show_purged(arguments, purged)


def _shared(writes: bool = False) -> closing[Tier]:
    chosen = load()
    if chosen.remote is None:
        raise BadValue(f"set PROGCACHE_REMOTE to {parsers.KINDS_OF_REMOTE}")
    if writes and chosen.remote_readonly:
        raise Error(f"{chosen.named('remote_readonly')} is set, so the shared store is not changed")
    return closing(open_tier(chosen.remote, chosen.remote_readonly))
