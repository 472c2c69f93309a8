"""The lookup: which keys a build tries, which entries may serve it, and loading those."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from progcache.core.build import Build, Compiler, Keys, P, Result
from progcache.core.faults import Guard
from progcache.key import Key, recall, with_todays_paths
from progcache.key.device import Device
from progcache.store.journal import ScanLists
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.entry import Entry
from progcache.values.verdict import HIT, PLACES, Place, Verdict

if TYPE_CHECKING:
    from progcache.core.ready import Ready

Fetch = tuple[Place, Callable[[str], Entry | None]]  # looks up a key in one store or bundle


class Match(NamedTuple):
    """An entry that may serve one device, and the key and the place at which it lies."""

    entry: Entry
    key: Key
    place: Place


class Lookup(Generic[P]):
    """One build's search for entries that it can load."""

    def __init__(self, build: Build, compiler: Compiler[P], guard: Guard, scans: ScanLists) -> None:
        self.build, self.compiler, self.guard, self.scans = build, compiler, guard, scans
        self.keys: Keys = ()  # the scanned keys; empty if the build has no sound key
        self.matches: dict[str, Match] = {}  # by the key's first digest
        self.refused: set[str] = set()  # the checksums of entries that the driver refused
        self.outdated: Verdict | None = None  # why an entry that was found could not be used

    def run(self, ready: "Ready | None", places: Sequence[Fetch]) -> Result[P] | None:
        """Tries the keys that need no header scan, and then the scanned keys."""
        build = self.build
        with self.guard:
            keys = build.keys_without_scan(self.scans.get)
            if hit := (ready and ready.take(build, keys)) or self.search(keys, places):
                return hit
            for device in build.devices:  # raises before the scan if nothing could be stored
                device.driver_build.digest(self.scans)
            self.keys = keys = build.keys()
            return (ready and ready.take(build, keys)) or self.search(keys, places)
        return None

    def search(self, keys: Keys, places: Sequence[Fetch]) -> Result[P] | None:
        """A hit needs an entry for every device, since a program cannot mix binaries and source."""
        for key, device in zip(keys, self.build.devices, strict=True):
            if key.first_digest not in self.matches and (match := self._find(key, device, places)):
                self.matches[key.first_digest] = match
        if all(key.first_digest in self.matches for key in keys):
            with self.guard:
                return self._load(keys, [self.matches[key.first_digest] for key in keys])
        return None

    def _find(self, key: Key, device: Device, places: Iterable[Fetch]) -> Match | None:
        """Looks beside the key even if the key itself is free: its entry may have been purged."""
        if match := self._fetch(key._replace(digest=key.first_digest), device, places):
            return match
        with self.guard:
            beside = key.beside(device.driver_build.digest_for_hit(self.scans))
            return self._fetch(beside, device, places)
        return None

    def _fetch(self, key: Key, device: Device, places: Iterable[Fetch]) -> Match | None:
        for place, fetch in places:
            with self.guard:
                if (entry := fetch(key.digest)) and self._serves(entry, key, device):
                    return Match(entry, key, place)
        return None

    def _serves(self, entry: Entry, key: Key, device: Device) -> bool:
        if entry.checksum in self.refused or not (key.is_scanned or _proves_scan(entry)):
            return False
        outdated = why_outdated(entry, device, key, self.scans)
        self.outdated = self.outdated or outdated
        return outdated is None

    def _load(self, keys: Keys, matches: list[Match]) -> Result[P] | None:
        entries = [match.entry for match in matches]
        self.build.check_name(entries[0].kernels)
        pairs = zip(keys, matches, strict=True)
        keys = tuple(key._replace(digest=match.key.digest) for key, match in pairs)
        hit: Result[Any] = Result(None, HIT, keys, list(map(_as_answers, entries, keys)))
        hit.found_in = max((match.place for match in matches), key=PLACES.index)
        load = partial(load_binaries, self.build, self.compiler, entries, hit=hit)
        hit.program = load([entry.machine_code or entry.binary for entry in entries])
        if hit.program is None and any(entry.machine_code for entry in entries):
            hit.program = load([entry.binary for entry in entries])
        if hit.program is None:
            self.refused.update(entry.checksum for entry in entries)
            self.matches.clear()
            return None
        return hit


def _as_answers(entry: Entry, key: Key) -> Entry:
    """Keeps what queries about the program need: no binary, and today's paths in the log."""
    log = entry.log
    if key.paths and any(os.path.basename(path) in log for path in key.paths):
        log = with_todays_paths(log, key)
    return Entry(entry.checksum, entry.kernels, log, entry.facts, b"", b"", entry.compile_seconds)


def load_binaries(
    build: Build,
    compiler: Compiler[P],
    entries: Sequence[Entry],
    binaries: Sequence[bytes],
    hit: Result[Any] | None = None,
) -> P | None:
    """Returns None if the driver refuses the binaries, or a kernel is missing."""
    if build.devices[0].steering.may_delete_loaded_code:
        from progcache.core import pocl

        binaries = list(map(pocl.in_a_folder_of_its_own, binaries))
    program = compiler.load(binaries, build.options, hit) if all(binaries) else None
    if program is None or not entries[0].kernels:
        return program
    names = compiler.kernel_names(program)
    if names == entries[0].kernels:
        return program
    # Each device may have different kernels, and a driver lists one device's kernels or all.
    expected = set.intersection(*(set(entry.kernel_names) for entry in entries))
    return program if expected.issubset((names or b"").split(b";")) else None


def why_outdated(entry: Entry, device: Device, key: Key, scans: ScanLists) -> Verdict | None:
    """Why the entry cannot be used, or None."""
    driver_build, made = device.driver_build.digest_for_hit(scans), entry.provenance
    if made is None or made.revision < device.driver.revision:
        return reasons.OLD_ENTRY.miss()._replace(nearest=key.digest)
    if made.driver_build != driver_build:
        detail = "another build of the driver or of its compiler made the entry"
        return reasons.DRIVER_CHANGED.miss(detail)._replace(nearest=key.digest)
    if made.c_library != key.c_library:
        return reasons.HEADER_CHANGED.miss("a header of the system's C library changed")
    return None


def _proves_scan(entry: Entry) -> bool:
    """Whether the entry's key was made by the current version of the header scan."""
    return (made := entry.provenance) is not None and made.scan == recall.SCAN_VERSION
