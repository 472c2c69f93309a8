"""Stores a key's entry, recipe or failure, and queues its tasks. Misses and the worker use this."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

from progcache import drivers, limits
from progcache.core.build import Build
from progcache.core.compilation import Compilation
from progcache.core.lookup import why_outdated
from progcache.key import Key, options
from progcache.key.device import Device
from progcache.store.write import NewTask, Store
from progcache.system import report
from progcache.system.processes import spare_cores
from progcache.unpatched import open, os
from progcache.values.entry import Entry, Provenance, clashes, may_run
from progcache.values.recipe import ONLY_READ, Recipe
from progcache.values.record import Label, Origin, Record
from progcache.values.request import Files
from progcache.values.text import printable
from progcache.values.verdict import Reason


class Keeper:
    """Stores one build for one of its devices."""

    def __init__(self, store: Store, build: Build, index: int, key: Key, destination: str) -> None:
        """`destination` names the shared store that the entry is meant for, if there is one."""
        self._store, self._build, self._index, self._key = store, build, index, key
        self._destination = destination
        self.upload_to = "" if destination.startswith(ONLY_READ) else destination
        self.refusals = 0  # how many binaries in a row have failed for this key
        self.last_used: float | None = None  # None means now
        self.in_full = False  # whether the user asks PoCL for this program's binary

    def usable(self) -> Record | None:
        return usable_record(self._store, self._key, self._build.devices[self._index])

    def has_as_much(self, binary: bytes) -> bool:
        """Whether the stored binary is as good. PoCL's grows with each kernel that is launched."""
        kept = self.usable()
        return bool(kept and kept.entry and len(kept.entry.binary) >= len(binary))

    def lacks_machine_code(self, entry: Entry) -> bool:
        driver = self._build.devices[0].driver
        return (
            self._build.request.executable and driver.makes_machine_code and not entry.machine_code
        )

    def keep_recipe(self, compiled: Compilation[Any], build_in: float) -> None:
        """Leaves the key pending. The worker takes it up after `build_in` seconds."""
        record = self._record(compiled.kernels)._replace(compile_seconds=compiled.seconds)
        self._store.put(record, NewTask(build_in), self.upload_to)

    def keep_entry(
        self, entry: Entry, origin: Origin | None, signer: str | None = None, is_final: bool = False
    ) -> None:
        """If the entry lacks machine code, the worker gets a task to add it, unless `is_final`."""
        record = self._record(entry.kernels)._replace(entry=entry, origin=origin, signer=signer)
        task = None
        if not is_final and self.lacks_machine_code(entry):
            task = NewTask(state="urgent") if is_urgent() else NewTask(limits.QUIET_SECONDS)
        self._store.put(record, task, self.upload_to)

    def keep_failure(self, reason: Reason, compiled: Compilation[Any]) -> None:
        """Remembers why there is no binary, so that the next builds do not try again."""
        record = self._record(compiled.kernels)._replace(compile_seconds=compiled.seconds)
        self._store.put(record._replace(recipe=None, failure=reason))

    def _record(self, kernels: bytes | None) -> Record:
        label, recipe = self._label_and_recipe
        label = label._replace(name=printable(self._build.request.shown_name(kernels or b"")))
        encoded = recipe._replace(in_full=self.in_full).encode()
        return Record(label, None, encoded, refusals=self.refusals, last_used=self.last_used)

    @cached_property
    def _label_and_recipe(self) -> tuple[Label, Recipe]:
        key, identity, request = self._key, self._key.identity, self._build.request
        label = Label(
            key.digest,
            printable(request.shown_module),
            printable(request.name),
            printable(identity.description),
            identity.kind,
            identity.driver,
            json.dumps(key.ingredients, separators=(",", ":")),
        )
        build = self._build
        recipe = recipe_of(build, build.devices[self._index], len(key.stamps), self._destination)
        return label, recipe._replace(header_texts=_header_texts(build, key))


def is_urgent() -> bool:
    """If `run` will wait for the machine code, the worker makes it while the program runs."""
    return report.wants(report.WAIT) and spare_cores() > 0


def own_key(store: Store, key: Key, device: Device) -> Key:
    """The key as this store has it, or will, for this build of the driver."""
    first, beside = (
        key._replace(digest=key.first_digest),
        key.beside(device.driver_build.known_digest),
    )
    made = Provenance(device.driver_build.known_digest, key.c_library, "", device.driver.revision)
    if there := store.catalog.provenance(key.first_digest):
        # A damaged or untrusted entry is replaced, whatever it says of itself.
        is_taken = clashes(made, there) and store.catalog.whole_entry(key.first_digest)
        return beside if is_taken else first
    return beside if store.catalog.progress(beside.digest) else first


def usable_record(store: Store, key: Key, device: Device) -> Record | None:
    """The key's record, if its entry is undamaged, trusted and not outdated."""
    for record in store.catalog.records([key.digest]):
        is_trusted = may_run(record.origin, record.signer, store.settings.trusted_keys)
        if record.entry and record.is_whole and is_trusted:
            return None if why_outdated(record.entry, device, key, store.scans) else record
    return None


def _header_texts(build: Build, key: Key) -> Files:
    texts, room = [], limits.KEPT_HEADERS_BYTES
    pyopencls_own = options.parse(build.local_options).directories
    for path in key.paths:
        text, whole = b"", os.path.join(os.fsencode(build.directory), path)
        if not path.startswith(pyopencls_own):
            with suppress(OSError), open(whole, "rb") as file:
                text = file.read(room + 1)
        texts.append((os.fsdecode(path), text if len(text) <= room else b""))
        room -= len(texts[-1][1])
    return tuple(texts)


def recipe_of(build: Build, device: Device, headers: int, destination: str) -> Recipe:
    directory = build.directory
    with suppress(OSError):  # the working directory may have been deleted
        directory = directory or os.getcwd()
    return Recipe(
        build.request,
        directory,
        build.local_options,
        device.identity.digest,
        drivers.masked(device.steering.variables),
        device.steering.loader_variables,
        headers,
        destination=destination,
    )
