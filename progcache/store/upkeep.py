"""A local store as a whole: figures, merging, purging and verifying, beside running programs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from progcache.model import limits, reasons, trust
from progcache.model.entry import is_of_another_build
from progcache.model.errors import Fault
from progcache.model.outcomes import Reason
from progcache.model.recipe import Recipe
from progcache.model.record import Purged, Record, Totals, in_batches, totals_of
from progcache.store import (
    damage,
    eviction,
    files,
    format_1,
    journal,
    location,
    locks,
    replacing,
    scratch,
    tasks,
)
from progcache.store.catalog import Catalog, number
from progcache.store.database import DiskFull
from progcache.store.tables import BUILD, Tables


class Stats(NamedTuple):
    directory: str
    per_host: bool
    size_bytes: int
    max_size_bytes: int
    entries: int
    pending: int
    failed: int
    uploads: int
    hits: int
    misses: int
    bypasses: int
    hit_rate: float | None
    seconds_avoided: float
    seconds_spent: float
    reasons: dict[str, int]
    modules: Totals
    devices: Totals


class Imported(NamedTuple):
    added: int
    present: int
    too_large: int
    evicted: int  # to make room, perhaps among those just added


class Verified(NamedTuple):
    checked: int
    damaged: list[str]
    store_damage: str | None
    repaired: bool


class Upkeep:
    def __init__(self, tables: Tables, trusted: trust.Trusted) -> None:
        self._tables, self._directory = tables, tables.directory
        self._select, self._catalog = tables.reader.select, Catalog(tables.reader, trusted)

    def stats(self) -> Stats:
        counted = {str(n): number(v) for n, v in self._select("SELECT name, value FROM counters")}
        hits, misses, bypasses = (int(counted.get(n, 0)) for n in ("hits", "misses", "bypasses"))
        building = f"key IN (SELECT key FROM tasks WHERE kind = '{BUILD}')"
        modules, devices = totals_of(self._catalog.listing())
        return Stats(
            directory=self._directory,
            per_host=location.is_per_host(self._directory),
            size_bytes=files.size_on_disk(self._directory),
            max_size_bytes=self._tables.max_size,
            entries=sum(totals["entries"] for totals in modules.values()),
            pending=self._number(f"count(*) FROM entries WHERE state = 'pending' OR {building}"),
            failed=self._number("count(*) FROM entries WHERE state = 'failed'"),
            uploads=tasks.Tasks(self._tables, os.getpid()).count_uploads(),
            hits=hits,
            misses=misses,
            bypasses=bypasses,
            hit_rate=hits / (hits + misses + bypasses) if hits + misses + bypasses else None,
            seconds_avoided=round(counted.get("seconds_avoided", 0.0), 6),
            seconds_spent=round(counted.get("seconds_spent", 0.0), 6),
            reasons={
                name.removeprefix(journal.REASON): int(value)
                for name, value in sorted(counted.items(), key=lambda item: -item[1])
                if name.startswith(journal.REASON)
            },
            modules=modules,
            devices=devices,
        )

    def reset_counters(self) -> None:
        if self._tables.in_use:
            with self._tables.writing() as connection:
                connection.execute(
                    "DELETE FROM counters WHERE name NOT LIKE ?", (journal.OFFSET + "%",)
                )

    def try_writing(self) -> None:
        self._tables.check_cap()
        self._tables.fold()

    def merge(self, records: Iterable[Record]) -> Imported:
        self._tables.check_cap()
        added = present = too_large = 0
        removals_before = self._number("max(id) FROM removals")
        for batch in in_batches(records):
            new = [record for record in batch if record.is_whole and self._adds_something(record)]
            if fitting := list(filter(self._tables.fits, new)):
                with self._tables.writing(evict=True) as connection:
                    for record in fitting:
                        files.write_record(connection, record)
                    tasks.drop(connection, (record.label.key for record in fitting))
            added += len(fitting)
            too_large += len(new) - len(fitting)
            present += len(batch) - len(new)
        evicted = self._number("max(id) FROM removals") - removals_before
        return Imported(added, present, too_large, max(evicted, 0))

    def purge(
        self,
        pattern: str,
        older_than: float | None,
        drivers_here: Mapping[str, str] | None,
        dry_run: bool,
    ) -> Purged:
        """With `drivers_here`, which gives each one's platform, only stale entries go."""
        cutoff = None if older_than is None else time.time() - older_than
        stale = None if drivers_here is None else self._catalog.of_other_versions(drivers_here)
        doomed = {
            listed.key: listed.size_bytes
            for listed in self._catalog.listing(pattern)
            if (stale is None or listed.key in stale)
            and (cutoff is None or listed.last_used <= cutoff)
        }
        whole_stores = pattern == "*" and drivers_here is None
        hosts = _unseen_hosts(self._directory, cutoff) if cutoff and whole_stores else []
        if not dry_run:
            scratch.sweep()
        if not dry_run and (hosts or self._tables.in_use):
            self._purge(set(doomed), hosts)
        return Purged(len(doomed), sum(doomed.values()), [host.name for host in hosts], dry_run)

    def verify(self, repair: bool) -> Verified:
        """Needs a store that does not repair itself."""
        try:
            checked, damaged = self._check()
        except Fault as fault:
            if fault.reason is not reasons.DAMAGED_STORE:
                raise
            if repair:
                if self._tables.reader.readonly:
                    raise Fault(reasons.READ_ONLY, "cannot repair a read-only store") from None
                self._tables.writer.close()
                self._tables.reader.set_aside()
            return Verified(0, [], fault.detail.partition("; run")[0], repair)
        if repair and damaged:
            self._remove(list(damaged), reasons.DAMAGED_ENTRY)
        return Verified(checked, sorted(damaged.values()), None, repair and bool(damaged))

    def _purge(self, keys: set[str], hosts: list[Path]) -> None:
        if not self._tables.writer.readonly:  # first, since a full disk needs the room
            files.remove_if_stamped(self._directory, files.DAMAGED, files.SCANS)
            for host in hosts:
                locks.sweep(str(host), older_than=0.0)
                with suppress(OSError):  # the folder stays if anything else is in it
                    replacing.remove(str(host), *files.ALL, *format_1.FILES, files.MARKER)
                    host.rmdir()
        try:
            self._remove(list(keys), reasons.PURGED)
        except DiskFull:
            if keys:
                self._tables.writer.rewrite_without(keys)

    def _check(self) -> tuple[int, dict[str, str]]:
        for (verdict,) in self._select("PRAGMA integrity_check(1)"):
            if verdict != "ok":
                words, path = " ".join(str(verdict).split()), self._tables.reader.path
                raise Fault(reasons.DAMAGED_STORE, f"{path} is damaged ({words})")
        checked, damaged = 0, {}
        for listed in self._catalog.listing():
            checked += 1
            recipe = self._catalog.encoded_recipe(listed.key)
            whole = all(record.is_whole for record in self._catalog.records([listed.key]))
            if not whole or (recipe and not Recipe.decode(recipe)):
                damaged[listed.key] = f"{listed.module}/{listed.name}"
        return checked, damaged

    def _adds_something(self, record: Record) -> bool:
        ours = self._catalog.whole_entry(record.label.key)
        if not ours or (record.entry and record.entry.machine_code and not ours.machine_code):
            return True
        if record.signer and not self._catalog.has_proven_origin(record.label.key):
            return True
        if record.entry and is_of_another_build(record.entry.provenance, ours.provenance):
            return True
        return bool(record.recipe and not self._catalog.encoded_recipe(record.label.key))

    def _remove(self, keys: list[str], reason: Reason) -> None:
        for start in range(0, len(keys) or 1, limits.REMOVAL_ROWS):
            with self._tables.writing() as connection:
                eviction.remove(connection, keys[start : start + limits.REMOVAL_ROWS], reason)
        self._tables.writer.checkpoint(patient=True)
        locks.sweep(self._directory, older_than=0.0)

    def _number(self, of_what: str) -> int:
        return sum(int(number(value)) for (value,) in self._select(f"SELECT {of_what}"))


def _unseen_hosts(directory: str, cutoff: float) -> list[Path]:
    ours = Path(directory)
    if not location.is_per_host(directory) or not ours.parent.is_dir():
        return []
    unseen = []
    for host in sorted(ours.parent.iterdir()):
        with suppress(OSError, ValueError):
            # Every build on a host touches its journal.
            names = (*files.ALL, *format_1.JOURNALS)
            seen = max(os.path.getmtime(path) for path in host.iterdir() if path.name in names)
            if host != ours and seen <= cutoff and not host.is_symlink() and _holds_a_store(host):
                unseen.append(host)
    return unseen


def _holds_a_store(folder: Path) -> bool:
    path = str(folder / files.DATABASE)
    with suppress(*files.ERRORS), closing(files.connect(path, "immutable=1")) as connection:
        return bool(files.formats_of(connection)) and not damage.has_only_foreign_tables(connection)
    return replacing.is_marked(str(folder))
