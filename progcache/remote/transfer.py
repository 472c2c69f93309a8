"""Writing bundles, and merging them into the local store."""

from __future__ import annotations

import hashlib
import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from progcache.model import limits
from progcache.model.errors import Error
from progcache.model.record import Record
from progcache.remote.bundle import APPLICATION_ID, Bundle
from progcache.remote.tier import portable
from progcache.store import Store, files, format_1, scratch
from progcache.store.upkeep import Imported

if TYPE_CHECKING:
    from progcache.remote.signing import Signer

# A bundle ends with the SHA-256 of all before it. SQLite reads only the pages that it knows of.
_SEAL_LENGTH = 32


class Exported(NamedTuple):
    file: str
    entries: int
    size_bytes: int
    skipped: list[str]  # matching programs that have no whole binary


def export(
    store: Store, path: str, pattern: str, with_recipes: bool, signer: Signer | None
) -> Exported:
    path = os.path.realpath(path)
    try:
        if os.path.exists(path) and not _was_a_bundle(path):
            raise Error(f"{path} exists and is not a bundle; remove it or choose another name")
        with scratch.temporary(os.path.dirname(path)) as work:
            draft = os.path.join(work, "bundle")
            count, skipped = _write(store, draft, pattern, with_recipes, signer)
            if not count and os.path.exists(path) and os.path.getsize(path):
                raise Error(f"there is no entry to export, so {path} is left as it is")
            with open(draft, "r+b") as file:
                file.write(_digest(file, os.path.getsize(draft)))
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, path)
    except (OSError, sqlite3.Error) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None
    return Exported(path, count, os.path.getsize(path), skipped)


def _was_a_bundle(path: str) -> bool:
    """A mistyped name must not cost the user a file."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        header = file.read(72)
    return not header or header[68:] == APPLICATION_ID.to_bytes(4, "big")


def _write(
    store: Store, path: str, pattern: str, with_recipes: bool, signer: Signer | None
) -> tuple[int, list[str]]:
    count, skipped, catalog = 0, [], store.catalog
    with closing(files.connect(path, "mode=rwc")) as bundle:
        bundle.executescript(
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA journal_mode = OFF; "
            f"PRAGMA synchronous = OFF;\n{files.snapshot()}\nBEGIN"
        )
        for listed in catalog.listing(pattern):
            record = next(catalog.records([listed.key], with_recipes), None)
            if record and record.is_whole:
                files.write_record(bundle, record := portable(record, signer))
                if record.signature:
                    row = (listed.key, record.signature)
                    bundle.execute("INSERT INTO signatures VALUES (?, ?)", row)
                count += 1
            else:
                why = "damaged-entry" if record else listed.reason or listed.state
                skipped.append(f"{listed.module}/{listed.name} ({why})")
        bundle.commit()
    return count, skipped


def check(path: str, trusted: Collection[bytes] = ()) -> None:
    """Raises unless every byte of the bundle is as it was written, and every entry is trusted."""
    with closing(Bundle(path)) as bundle, bundle.reading(), open(path, "rb") as file:
        if _digest(file, os.path.getsize(path) - _SEAL_LENGTH) != file.read():
            raise bundle.refusal("is damaged")
    for _ in _records([path], trusted) if trusted else ():
        pass


def merge(store: Store, paths: Sequence[str], trusted: Collection[bytes] = ()) -> Imported:
    for path in paths:
        check(path, trusted)
    return store.upkeep.merge(_records(paths, trusted))


def _records(paths: Sequence[str], trusted: Collection[bytes]) -> Iterator[Record]:
    for path in paths:
        with closing(Bundle(path, trusted)) as bundle:
            for record in filter(None, (bundle.record(each.key) for each in bundle.listing("*"))):
                recipe = record.recipe and format_1.masked_recipe(record.recipe)
                signer = (
                    record.signer if trusted else None
                )  # a bundle's own word counts for nothing
                yield record._replace(recipe=recipe, origin="imported", signer=signer)


def _digest(file: BinaryIO, size: int) -> bytes:
    state = hashlib.sha256()
    while size > 0 and (block := file.read(min(size, limits.MIB))):
        state.update(block)
        size -= len(block)
    return state.digest()
