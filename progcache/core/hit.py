"""The hit path. Every build starts here: its keys are made, its entries loaded, its result counted.

What this file imports only reads the database. It reaches the code that writes through `miss_path`.
A hit does that only to fold in a full journal, to restart overdue work, to store PoCL's released
programs, or to diagnose a store that cannot be read.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic

from progcache import limits
from progcache.core.build import Build, Compiler, Keys, P, Result
from progcache.core.device import Device
from progcache.core.faults import Faults, Guard
from progcache.core.tally import Tally
from progcache.key import Key, may_read_files, recall, with_todays_paths
from progcache.settings import Settings
from progcache.store import location
from progcache.store.journal import ScanLists, scan_lists_of
from progcache.store.read import BUILD, Reader
from progcache.system.files import descriptors_are_short
from progcache.system.signals import hold_ctrl_c
from progcache.unpatched import os, thread, time
from progcache.values import reasons
from progcache.values.entry import Entry
from progcache.values.request import BuildRequest, Site
from progcache.values.verdict import HIT, PLACES, Fault, Place, Verdict

if TYPE_CHECKING:
    from progcache.core.miss import Misses
    from progcache.core.ready import Ready
    from progcache.remote.bundle import Bundle

Fetch = tuple[Place, Callable[[str], Entry | None]]  # looks up a key in one store or bundle

# After a build with one of these reasons, we write nothing into the store's folder.
HANDS_OFF = (reasons.DISABLED, reasons.STORE_TOO_NEW, reasons.STORE_UNTRUSTED)


def miss_path() -> type[Misses]:
    """Imports the code that compiles, locks, writes or starts a process. A hit needs none of it."""
    from progcache.core.miss import Misses

    return Misses


class Flow:
    """Runs the builds of one cache, from the lookup to the counters."""

    def __init__(self, settings: Settings, faults: Faults, owner: int = 0) -> None:
        """`owner` is the process id of the program that builds, if that is not this process."""
        self.settings, self.faults, self.owner = settings, faults, owner
        self.reader = Reader(location.store_directory(settings.directory), settings, _diagnose)
        self.bundles: list[Bundle] = []
        if settings.bundles:
            from progcache.remote import bundle

            self.bundles = [bundle.Bundle(path, settings.trusted_keys) for path in settings.bundles]
        self.local: list[Fetch] = [("local", self.reader.fetch)]
        self.local += [("bundle", each.fetch) for each in self.bundles]
        self.scans = scan_lists_of(self.reader)
        self.tally = Tally(self.reader, faults)
        self.ready: Ready | None = None
        self.building_threads: set[int] = set()  # `Cache.warm` pauses while these threads build
        self._awaited: set[str] = set()  # the keys that `flush` waits for
        self._misses: Misses | None = None
        self._next_look_at_tasks = float("-inf" if settings.background else "inf")

    @property
    def misses(self) -> Misses:
        hold_ctrl_c()
        if self._misses is None:
            made = miss_path()(self.settings, self.faults, self.reader, self.bundles, self.owner)
            self._misses = self._misses or made  # another thread may have been quicker
        return self._misses

    def obtain(self, build: Build, compiler: Compiler[P]) -> Result[P]:
        """Loads or compiles the program. Raises only `compile`'s errors, or a Fault if strict."""
        self.finish_held_programs(everything=False)
        start = time.perf_counter()
        self.building_threads.add(thread.get_ident())
        try:
            result = self._obtain(build, compiler, self.ready)
        except compiler.failure:
            if not (build.bypass and build.bypass.reason in HANDS_OFF):
                self.count_bypass(build.request, build.site, reasons.BUILD_FAILED.bypass())
            raise
        finally:
            self.building_threads.discard(thread.get_ident())
        self._record(build.request, build.site, result, time.perf_counter() - start)
        if result.entries and self._misses:
            with self.faults.guard():
                self._misses.late.follow_hit(build, compiler, result)
        if result.entries and time.monotonic() >= self._next_look_at_tasks:
            self._restart_overdue_tasks()
        self._spare_descriptors()
        return result

    def count_bypass(self, request: BuildRequest, site: Site, verdict: Verdict) -> None:
        """Records a build that gave no program, or that went to the driver without `obtain`."""
        result = Result(None, reasons.DISABLED.bypass() if self.settings.disabled else verdict)
        with self.faults.guard() as opening:
            if result.verdict.reason not in HANDS_OFF:
                self.reader.has_tasks("")  # raises if we must leave the store alone
                if verdict.reason not in reasons.NOTHING_TO_CACHE:
                    _ = self.misses  # it writes the history
        if opening.verdict:
            self._tell(request, site, result, set())
        else:
            self._record(request, site, result, 0.0)

    def load(self, build: Build, compiler: Compiler[P], keys: Keys) -> Result[P] | None:
        """Loads a program for `Cache.warm`, or returns None. The app's build counts the hit."""
        return Lookup(build, compiler, self.faults.guard(), self.scans).search(keys, self.local)

    def preload(self, build: Build, compiler: Compiler[P]) -> Result[P]:
        """Loads or compiles a program for `Cache.warm`. The app's build counts a hit."""
        start = time.perf_counter()
        result = self._obtain(build, compiler, None)
        if not result.entries:
            self._record(build.request, build.site, result, time.perf_counter() - start)
        return result

    def flush(self, timeout: float | None) -> bool:
        self.finish_held_programs(everything=True)
        with self.faults.guard():
            return not self._awaited or self.misses.launcher.flush(set(self._awaited), timeout)
        return False

    def close(self) -> None:
        if self.ready:
            self.ready.clear()
        self.finish_held_programs(everything=True)
        self._close_files()

    def finish_held_programs(self, everything: bool) -> None:
        if self._misses:
            with self.faults.guard():
                self._misses.finish_held_programs(everything)

    def _obtain(self, build: Build, compiler: Compiler[P], ready: Ready | None) -> Result[P]:
        if self.settings.disabled:
            build = build._replace(bypass=reasons.DISABLED.bypass())
        elif self.settings.exclude and not (build.bypass and build.bypass.reason in HANDS_OFF):
            build = build._replace(exclude=self.settings.exclude)
        for device in build.devices:
            if not build.bypass and (refusal := device.refusal(self.settings.other_drivers)):
                build = build._replace(bypass=refusal)
        lookup = Lookup(build, compiler, self.faults.guard(), self.scans)
        for keys in lookup.candidates():
            if hit := (ready and ready.take(build, keys)) or lookup.search(keys, self.local):
                return hit
        with self.faults.guard() as crossing:
            misses = self.misses
        if crossing.problem:
            return Result(compiler.compile(build.options), reasons.INTERNAL_ERROR.bypass())
        return misses.obtain(lookup, self.local, self._spare_descriptors)

    def _record(
        self, request: BuildRequest, site: Site, result: Result[Any], seconds: float
    ) -> None:
        """Passes the verdict to the counters, the history, the log and `progcache run`."""
        result.seconds, verdict = seconds, result.verdict
        awaited = set() if verdict.status == "bypass" else {key.digest for key in result.keys}
        self._awaited |= awaited
        if verdict.reason not in HANDS_OFF:
            with self.faults.guard(quiet=True):
                if self.tally.add_to_journal(result) and not self.reader.readonly:
                    self.misses.store.fold_journal(wait=False, evict=True)
                for key in result.keys if awaited else ():
                    # A source without includes needs no scan list, unless its entry was found only
                    # after a scan, as happens when another version of the scan made its key.
                    if key.scan and (key.headers or result.entries or may_read_files(request)):
                        self.scans.put(*key.scan)
        if verdict.reason and self._misses:
            with self.faults.guard():
                self._misses.add_to_history(request, site, result)
        self._tell(request, site, result, awaited)

    def _tell(
        self, request: BuildRequest, site: Site, result: Result[Any], awaited: set[str]
    ) -> None:
        self.tally.count(result)
        with self.faults.guard():
            self.tally.log(request, site, result)
            self.tally.report(request, site, result, awaited)

    def _restart_overdue_tasks(self) -> None:
        """Tasks are overdue if their worker was killed, or the shared store was down for long."""
        self._next_look_at_tasks = time.monotonic() + limits.RESUME_SECONDS
        with self.faults.guard(quiet=True):
            kinds = self.reader.overdue_tasks()
            if BUILD in kinds or (kinds and self.settings.remote):
                self.misses.launcher.start_for(kinds)

    def _spare_descriptors(self) -> bool:
        """Closes our files if few descriptors are left, because the driver needs some too."""
        with self.faults.guard(quiet=True):
            if descriptors_are_short():
                self._close_files()
                return True
        return False

    def _close_files(self) -> None:
        for bundle in self.bundles:
            bundle.close()
        self.reader.close()
        if self._misses:
            self._misses.store.close()


