"""The lookup: which keys a build tries, which entries may serve it, and loading those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic

from progcache.core.build import Build, Compiler, Keys, P, Result
from progcache.core.faults import Guard
from progcache.key import Key, may_read_files, recall, with_todays_paths
from progcache.key.device import Device
from progcache.store.journal import ScanLists
from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.entry import Entry
from progcache.values.verdict import HIT, PLACES, Place, Verdict

Fetch = tuple[Place, Callable[[str], Entry | None]]  # looks up a key in one store or bundle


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
