"""Bundles as a whole: listing and checking one, writing one, and merging some into the store."""

from __future__ import annotations

import hashlib
import heapq
import sqlite3
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from progcache import limits
from progcache.bundles.bundle import APPLICATION_ID, Bundle
from progcache.bundles.records import checked, record_in
from progcache.errors import Error
from progcache.settings.parsers import Trusted
from progcache.store.catalog import Catalog
from progcache.store.connection import connect
from progcache.store.files import snapshot
from progcache.store.portable import masked_recipe, portable
from progcache.store.upkeep import Imported, Upkeep
from progcache.store.write import Store, write_record
from progcache.system import scratch
from progcache.system.files import Draft
from progcache.system.locks import FileLock, lock_path
from progcache.unpatched import open, os
from progcache.values.entry import clashes, digest, key_beside
from progcache.values.record import Listed, Record
from progcache.values.verdict import Fault, Untrusted

if TYPE_CHECKING:
    from progcache.store.signing import Signer

# A bundle ends with a seal: the SHA-256 of all before it. SQLite ignores bytes after its pages.
_SEAL_LENGTH = 32
_DAY = 86400
OLDEST_READER = 2  # the format of the oldest release that can read today's bundles


class Exported(NamedTuple):
    file: str
    entries: int
    size_bytes: int
    skipped: list[str]  # matching programs whose binary is missing or damaged
    kept: int  # how many of the entries were carried over from the old bundle
    unsigned: list[str]  # programs for which the signer cannot vouch


def export(
    store: Store, path: str, pattern: str, with_recipes: bool, signer: Signer | None
) -> Exported:
    """Writes a bundle. An existing bundle at `path` keeps its entries, its mode and its group.

    The bytes depend only on the entries, and on the day on which each was last used.
    """
    path = os.path.realpath(path)
    try:
        with scratch.temporary(os.path.dirname(path)) as work, _turn_to_write(path):
            while True:
                old = _status_of(path)
                draft = Draft(path, work)
                with closing(_NewBundle(draft.path, signer)) as writer:
                    has_old = old and (old.st_size or not stat.S_ISREG(old.st_mode))
                    if has_old:
                        _check_replaceable(path, with_recipes)
                    with closing(Bundle(path)) as bundle:
                        writer.add(
                            store.catalog, pattern, with_recipes, bundle if has_old else None
                        )
                    exported = writer.finish(path)
                _seal(draft.path, old)
                if _version(old) == _version(_status_of(path)):  # else another export wrote: redo
                    draft.put_in_place()
                    return exported._replace(size_bytes=os.path.getsize(path))
    except (OSError, sqlite3.Error) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def _turn_to_write(path: str) -> FileLock:
    """Waits for other exports to `path`. Goes on unlocked if locks fail or the holder stops."""
    folder, name = os.path.split(path)
    lock = FileLock(lock_path(folder, f"export-{digest(os.fsencode(name))[:32]}"))
    with suppress(Fault):
        lock.acquire(limits.WARM_SECONDS)
    return lock


def _version(status: os.stat_result | None) -> tuple[int, int] | None:
    return status and (status.st_ino, status.st_mtime_ns)


def _status_of(path: str) -> os.stat_result | None:
    return os.stat(path) if os.path.exists(path) else None


def _check_replaceable(path: str, with_recipes: bool) -> None:
    """Raises unless `path` is a bundle that can be kept whole, so a typo destroys no file."""
    try:
        check(path)
    except Fault as fault:
        advice = "was left as it is; choose another name for the bundle"
        raise Error(f"{fault.detail}, and {advice}") from None
    with closing(Bundle(path)) as bundle:
        if not with_recipes and any(Catalog(bundle).queries.listing(only_with_recipes=True)):
            raise Error(f"{path} holds source text; add --recipes to keep that, or remove the file")


