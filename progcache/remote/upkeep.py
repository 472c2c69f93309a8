"""Filling, measuring and purging a shared store of any kind."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, NamedTuple

from progcache.model import limits, reasons
from progcache.model.entry import is_of_another_build
from progcache.model.errors import Error, Fault
from progcache.model.record import Purged, Record, Totals, in_batches, totals_of
from progcache.remote import hints
from progcache.remote.tier import Summary, Tier, portable
from progcache.store import Store

if TYPE_CHECKING:
    from progcache.remote.signing import Signer


class Pushed(NamedTuple):
    uploaded: int
    present: int


class SharedStats(NamedTuple):
    entries: int
    size_bytes: int
    writable: bool
    modules: Totals
    devices: Totals


def upload(tier: Tier, batch: list[Record], signer: Signer | None, new: hints.Hints) -> int:
    """Returns how many were sent. A reader sends nothing, which is ordinary."""
    if hindrance := tier.hindrance():
        raise Fault(reasons.REMOTE_DOWN, hindrance)
    if not tier.may_write():
        return 0
    whole = {record.label.key: record for record in batch if record.is_whole}
    for key in () if signer else tier.summaries(list(whole)):
        # Replacing a signed entry would take it from every reader that checks.
        if (found := tier.read(key)) and found.signature and found.entry.is_whole(key):
            del whole[key]
    tier.upload([portable(record, signer) for record in whole.values()])
    tier.upload_hints(new)
    return len(whole)


def push(tier: Tier, destination: str, store: Store, pattern: str, signer: Signer | None) -> Pushed:
    def is_there(record: Record, there: Summary | None) -> bool:
        if there is None or (entry := record.entry) is None:
            return False
        is_better = entry.machine_code and not there.has_machine_code
        if is_better or is_of_another_build(entry.provenance, there.provenance):
            return False
        if not signer:
            return True
        found = tier.read(key := record.label.key)
        return bool(found and signer.has_signed(key, found.entry, found.signature))

    _require_writing(tier)
    uploaded = present = 0
    matching = {listed.key for listed in store.catalog.listing(pattern)}
    for batch in in_batches(store.catalog.records(sorted(matching))):
        keys = [record.label.key for record in batch]
        held = tier.summaries(keys)
        new = [record for record in batch if not is_there(record, held.get(record.label.key))]
        sent = upload(tier, new, signer, hints.of(store.catalog, keys, matching.__contains__))
        uploaded += sent
        present += len(batch) - sent
        if not store.readonly:
            store.tasks.finish_uploads(destination, batch, ours_only=False)
    return Pushed(uploaded, present)


def stats(tier: Tier) -> SharedStats:
    writable = tier.may_write() and not tier.hindrance()
    modules, devices = totals_of(tier.listing("*"))
    for totals in (*modules.values(), *devices.values()):
        del totals["hits"]  # most readers cannot write, so none are counted
    count, size = (sum(t[name] for t in modules.values()) for name in ("entries", "size_bytes"))
    return SharedStats(count, size, writable, modules, devices)


def purge(
    tier: Tier, pattern: str, older_than: float | None, max_size: int | None, dry_run: bool
) -> Purged:
    """Of the matching entries: those too old, and the least recently used beyond the size."""
    if not dry_run:
        _require_writing(tier)
    excess = 0 if max_size is None else sum(e.size_bytes for e in tier.listing("*")) - max_size
    cutoff = time.time() - older_than if older_than is not None else 0.0
    everything = older_than is None and max_size is None
    doomed, freed = [], 0
    for last_used, size, key in sorted(
        (each.last_used, each.size_bytes, each.key) for each in tier.listing(pattern)
    ):
        if everything or last_used <= cutoff or freed < excess:
            doomed.append(key)
            freed += size
    if not dry_run:
        for start in range(0, len(doomed), limits.BATCH_ROWS):
            tier.remove(doomed[start : start + limits.BATCH_ROWS])
        tier.tidy()
    return Purged(len(doomed), freed, [], dry_run)


def _require_writing(tier: Tier) -> None:
    if not tier.may_write():
        raise Error(f"this role may only read {tier.name}")
    if hindrance := tier.hindrance():
        raise Error(hindrance)
