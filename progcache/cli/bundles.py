from __future__ import annotations

from argparse import Namespace
from collections import Counter

from progcache.cli import OK, output
from progcache.cli.common import finish_pending, local_store
from progcache.model.settings import absolute, load
from progcache.remote import signer_of, transfer


def export(arguments: Namespace) -> int:
    store, path = local_store(), absolute(arguments.file, "FILE")
    signer = signer_of(load().signing_key, store.trusted)
    finish_pending(store, arguments.pattern)
    exported = transfer.export(store, path, arguments.pattern, arguments.recipes, signer)
    if arguments.json:
        output.as_json(exported._asdict())
    else:
        for program in exported.skipped:
            output.say(f"left out, with no binary: {program}")
        size = output.size(exported.size_bytes)
        output.say(f"Wrote {output.entries(exported.entries)} to {exported.file} ({size}).")
        if exported.kept:
            output.say(f"That includes {output.entries(exported.kept)} kept from the old file.")
        say_unsigned(exported.unsigned)
    return OK


def say_each(what: str, programs: list[str]) -> None:
    for program, count in Counter(programs).items():
        output.say(f"{what}: {program}" + f" ({count} entries)" * (count > 1))


def say_unsigned(programs: list[str]) -> None:
    say_each("not signed", programs)
    if programs:
        output.say("Only what this machine built or verified is signed. To build those here, set")
        output.say("PROGCACHE_TRUSTED_KEYS to your own public key, and run the program again.")


def merge(arguments: Namespace) -> int:
    paths = [absolute(file, "FILE") for file in arguments.files]
    imported = transfer.merge(local_store(repair=True), paths, load().trusted_keys)
    if arguments.json:
        output.as_json(imported._asdict())
    else:
        large = f"; {imported.too_large} too large for the size cap" if imported.too_large else ""
        output.say(
            f"Added {output.entries(imported.added)}; {imported.present} already there{large}."
        )
        if imported.evicted:
            output.say(f"To stay under the size cap, {output.entries(imported.evicted)} had to go.")
    return OK