def _diagnose(reader: Reader, error: Exception) -> Fault:
    return miss_path().diagnose_store(reader, error, not reader.settings.strict)


class Lookup(Generic[P]):
    """One build's search for entries that it can load."""

    def __init__(
        self, build: Build, compiler: Compiler[P], guard: Guard, remembered: ScanLists
    ) -> None:
        self.build = build
        self.compiler = compiler
        self.guard = guard
        self.remembered = remembered
        self.keys: Keys = ()  # the final keys, under which a miss is stored; empty for a bypass
        self.found: dict[str, tuple[Key, Entry]] = {}  # by the key's first digest
        self._taken: set[str] = set()  # first digests that hold another build's entry
        self._places: dict[str, Place] = {}  # by checksum: where each entry was read first
        self.refused: set[str] = set()  # the checksums of entries that the driver refused
        self._unproven: dict[str, Entry] = {}  # by key; usable once a scan confirms the key
        self.outdated: Verdict | None = None  # why an entry that was found could not be used

    def candidates(self) -> Iterator[Keys]:
        """The keys under which the program may be stored, the cheapest first."""
        with self.guard:
            yield from self._keys()

    def _keys(self) -> Iterator[Keys]:
        build, request = self.build, self.build.request
        unscanned = build.keys(scan=False)
        if not may_read_files(request):
            yield unscanned
        recalled = [
            key.recalled(request, self.remembered.get, build.directory) for key in unscanned
        ]
        if all(recalled):
            yield tuple(filter(None, recalled))
        for device in build.devices:
            device.build.digest(self.remembered)  # raises before the scan if nothing can be stored
        self.keys = build.keys()
        self._make_way()
        yield self.keys
        for other in build.equivalents(self.keys) if build.equivalents else ():
            yield build._replace(request=other).keys()

    def search(self, keys: Keys, places: Iterable[Fetch]) -> Result[P] | None:
        """A hit needs an entry for every device, since a program cannot mix binaries and source."""
        for key, device in zip(keys, self.build.devices, strict=True):
            if key.first_digest not in self.found:
                self._find(key._replace(digest=key.first_digest), device, places)
        if all(key.first_digest in self.found for key in keys):
            with self.guard:
                found = [self.found[key.first_digest] for key in keys]
                placed = (
                    key._replace(digest=where.digest)
                    for key, (where, _) in zip(keys, found, strict=True)
                )
                return self._load(tuple(placed), [entry for _, entry in found])
        return None

    def _find(self, key: Key, device: Device, places: Iterable[Fetch]) -> None:
        """Looks beside the key too. The entry that came first may since have been evicted."""
        if not self._fetch(key, device, places):
            with self.guard:
                beside = key.beside(device.build.digest_for_hit(self.remembered))
                self._fetch(beside, device, places)

    def _make_way(self) -> None:
        """Moves each final key that another build has taken, so that a miss replaces nothing."""
        self.keys = tuple(
            key.beside(device.build.known_digest) if key.first_digest in self._taken else key
            for key, device in zip(self.keys, self.build.devices, strict=False)
        )

    def _serves(self, entry: Entry, key: Key, device: Device) -> bool:
        if entry.checksum in self.refused or not (key.is_scanned or proves_scan(entry)):
            return False
        outdated = why_outdated(entry, device, key, self.remembered)
        self.outdated = self.outdated or outdated
        if outdated is None:
            self.found[key.first_digest] = key, entry
        is_beside = key.digest != key.first_digest
        if is_beside or (outdated and outdated.reason is not reasons.OLD_ENTRY):
            self._taken.add(key.first_digest)
            self._make_way()
        return outdated is None

    def _fetch(self, key: Key, device: Device, places: Iterable[Fetch]) -> bool:
        with self.guard:
            if (entry := self._unproven.pop(key.digest, None)) and self._serves(entry, key, device):
                return True
        for place, fetch in places:
            with self.guard:
                if not (entry := fetch(key.digest)):
                    continue
                self._places.setdefault(entry.checksum, place)
                if self._serves(entry, key, device):
                    return True
                if not key.is_scanned:
                    self._unproven.setdefault(key.digest, entry)
        return False

    def _load(self, keys: Keys, entries: list[Entry]) -> Result[P] | None:
        self.build.check_name(entries[0].kernels)
        best = [entry.machine_code or entry.binary for entry in entries]
        program = load_binaries(self.build, self.compiler, entries, best)
        if program is None and any(entry.machine_code for entry in entries):
            program = load_binaries(self.build, self.compiler, entries, [e.binary for e in entries])
        if program is None:
            self.refused.update(entry.checksum for entry in entries)
            self.found.clear()
            return None
        hit = Result(program, HIT, keys, list(map(_as_answers, entries, keys)))
        hit.found_in = max((self._places[entry.checksum] for entry in entries), key=PLACES.index)
        return hit


