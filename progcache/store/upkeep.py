"""Importing into a local store, purging it and verifying it, while programs use it."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from progcache.store import eviction, location, old_formats
from progcache.store.connection import connect
from progcache.store.files import (
    ALL_FILES,
    DAMAGED,
    MARKER,
    is_marked,
    remove_files,
    remove_if_stamped,
    remove_tags,
)
from progcache.store.history import OFFSET
from progcache.store.journal import SCANS
from progcache.store.queries import Queries
from progcache.store.read import DATABASE, ERRORS, formats_of
from progcache.store.repair import (
    Damaged,
    DiskFull,
    has_only_foreign_tables,
    rewrite_without,
    set_aside,
)
from progcache.store.write import Store, drop_tasks, write_record
from progcache.system import locks, staging
from progcache.unpatched import os, time
from progcache.values import reasons
from progcache.values.entry import Provenance, outdates
from progcache.values.recipe import Recipe
from progcache.values.record import Listed, Purged, Record, as_number, in_batches, size_of
from progcache.values.verdict import Fault, Reason


class Imported(NamedTuple):
    added: int
    present: int
    too_large: int
    evicted: int  # entries removed to make room, which may include some that were just added


class Verified(NamedTuple):
    checked: int
    damaged: list[str]
    store_damage: str | None
    repaired: bool


class Upkeep:
    def __init__(self, store: Store) -> None:
        self._store, self._directory = store, store.directory
        self._select, self._catalog = store.reader.select, store.catalog

    def reset_counters(self) -> None:
        if self._store.has_files:
            with self._store.writing() as connection:
                connection.execute("DELETE FROM counters WHERE name NOT LIKE ?", (OFFSET + "%",))
                connection.execute("DELETE FROM modules")

    def try_writing(self) -> None:
        self._store.check_cap()
        self._store.fold_journal()

    def merge(self, records: Iterable[Record]) -> Imported:
        self._store.check_cap()
        added = present = too_large = 0
        removals_before = self._last_removal()
        for batch in in_batches(records, size_of):
            new, in_batch = [], dict[str, Provenance | None]()
            for record in batch:
                key = record.label.key
                record = record.placed(in_batch.get(key) or self._catalog.provenance(key))
                if record.entry and record.is_whole and self._adds_something(record):
                    new.append(record)
                    in_batch[record.label.key] = record.entry.provenance
            if fitting := list(filter(self._store.fits, new)):
                with self._store.writing(evict=True) as connection:
                    for record in fitting:
                        write_record(connection, record)
                    drop_tasks(connection, (record.label.key for record in fitting))
            added += len(fitting)
            too_large += len(new) - len(fitting)
            present += len(batch) - len(new)
        evicted = self._last_removal() - removals_before
        return Imported(added, present, too_large, max(evicted, 0))

    def purge(
        self,
        pattern: str,
        older_than: float | None,
        stale: set[str] | None,
        dry_run: bool,
    ) -> Purged:
        """If `stale` is given, only those keys may go."""
        cutoff = None if older_than is None else time.time() - older_than
        doomed = {
            listed.key: listed.size_bytes
            for listed in self._catalog.queries.listing(pattern)
            if (stale is None or listed.key in stale)
            and (cutoff is None or listed.last_used <= cutoff)
        }
        whole_stores = pattern == "*" and stale is None
        hosts = _unseen_hosts(self._directory, cutoff) if cutoff and whole_stores else []
        if not dry_run:
            staging.sweep()
        if not dry_run and (hosts or self._store.has_files):
            self._purge(doomed, hosts)
        return Purged(len(doomed), sum(doomed.values()), [*map(os.path.basename, hosts)], dry_run)

    def verify(self, repair: bool) -> Verified:
        """Open the store with `may_repair=False`, or reading would set a damaged database aside."""
        try:
            checked, damaged = self._check()
        except Damaged as fault:
            if repair:
                if self._store.readonly:
                    raise Fault(reasons.READ_ONLY, "cannot repair a read-only store") from None
                self._store.writer.close()
                set_aside(self._store.reader)
            return Verified(0, [], fault.damage, repair)
        if repair and damaged:
            self._remove({each.key: each.size_bytes for each in damaged}, reasons.DAMAGED_ENTRY)
        return Verified(
            checked, sorted(each.label for each in damaged), None, repair and bool(damaged)
        )

    def _purge(self, sizes: dict[str, int], hosts: list[str]) -> None:
        if not self._store.readonly:  # delete files first, because a full disk needs the room
            remove_if_stamped(self._directory, DAMAGED, SCANS)
            for host in hosts:
                locks.sweep(host, older_than=0.0)
                with suppress(OSError):  # the folder stays if anything else is in it
                    remove_files(host, *ALL_FILES, *old_formats.FILES, MARKER)
                    remove_tags(host)
                    os.rmdir(host)
        try:
            self._remove(sizes, reasons.PURGED)
        except DiskFull:
            if sizes:
                rewrite_without(self._store.writer, set(sizes))

    def _check(self) -> tuple[int, list[Listed]]:
        for (verdict,) in self._select("PRAGMA integrity_check(1)"):
            if verdict != "ok":
                raise Damaged(self._store.reader.path, " ".join(str(verdict).split()))
        checked, damaged = 0, []
        for listed, record in self._catalog.with_records(self._catalog.queries.listing(), True):
            checked += 1
            recipe = record.recipe if record else self._catalog.encoded_recipe(listed.key)
            if (record and not record.is_whole) or (recipe and not Recipe.decode(recipe)):
                damaged.append(listed)
        return checked, damaged

    def _adds_something(self, record: Record) -> bool:
        ours = self._catalog.whole_entry(record.label.key)
        if not ours or (record.entry and record.entry.machine_code and not ours.machine_code):
            return True
        if record.signer and not self._catalog.has_proven_origin(record.label.key):
            return True
        if record.entry and outdates(record.entry.provenance, ours.provenance):
            return True
        return bool(record.recipe and not self._catalog.encoded_recipe(record.label.key))

    def _remove(self, sizes: dict[str, int], reason: Reason) -> None:
        """Takes the entries' sizes by key. It begins at the file's end, so no page has to move."""
        is_many = len(list(in_batches(sizes, sizes.__getitem__))) > 1
        # No index has both columns, so the rows come as they lie. An old format has no rowid.
        rows = self._select("SELECT key, hits FROM entries") if is_many else []
        keys = dict.fromkeys(key for key, _ in reversed(rows) if key in sizes) | sizes
        for batch in list(in_batches(keys, sizes.__getitem__)) or [[]]:
            with self._store.writing() as connection:
                Queries.on(connection).remove(batch)
                eviction.note_removed(connection, batch, reason)
        self._store.writer.checkpoint(patient=True)
        locks.sweep(self._directory, older_than=0.0)

    def _last_removal(self) -> int:
        return sum(int(as_number(id_)) for (id_,) in self._select("SELECT max(id) FROM removals"))


def _unseen_hosts(directory: str, cutoff: float) -> list[str]:
    hosts, ours = os.path.split(directory)
    if not location.is_per_host(directory) or not os.path.isdir(hosts):
        return []
    unseen = []
    for host in (os.path.join(hosts, name) for name in sorted(os.listdir(hosts)) if name != ours):
        with suppress(OSError, ValueError):
            # Every build on a host touches its journal.
            names = {*ALL_FILES, *old_formats.JOURNALS}.intersection(os.listdir(host))
            seen = max(os.path.getmtime(os.path.join(host, name)) for name in names)
            if seen <= cutoff and not os.path.islink(host) and _holds_a_store(host):
                unseen.append(host)
    return unseen


def _holds_a_store(folder: str) -> bool:
    path = os.path.join(folder, DATABASE)
    with suppress(*ERRORS), closing(connect(path, "immutable=1")) as connection:
        return bool(formats_of(connection)) and not has_only_foreign_tables(connection)
    return is_marked(folder)
