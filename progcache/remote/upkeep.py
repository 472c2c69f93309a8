"""Filling, measuring and purging a shared store of any kind."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from progcache import limits
from progcache.errors import Error
from progcache.remote import hints
from progcache.remote.tier import Hints, Summary, Tier, persistently
from progcache.store.portable import portable
from progcache.store.queue import Tasks
from progcache.store.write import Store
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.entry import outdates
from progcache.values.record import Purged, Record, Totals, in_batches, size_of
from progcache.values.verdict import Fault

if TYPE_CHECKING:
    from progcache.store.signing import Signer


class Pushed(NamedTuple):
    uploaded: int
    present: int
    unsigned: list[str]  # programs for which the signer cannot vouch
    not_replaced: list[str]  # programs whose damaged, unsigned or outdated entry the server kept
    damaged: list[str]  # programs whose local entry is damaged, and was not sent


class SharedStats(NamedTuple):
    entries: int
    size_bytes: int
    writable: bool
    modules: Totals
    devices: Totals


# A record's key here, the record as the tier must take it, and what the tier has under its key.
_Offer = tuple[str, Record, Summary | None]


def upload(tier: Tier, batch: list[Record], signer: Signer | None, new: Hints) -> set[str]:
    """Returns the keys of the records that were written. Raises Denied for a reader."""
    return _write(tier, _offers(tier, [each for each in batch if each.is_whole]), signer, new)


def _write(tier: Tier, offers: list[_Offer], signer: Signer | None, new: Hints) -> set[str]:
    if hindrance := tier.hindrance():
        raise Fault(reasons.REMOTE_DOWN, hindrance)
    whole = {}
    for own_key, record, there in offers:
        record, key = portable(record, signer), record.label.key
        # An unsigned entry must not replace a signed one: readers that check would lose it.
        found = persistently(partial(tier.read, key)) if there and not record.signature else None
        if not (found and found.signature and found.entry.is_whole(key)):
            whole[own_key] = record
    written = tier.upload(list({each.label.key: each for each in whole.values()}.values()))
    tier.upload_hints(new)
    return {own_key for own_key, record in whole.items() if record.label.key in written}


def _offers(tier: Tier, batch: list[Record]) -> list[_Offer]:
    held = tier.summaries([record.label.key for record in batch])
    placed = {}
    for record in batch:
        there = held.get(record.label.key)
        placed[record.label.key] = record.placed(there.provenance if there else None)
    if moved := [each.label.key for key, each in placed.items() if each.label.key != key]:
        held |= tier.summaries(moved)
    return [(key, record, held.get(record.label.key)) for key, record in placed.items()]


def push(tier: Tier, destination: str, store: Store, pattern: str, signer: Signer | None) -> Pushed:
    def is_there(record: Record, there: Summary | None) -> bool:
        if there is None or (entry := record.entry) is None:
            return False
        is_better = entry.machine_code and not there.has_machine_code
        if is_better or outdates(entry.provenance, there.provenance):
            return False
        if not signer or not signer.vouches_for(record):
            return True
        key = record.label.key
        found = persistently(partial(tier.read, key))
        return bool(found and signer.has_signed(key, found.entry, found.signature))

    def send(batch: list[Record]) -> tuple[set[str], list[Record]]:
        keys = [record.label.key for record in batch]
        offers = [(each.label.key, each, there) for _, each, there in _offers(tier, batch)]
        new = [(key, record, there) for key, record, there in offers if not is_there(record, there)]
        sent = _write(tier, new, signer, hints_of(keys))
        return sent, [record for key, record, _ in new if key not in sent]

    uploaded = present = 0
    unsigned: list[str] = []
    not_replaced: list[str] = []
    damaged: list[str] = []
    matching = {listed.key for listed in store.catalog.queries.listing(pattern)}
    hints_of = hints.among(store.catalog, matching)
    for batch in in_batches(store.catalog.records(sorted(matching)), size_of):
        whole = []
        for record in batch:
            if record.is_whole:
                whole.append(record)
            else:
                damaged.append(_name_of(record))
        sent, left = persistently(partial(send, whole))
        uploaded += len(sent)
        present += len(whole) - len(sent)
        unsigned += (_name_of(each) for each in whole if signer and not signer.vouches_for(each))
        not_replaced += map(_name_of, left)
        if not store.readonly:
            Tasks(store).finish_uploads(destination, batch)
    if not matching:
        _require_writing(tier)
    return Pushed(uploaded, present, sorted(unsigned), sorted(not_replaced), sorted(damaged))


def _name_of(record: Record) -> str:
    return f"{record.label.module}/{record.label.name}"


def stats(tier: Tier) -> SharedStats:
    writable = tier.may_write() and not tier.hindrance()
    modules, devices = tier.totals()
    for totals in (*modules.values(), *devices.values()):
        del totals["hits"]  # most readers cannot write, so none are counted
    count, size = (sum(t[name] for t in modules.values()) for name in ("entries", "size_bytes"))
    return SharedStats(count, size, writable, modules, devices)


def purge(
    tier: Tier, pattern: str, older_than: float | None, max_size: int | None, dry_run: bool
) -> Purged:
    """Removes the matching entries that are too old, and the least recently used over the size."""
    if not dry_run:
        _require_writing(tier)
    excess = 0 if max_size is None else sum(e.size_bytes for e in tier.listing("*")) - max_size
    cutoff = time.time() - older_than if older_than is not None else 0.0
    everything = older_than is None and max_size is None
    doomed, freed = [], 0
    # Entries dated in the future go first, or they would outlast all that are really in use.
    latest = time.time() + limits.TOUCH_SECONDS
    for each in sorted(tier.listing(pattern), key=lambda e: (e.last_used < latest, e.last_used)):
        if everything or each.last_used <= cutoff or freed < excess:
            doomed.append(each.key)
            freed += each.size_bytes
    if not dry_run:
        for start in range(0, len(doomed), limits.BATCH_ROWS):
            tier.remove(doomed[start : start + limits.BATCH_ROWS])
        tier.tidy()
    return Purged(len(doomed), freed, [], dry_run)


def _require_writing(tier: Tier) -> None:
    if not tier.may_write():
        raise Error(f"you may only read {tier.name}, not write to it")
    if hindrance := tier.hindrance():
        raise Error(hindrance)
