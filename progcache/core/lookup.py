"""One build's search for its entries, and loading them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic

from progcache.core import provenance
from progcache.core.build import Build, Keys, P, Result
from progcache.core.device import Device
from progcache.core.faults import Guard
from progcache.key import Key, may_read_files
from progcache.model.entry import Entry
from progcache.model.outcomes import HIT, Verdict
from progcache.store.scans import ScanLists

if TYPE_CHECKING:
    from progcache.core.interfaces import Compiler, HoldsEntries


class Lookup(Generic[P]):
    def __init__(
        self, build: Build, compiler: Compiler[P], guard: Guard, remembered: ScanLists
    ) -> None:
        self.build = build
        self.compiler = compiler
        self.guard = guard
        self.remembered = remembered
        self.keys: Keys = ()  # the build's own, once known
        self.found: dict[str, Entry] = {}  # by key
        self.refused: set[str] = set()  # checksums
        self._unproven: dict[str, Entry] = {}  # by key: these serve once a scan has allowed it
        self.outdated: Verdict | None = None  # why an entry that was there did not serve

    def candidates(self) -> Iterator[Keys]:
        """The keys under which the program may be stored, the cheapest first."""
        with self.guard:
            for keys in self._own_keys():
                yield keys
                yield from self.older_keys(keys)

    def older_keys(self, keys: Keys) -> Iterator[Keys]:
        """The same program's, where the releases made them otherwise."""
        request = self.build.request
        if keys[0].identity.digest_in_format_1:
            yield tuple(key.in_format_1(request.module) for key in keys)
        if request.shown_module != request.module:
            yield tuple(key.in_format_1(request.shown_module) for key in keys)

    def _own_keys(self) -> Iterator[Keys]:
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
            device.build.digest(self.remembered)  # without it there is nothing to store
        self.keys = build.keys()
        yield self.keys
        for other in build.equivalents(self.keys) if build.equivalents else ():
            yield build._replace(request=other).keys()

    def search(self, keys: Keys, places: Iterable[HoldsEntries]) -> Result[P] | None:
        """A program cannot mix binaries and source, so it takes an entry for every device."""
        entries = [
            self.found.get(key.digest) or self._fetch(key, device, places)
            for key, device in zip(keys, self.build.devices, strict=True)
        ]
        if None not in entries:
            with self.guard:
                return self._load(keys, list(filter(None, entries)))
        return None

    def serves(self, entry: Entry, key: Key, device: Device) -> bool:
        if entry.checksum in self.refused or not (key.is_scanned or provenance.proves_scan(entry)):
            return False
        outdated = provenance.outdated(entry, device, key, self.remembered)
        self.outdated = self.outdated or outdated
        return outdated is None

    def _fetch(self, key: Key, device: Device, places: Iterable[HoldsEntries]) -> Entry | None:
        with self.guard:
            if (entry := self._unproven.pop(key.digest, None)) and self.serves(entry, key, device):
                return self.found.setdefault(key.digest, entry)
        for place in places:
            with self.guard:
                entry = place.fetch(key.digest)
                if entry and self.serves(entry, key, device):
                    self.found[key.digest] = entry
                    return entry
                if entry and not key.is_scanned:
                    self._unproven.setdefault(key.digest, entry)
        return None

    def _load(self, keys: Keys, entries: list[Entry]) -> Result[P] | None:
        best = [entry.machine_code or entry.binary for entry in entries]
        program = load(self.build, self.compiler, entries, best)
        if program is None and any(entry.machine_code for entry in entries):
            program = load(self.build, self.compiler, entries, [e.binary for e in entries])
        if program is None:
            self.refused.update(entry.checksum for entry in entries)
            self.found.clear()
            return None
        return Result(program, HIT, keys, list(map(_as_answers, entries, keys)))


def _as_answers(entry: Entry, key: Key) -> Entry:
    """Without the binary, of which the driver has its own copy, and with today's paths."""
    log = entry.log
    if key.paths and any(os.path.basename(path) in log for path in key.paths):
        from progcache.key.logs import relocated

        log = relocated(log, key)
    return Entry(entry.checksum, entry.kernels, log, entry.facts, b"", b"", entry.compile_seconds)


def load(
    build: Build, compiler: Compiler[P], entries: Sequence[Entry], binaries: Sequence[bytes]
) -> P | None:
    """None if the driver refuses the binaries, or a kernel is missing."""
    program = compiler.load(binaries, build.options)
    if program is None or not entries[0].kernels:
        return program
    names = compiler.kernel_names(program)
    if names == entries[0].kernels:
        return program
    # Devices may each have kernels of their own; the program lists those of one, or all.
    expected = set.intersection(*(set(entry.kernel_names) for entry in entries))
    return program if expected.issubset((names or b"").split(b";")) else None
