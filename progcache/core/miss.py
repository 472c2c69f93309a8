"""The steps of a build that found no entry: taking turns, asking the fleet, keeping the result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic

from progcache.core import compilation, diagnosis, links, provenance
from progcache.core.build import Keys, P, Result
from progcache.core.compilation import Compilation
from progcache.core.device import Device
from progcache.core.faults import Faults
from progcache.core.lookup import Lookup
from progcache.key import Key
from progcache.model import descriptors, limits, reasons
from progcache.model.entry import Entry
from progcache.model.errors import Fault, Uncacheable
from progcache.model.outcomes import Reason
from progcache.model.record import Record
from progcache.model.settings import Settings
from progcache.remote import Tiers
from progcache.store import Store

if TYPE_CHECKING:
    from progcache.core.interfaces import Worker
    from progcache.store.locks import Lock

_INVALIDATIONS = (reasons.DRIVER_CHANGED, reasons.HEADER_CHANGED)


class Miss(Generic[P]):
    def __init__(
        self,
        lookup: Lookup[P],
        store: Store,
        tiers: Tiers,
        worker: Worker,
        settings: Settings,
        faults: Faults,
    ) -> None:
        self._lookup, self._build, self._guard = lookup, lookup.build, lookup.guard
        self._store, self._tiers, self._worker, self._faults = store, tiers, worker, faults
        self._background = settings.background
        self._lock: Lock | None = None
        self._has_queued = False
        self._signers: dict[str, str | None] = {}  # of what came from the shared store, by key
        self._leases: set[str] = set()  # that we may hold, for entries that are not on their way

    def wait_for_turn(self) -> None:
        """No one queues twice: if a compile leaves no binary, the others build side by side."""
        keys = self._lookup.keys
        with self._guard:
            if not self._can_write() or descriptors.are_short():
                return
            progress = (self._store.catalog.progress(key.digest) for key in keys)
            if all(each is None or each.state == "stored" for each in progress):
                self._store.ensure()
                self._lock = lock = self._store.lock(compilation.lock_name(keys))
                if not lock.acquire():
                    self._has_queued = True
                    lock.acquire(limits.LOCK_WAIT_SECONDS, limits.COMPILER_STOPPED_SECONDS)
                    lock.release()

    def ask_the_shared_store(self) -> Result[P] | None:
        lookup, destination = self._lookup, self._tiers.destination
        for keys in (lookup.keys, *lookup.older_keys(lookup.keys)) if destination else ():
            missing = self._missing(keys)
            if hit := lookup.search(keys, [self]):
                with self._faults.guard():
                    for place in missing if self._can_write() else ():
                        self._keep_fetched(place, keys[place])
                return hit
        return None

    def fetch(self, key: str) -> Entry | None:
        """From the shared store, where this build may take the key's lease."""
        volunteer = self._background and self._worker.can_start and self._can_write()
        self._leases.add(key)
        # Without a free binary under this very key, others would wait in vain.
        ours = any(key == each.digest for each in self._lookup.keys)
        queue_up = ours and not self._has_queued and compilation.binary_is_free(self._build)
        if found := self._tiers.fetch_shared(key, queue_up, volunteer, self._warn):
            self._signers[key] = found.signer
            with self._faults.guard(quiet=True):
                self._tiers.read_ahead(found, self._store)
        return found.entry if found else None

    def diagnose(self) -> None:
        with self._guard:
            if self._lookup.refused:
                self._guard.decide(reasons.REFUSED.miss())
            if self._guard.verdict is None:
                keys, request = self._lookup.keys, self._build.request
                key = keys[self._missing(keys)[0]]
                bundles, outdated = self._tiers.bundles, self._lookup.outdated
                self._guard.decide(diagnosis.of(key, request, self._store, bundles, outdated))

    def run_ahead(self) -> None:
        """What has outdated this program has probably outdated those that will follow it."""
        verdict, build = self._guard.verdict, self._build
        if verdict and verdict.reason in _INVALIDATIONS and self._background and build.alone:
            with self._faults.guard(quiet=True):
                key = self._lookup.keys[0]
                if outdated := diagnosis.outdated_with(key, verdict, self._store):
                    self._worker.run_ahead(key.identity.digest, outdated)

    def compile_and_keep(self) -> Result[P]:
        lookup = self._lookup
        keys: Keys = ()
        sound_keys: Keys = ()
        with self._guard:
            was_built_here = self._was_built_here if lookup.keys and self._can_write() else None
            links.replace_loaded_inputs(self._build, lookup.compiler, was_built_here)
            sound_keys = lookup.keys
        compiled = Compilation(self._build, lookup.compiler, sound_keys, lookup.remembered)
        with self._guard:
            if sound_keys:
                compiled.check()
                keys = sound_keys
                if lookup.refused:  # only now, with the source built, is the binary to blame
                    with self._guard:
                        raise Fault(reasons.REFUSED)
                for place in self._missing(keys) if self._can_write() else ():
                    self._keep_compiled(compiled, place)
        result = Result(compiled.program, self._guard.verdict or reasons.FIRST_SEEN.miss(), keys)
        result.compile_seconds = compiled.seconds
        return result

    def end_turn(self) -> None:
        with self._faults.guard():
            if self._lock:
                self._lock.release()
        self._lock = None  # if that failed, it closes as it is dropped; we may live on in a cycle

    def close(self) -> None:
        self.end_turn()
        for key in self._leases:
            with self._faults.guard():
                self._tiers.withdraw(key)

    def _was_built_here(self, key: Key, device: Device) -> bool:
        """Of an input that was a hit. A stored entry that does not serve is not what was loaded."""
        catalog = self._store.catalog
        if catalog.has_proven_origin(key.digest, must_be_built=True):
            entry = catalog.whole_entry(key.digest)
            return bool(entry and not provenance.outdated(entry, device, key, self._store.scans))
        return False

    def _warn(self, reason: Reason, text: str) -> None:
        if reason is reasons.DAMAGED_ENTRY:
            self._guard.decide(reason.miss(text))
        self._faults.warn_once(reason, text)

    def _keep_fetched(self, place: int, key: Key) -> None:
        record = compilation.record_of(self._build, place, key, self._tiers.destination)
        entry, signer = self._lookup.found[key.digest], self._signers[key.digest]
        self._keep(record._replace(entry=entry, origin="fetched", signer=signer), "")

    def _keep_compiled(self, compiled: Compilation[P], place: int) -> None:
        key, refused = compiled.keys[place].digest, bool(self._lookup.refused)
        catalog, destination = self._store.catalog, self._tiers.destination
        progress = catalog.progress(key)
        refusals = (progress.refusals if progress else 0) + refused
        given_up = refused and refusals >= limits.REFUSALS
        export = compilation.binary_is_free(self._build) and not given_up
        stored = None if export or refused else catalog.whole_entry(key)
        if stored and self._lookup.serves(stored, compiled.keys[place], self._build.devices[place]):
            return  # the worker finished while we compiled
        record = compiled.record(place, destination, export)._replace(refusals=refusals)
        if failure := reasons.KEEPS_REFUSING if given_up else record.failure:
            refusals += not refused
            self._store.put(record._replace(failure=failure, recipe=None, refusals=refusals))
            raise Uncacheable(failure)
        self._keep(record, destination)

    def _keep(self, record: Record, upload_to: str) -> None:
        entry = record.entry
        unfinished = not entry or (
            compilation.wants_machine_code(self._build) and not entry.machine_code
        )
        for last_try in (False, True):  # a store found damaged has been begun again
            with self._faults.guard() as attempt:
                self._store.put(record, limits.QUIET_SECONDS if unfinished else None, upload_to)
                break
            if attempt.verdict and (last_try or attempt.verdict.status == "bypass"):
                self._guard.decide(attempt.verdict)
                return
        if not self._worker.can_start and (upload_to or not record.entry):
            self._faults.warn_once(
                "no worker",
                "this interpreter cannot start the worker, so entries stay unfinished; "
                f"run `progcache {'remote push' if record.entry else 'warm'}` after it",
            )
        if self._background:
            with self._faults.guard():
                self._worker.start(unfinished, bool(upload_to))
                if upload_to:
                    self._leases.discard(record.label.key)
                    self._store.tasks.check_uploads(upload_to)

    def _missing(self, keys: Keys) -> list[int]:
        """The place of a device for each key without an entry."""
        found = self._lookup.found
        return list({k.digest: i for i, k in enumerate(keys) if k.digest not in found}.values())

    def _can_write(self) -> bool:
        verdict = self._guard.verdict
        return (verdict is None or verdict.status == "miss") and not self._store.readonly