class _NewBundle:
    def __init__(self, path: str, signer: Signer | None) -> None:
        self._signer = signer
        self._kept = 0  # how many entries are from the old bundle
        self._skipped: list[str] = []
        self._bundle = connect(path, "mode=rwc")
        self._bundle.executescript(
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA journal_mode = OFF; "
            f"PRAGMA cache_size = -{limits.BUNDLE_CACHE_BYTES // 1024}; "
            f"PRAGMA synchronous = OFF;\n{snapshot()}\nBEGIN; "
            f"UPDATE meta SET value = '{OLDEST_READER}' WHERE name = 'oldest_format'"
        )

    def add(self, catalog: Catalog, pattern: str, with_recipes: bool, old: Bundle | None) -> None:
        """Writes each key once and in order, with the old bundle's records and their signatures."""
        moved = _clashing(catalog, pattern, Catalog(old)) if old else {}

        def ours(listing: Iterable[Listed]) -> Iterator[tuple[str, tuple[Listed, Record | None]]]:
            for listed, record in catalog.with_records(listing, with_recipes):
                yield moved.get(listed.key, listed.key), (listed, record)

        staying = ours(each for each in catalog.queries.listing(pattern) if each.key not in moved)
        beside = ours(catalog.listing_of(sorted(moved, key=moved.__getitem__)))
        theirs = ((each.key, None) for each in (Catalog(old).queries.listing() if old else ()))
        by_key = itemgetter(0)  # listings come in that order, so none is held in memory
        for key, group in groupby(heapq.merge(staying, beside, theirs, key=by_key), by_key):
            found = [pair for _, pair in group]
            kept = record_in(old, key) if old and None in found else None
            listed, record = found[0] or (None, None)
            if record and old and record.label.key != key:
                record = record.placed(Catalog(old).provenance(record.label.key))
            new = portable(record, self._signer) if record and record.is_whole else None
            # An old entry is not replaced by one that lacks its signature or recipe.
            if new and (not kept or _extras_of(new) >= _extras_of(kept)):
                self._write(new)
            elif kept:
                self._write(_masked(kept)._replace(origin=None, signer=None))
                self._kept += 1
            elif listed and listed.state != "superseded":
                why = "damaged-entry" if record else listed.reason or listed.state
                self._skipped.append(f"{listed.module}/{listed.name} ({why})")

    def finish(self, file: str) -> Exported:
        ((count,),) = self._bundle.execute("SELECT count(*) FROM entries")
        rows = self._bundle.execute(
            "SELECT module || '/' || name FROM entries "
            "WHERE key NOT IN (SELECT key FROM signatures) ORDER BY 1"
        )
        unsigned = [label for (label,) in rows if self._signer]
        self._bundle.commit()
        return Exported(file, count, 0, self._skipped, self._kept, unsigned)

    def close(self) -> None:
        self._bundle.close()

    def _write(self, record: Record) -> None:
        key = record.label.key
        write_record(self._bundle, record._replace(last_used=_day_of_use(record)))
        if record.signature:
            self._bundle.execute("INSERT INTO signatures VALUES (?, ?)", (key, record.signature))


def _clashing(ours: Catalog, pattern: str, theirs: Catalog) -> dict[str, str]:
    """Maps each key that the old bundle has for another build of the driver to the key beside."""
    moved = {}
    for key in (each.key for each in ours.queries.listing(pattern)):
        if (made := ours.provenance(key)) and clashes(made, theirs.provenance(key)):
            moved[key] = key_beside(key, made.driver_build, made.c_library)
    return moved


def _day_of_use(record: Record) -> float:
    """An entry keeps its age through a bundle. A finer time would change with every hit."""
    day = (record.last_used or 0.0) // _DAY * _DAY
    return record.created if day <= record.created < day + _DAY else max(day, 1.0)


def _extras_of(record: Record) -> set[str]:
    return {name for name in ("signature", "recipe") if getattr(record, name)}


def _seal(draft: str, old: os.stat_result | None) -> None:
    with open(draft, "r+b") as file:
        file.write(_digest(file, os.path.getsize(draft)))
        file.flush()
        os.fsync(file.fileno())
    if old and hasattr(os, "chown"):
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, *owner)
        # If the group could not be kept, the new group must not get the old one's permissions.
        lost = 0 if os.stat(draft).st_gid == old.st_gid else stat.S_IRWXG
        with suppress(PermissionError):  # some file systems have no modes
            os.chmod(draft, stat.S_IMODE(old.st_mode) & ~lost)


def check(path: str, trusted: Trusted = None) -> None:
    """Raises unless every byte of the bundle is as it was written, and every entry is trusted."""
    with closing(Bundle(path)) as bundle, bundle.reading(), open(path, "rb") as file:
        if _digest(file, os.fstat(file.fileno()).st_size - _SEAL_LENGTH) != file.read():
            raise bundle.refusal("is damaged")
    if trusted is not None:
        for _ in _records([path], trusted):  # reading a record checks its signature
            pass


def merge(store: Store, paths: Sequence[str], trusted: Trusted = None) -> Imported:
    for path in paths:
        try:
            check(path, trusted)
        except Untrusted as error:
            raise Untrusted(error.reason, f"nothing was imported: {error.detail}") from None
    return Upkeep(store).merge(_records(paths, trusted))


def _records(paths: Sequence[str], trusted: Trusted) -> Iterator[Record]:
    for path in paths:
        with closing(Bundle(path, trusted)) as bundle:
            catalog = Catalog(bundle)
            for listed, record in catalog.with_records(catalog.queries.listing(), True):
                if record:
                    yield _masked(checked(bundle, listed.key, record))


def _masked(record: Record) -> Record:
    return record._replace(recipe=record.recipe and masked_recipe(record.recipe))


def _digest(file: BinaryIO, size: int) -> bytes:
    state = hashlib.sha256()
    while size > 0 and (block := file.read(min(size, limits.MIB))):
        state.update(block)
        size -= len(block)
    return state.digest()