def _as_answers(entry: Entry, key: Key) -> Entry:
    """Keeps what queries about the program need: no binary, and today's paths in the log."""
    log = entry.log
    if key.paths and any(os.path.basename(path) in log for path in key.paths):
        log = with_todays_paths(log, key)
    return Entry(entry.checksum, entry.kernels, log, entry.facts, b"", b"", entry.compile_seconds)


def load_binaries(
    build: Build, compiler: Compiler[P], entries: Sequence[Entry], binaries: Sequence[bytes]
) -> P | None:
    """Returns None if the driver refuses the binaries, or a kernel is missing."""
    if build.devices[0].steering.may_delete_loaded_code:
        from progcache.core import pocl

        binaries = list(map(pocl.in_a_folder_of_its_own, binaries))
    program = compiler.load(binaries, build.options) if all(binaries) else None
    if program is None or not entries[0].kernels:
        return program
    names = compiler.kernel_names(program)
    if names == entries[0].kernels:
        return program
    # Each device may have different kernels, and a driver lists one device's kernels or all.
    expected = set.intersection(*(set(entry.kernel_names) for entry in entries))
    return program if expected.issubset((names or b"").split(b";")) else None


def why_outdated(entry: Entry, device: Device, key: Key, remembered: ScanLists) -> Verdict | None:
    """Why the entry cannot be used, or None."""
    driver_build, made = device.build.digest_for_hit(remembered), entry.provenance
    if made is None or made.revision < device.driver.revision:
        return reasons.OLD_ENTRY.miss()._replace(nearest=key.digest)
    if made.driver_build != driver_build:
        detail = "another build of the driver or of its compiler made the entry"
        return reasons.DRIVER_CHANGED.miss(detail)._replace(nearest=key.digest)
    if made.c_library != key.c_library:
        return reasons.HEADER_CHANGED.miss("a header of the system's C library changed")
    return None


def proves_scan(entry: Entry) -> bool:
    """Whether the entry's key was made by the current version of the header scan."""
    return (made := entry.provenance) is not None and made.scan == recall.SCAN_VERSION
