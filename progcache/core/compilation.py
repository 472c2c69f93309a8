"""Compile and store, for the user's process and the worker alike."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Generic

from progcache import drivers
from progcache.core import provenance
from progcache.core.build import SALT, Build, Keys, P, as_keyed
from progcache.core.device import Device
from progcache.core.lookup import load
from progcache.key import Key, options
from progcache.model import answers, limits, reasons
from progcache.model.digest import digest, digest_named
from progcache.model.entry import Entry, Provenance
from progcache.model.errors import Uncacheable
from progcache.model.outcomes import Reason
from progcache.model.recipe import Recipe
from progcache.model.record import Label, Record
from progcache.model.request import Files
from progcache.model.text import printable
from progcache.store.scans import ScanLists

if TYPE_CHECKING:
    from progcache.core.interfaces import Compiler

Bindings = dict[bytes, list[answers.Answer] | None]  # by kernel


class Compilation(Generic[P]):
    """A build from source. Making one compiles; `keys` may be none."""

    def __init__(
        self, build: Build, compiler: Compiler[P], keys: Keys, remembered: ScanLists
    ) -> None:
        self.build, self.compiler, self.keys = build, compiler, keys
        self._remembered = remembered
        start = perf_counter()
        self.program = compiler.compile(build.options + salt_of(build, keys))
        self.seconds = perf_counter() - start

    def check(self) -> None:
        """Raises Uncacheable unless the compiler has read what the keys say."""
        with suppress(Uncacheable):
            if self._files_are_unchanged() or self.build.keys() == self.keys:
                return
        raise Uncacheable(reasons.INPUT_CHANGED)

    def _files_are_unchanged(self) -> bool:
        """Reads them again as a hit does, which is quicker than a second scan."""
        build, lists = self.build, dict(key.scan for key in self.keys if key.scan)
        unscanned = build.keys(scan=False) if lists else ()
        again = [key.recalled(build.request, lists.get, build.directory) for key in unscanned]
        return again == [key._replace(scan=None) for key in self.keys]

    def record(self, place: int, destination: str, export: bool) -> Record:
        """For one device: pending or, with `export`, its entry or the reason why there is none."""
        record = record_of(self.build, place, self.keys[place], destination)
        made_with = provenance.here(self.build.devices[place], self.keys[place], self._remembered)
        found = self._export(self.keys[place].digest, made_with) if export else None
        if isinstance(found, Reason):
            return record._replace(failure=found)
        return record._replace(entry=found, compile_seconds=self.seconds, origin="built")

    def _export(self, key: str, made_with: Provenance) -> Entry | Reason:
        """An entry that is known to load, and to behave the same."""
        compiler, program = self.compiler, self.program
        names = compiler.kernel_names(program) if self.build.request.executable else b""
        if names is None:
            return reasons.UNRESTORABLE
        kernels = {
            name: compiler.describe(program, name, True) for name in names.split(b";") if name
        }
        binary, log = compiler.export(program)
        if not binary or len(binary) > limits.BINARY_BYTES:
            return reasons.TOO_LARGE if binary else reasons.NO_BINARY
        # Drivers drop some of a link's options. Those of other builds hold paths, which may move.
        link_options = (
            compiler.options_read_back(program) if self.build.request.step == "link" else None
        )
        facts = answers.encode(made_with, link_options, kernels)
        entry = Entry("", names, log, facts, binary, b"", self.seconds)
        loaded = _bindings_as_loaded(self.build, compiler, entry, binary)
        if loaded != {name: kernel and kernel.binding for name, kernel in kernels.items()}:
            return reasons.KEEPS_REFUSING if loaded is None else reasons.UNRESTORABLE
        return entry.sealed(key)


def salt_of(build: Build, keys: Keys) -> bytes:
    """An option that changes with whatever the driver's own cache overlooks.

    Without it the driver could answer from that cache with other code, which we would then spread.
    """
    for device, key in zip(build.devices, keys, strict=False):
        overlooked = key.headers if key.stamps else {}
        if device.driver.own_cache_overlooks == "more" and build.request.step != "link":
            overlooked = {"source": key.program["source"], "driver": device.build.known_digest}
            overlooked |= key.headers | dict(sorted(device.steering.variables.items()))
        if overlooked and device.driver.own_cache_overlooks != "nothing":
            overlooked = overlooked | {"C library": key.c_library} if key.c_library else overlooked
            return f"{SALT}h{digest_named(overlooked)[:32]}".encode()
    return b""


def lock_name(keys: Keys) -> str:
    """Held by whoever compiles this program, while others wait for it."""
    return digest(*sorted({key.digest.encode() for key in keys}))[:32]


def binary_is_free(build: Build) -> bool:
    """Whether the user's own process can take the binary without a wait.

    With several devices, drivers disagree on which binary is whose. The worker never has to
    guess: it builds for one device at a time.
    """
    return build.alone and (build.devices[0].driver.binary_is_free or not build.request.executable)


def wants_machine_code(build: Build) -> bool:
    return build.request.executable and build.devices[0].driver.makes_machine_code


def with_machine_code(
    build: Build, compiler: Compiler[P], entry: Entry, key: str, codes: Iterable[bytes]
) -> Entry:
    """With the first of the codes that passes for its binary. They are read once that is loaded."""
    if wanted := _bindings_as_loaded(build, compiler, entry, entry.binary):
        for code in filter(None, codes):
            if _bindings_as_loaded(build, compiler, entry, code) == wanted:
                return entry._replace(machine_code=code).sealed(key)
    return entry


def record_of(build: Build, place: int, key: Key, destination: str) -> Record:
    identity = key.identity
    label = Label(
        key.digest,
        printable(build.request.shown_module),
        printable(build.request.name),
        printable(identity.description),
        identity.kind,
        identity.driver,
        json.dumps(key.ingredients, separators=(",", ":")),
    )
    build = build._replace(request=as_keyed(build.request, [key]))
    recipe = recipe_of(build, build.devices[place], len(key.stamps), destination)
    return Record(label, None, recipe._replace(header_texts=_header_texts(build, key)).encode())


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
    with suppress(OSError):  # it has been deleted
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


def _bindings_as_loaded(
    build: Build, compiler: Compiler[P], entry: Entry, binary: bytes
) -> Bindings | None:
    program = load(build, compiler, [entry], [binary])
    if program is None:
        return None
    kernels = {name: compiler.describe(program, name, False) for name in entry.kernel_names}
    return {name: kernel.binding if kernel else None for name, kernel in kernels.items()}
