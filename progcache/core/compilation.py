"""Compiles a program and makes its entry. The user's process and the worker both use this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Generic

from progcache import drivers, limits
from progcache.core import pocl
from progcache.core.build import SALT, Build, Compiler, Keys, P
from progcache.core.lookup import load_binaries
from progcache.key import Key, recall
from progcache.key.device import Device
from progcache.store.journal import ScanLists
from progcache.unpatched import time
from progcache.values import answers, reasons
from progcache.values.entry import Entry, Provenance, digest, digest_named
from progcache.values.request import BuildRequest
from progcache.values.verdict import Reason, Uncacheable

Bindings = dict[bytes, list[answers.Answer] | None]  # by kernel


class Compilation(Generic[P]):
    """A build from source. `keys` is empty if there is no sound key."""

    def __init__(
        self,
        build: Build,
        keys: Keys,
        seconds: float,
        scans: ScanLists,
        compiler: Compiler[P],
        program: P,
    ) -> None:
        self.build, self.keys, self.seconds, self.scans = build, keys, seconds, scans
        self.compiler, self.program = compiler, program

    @classmethod
    def of(
        cls, build: Build, compiler: Compiler[P], keys: Keys, scans: ScanLists
    ) -> Compilation[P]:
        start = time.perf_counter()
        program = compiler.compile(build.options + salt_of(build, keys))
        return cls(build, keys, time.perf_counter() - start, scans, compiler, program)

    @classmethod
    def again(
        cls, build: Build, compiler: Compiler[P], digests: Sequence[str], scans: ScanLists
    ) -> Compilation[P]:
        """Repeats a build in a new program. Raises Uncacheable unless it has these keys again."""
        start = time.perf_counter()
        for device in build.devices:
            device.driver_build.digest(scans)
        program, keys = _from_source(build.request, build, compiler, digests)
        return cls(build, keys, time.perf_counter() - start, scans, compiler, program)

    @cached_property
    def kernels(self) -> bytes | None:
        """Their names, joined by ";". None if the driver cannot list them."""
        if not self.build.request.executable or self.compiler.is_without_kernels(self.program):
            return b""
        return self.compiler.kernel_names(self.program)

    def check(self) -> None:
        """Raises Uncacheable if the result must not be stored under the keys."""
        request = self.build.request
        for index, device in enumerate(self.build.devices):
            device.driver_build.digest(self.scans)  # raises if the driver's files have changed
            is_untried = "variables" not in device.driver.tried
            if is_untried and self.compiler.may_have_variables(
                self.program, request, device, index
            ):
                cause = "it may have program-scope variables, which are not cached on this driver"
                raise Uncacheable(reasons.UNTRIED, cause)
        # Reading the headers again, as a hit does, is quicker than a second scan.
        scan_lists = dict(key.new_scan for key in self.keys if key.new_scan)
        with suppress(Uncacheable):
            if self._has_keys(self.build.keys_without_scan(scan_lists.get)):
                return
            if self._has_keys(self.build.keys()):
                return
        raise Uncacheable(reasons.INPUT_CHANGED)

    def _has_keys(self, now: Keys) -> bool:
        """The headers' times count too, since an edit may have been undone after the compile."""
        pairs = zip(self.keys, now, strict=True)
        return all(new._replace(digest=k.digest, new_scan=k.new_scan) == k for k, new in pairs)

    def to_export(self) -> Compilation[P]:
        """Once a library or an object of IL has given its binary, PoCL builds it wrongly."""
        build = self.build
        if build.request.kind == "text" or build.devices[0].driver.binary_is_free:
            return self
        again = self.again(build, self.compiler, [key.digest for key in self.keys], self.scans)
        again.seconds = self.seconds
        return again

    def export(self, index: int, in_full: bool = False) -> Entry | Reason:
        if self.build.devices[index].driver is drivers.UNKNOWN:  # it may compile only for a kernel
            for name in filter(None, (self.kernels or b"").split(b";")):
                self.compiler.describe(self.program, name, None)
        quick = not in_full and exports_quickly(self.build, self.compiler)
        return self.entry_with(self.compiler.binary(self.program, quick), index, quick)

    def entry_with(self, binary: bytes, index: int, may_be_quick: bool) -> Entry | Reason:
        """Makes a device's entry and checks it by loading it. On failure, returns the reason."""
        compiler, program, key = self.compiler, self.program, self.keys[index]
        device = self.build.devices[index]
        driver_build, revision = device.driver_build.digest(self.scans), device.driver.revision
        made_with = Provenance(driver_build, key.c_library, recall.SCAN_VERSION, revision)
        if (names := self.kernels) is None:
            return reasons.UNRESTORABLE
        if len(binary) > limits.BINARY_BYTES:
            return reasons.TOO_LARGE
        if not binary or (may_be_quick and not pocl.has_bitcode(binary)):
            return reasons.NO_BINARY
        fatal = device.driver.fatal_in_links
        if names and self.build.request.step == "link" and fatal and fatal in binary:
            return reasons.UNRESTORABLE
        kernels = {
            name: compiler.describe(program, name, device.driver)
            for name in names.split(b";")
            if name
        }
        # Drivers drop some of a link's options, so the entry records what is left of them.
        # The options of other builds are not recorded, because they hold paths that may move.
        link_options = (
            compiler.options_read_back(program) if self.build.request.step == "link" else None
        )
        is_quick = may_be_quick and not pocl.has_generic_code(binary, kernels)
        facts = answers.encode(made_with, is_quick, link_options, kernels)
        entry = Entry("", names, compiler.log(program), facts, binary, b"", self.seconds)
        loaded = _bindings_as_loaded(self.build, compiler, entry, binary)
        if loaded != {name: answers.binding(kernel) for name, kernel in kernels.items()}:
            return reasons.KEEPS_REFUSING if loaded is None else reasons.UNRESTORABLE
        return entry.sealed(key.digest)


def salt_of(build: Build, keys: Keys) -> bytes:
    """An option that changes with all that decides the code.

    The drivers' own caches overlook headers, line numbers, variables and the build of
    LLVM. Without the option they could return outdated code, which we would store and share.
    """
    for device, key in zip(build.devices, keys, strict=False):
        if device.driver.may_have_own_cache and build.request.step != "link":  # a link takes no -D
            overlooked = {
                "source": key.program["source"],
                "driver": device.driver_build.known_digest,
            }
            overlooked["step"] = build.request.step  # PoCL 3.0 takes an object for an executable
            overlooked |= key.headers | dict(sorted(device.steering.variables.items()))
            overlooked |= device.steering.ingredients
            if build.request.constants:
                overlooked["constants"] = key.program["constants"]
            if key.c_library:
                overlooked["C library"] = key.c_library
            return f"{SALT}h{digest_named(overlooked)[:32]}".encode()
    return b""


def lock_name(keys: Keys) -> str:
    """Names the lock that a process holds while it compiles this program."""
    return digest(*sorted({key.first_digest.encode() for key in keys}))[:32]


def binary_is_free(build: Build) -> bool:
    """Whether the user's process can get a good binary at once.

    With several devices, drivers disagree on which binary is whose. The worker never has to
    guess: it builds for one device at a time.
    """
    return build.alone and (build.devices[0].driver.binary_is_free or not build.request.executable)


def has_room_to_export(build: Build, compiler: Compiler[P]) -> bool:
    """Drivers crash when they run out of memory, as they may under `ulimit -v`."""
    return compiler.has_room(build.devices[0].driver.export_bytes + limits.SPARE_MEMORY_BYTES)


def exports_quickly(build: Build, compiler: Compiler[P]) -> bool:
    """Whether the binary is one for PoCL's quick export, and that export works here."""
    is_cpu = build.devices[0].identity.kind == "pocl cpu"
    return build.alone and is_cpu and not binary_is_free(build) and compiler.has_quick_export()


def exports_late(build: Build, compiler: Compiler[P]) -> bool:
    """Whether the user's process takes a binary that is not free. If not, the worker does."""
    is_unknown = build.devices[0].driver is drivers.UNKNOWN
    return build.alone if is_unknown else exports_quickly(build, compiler)


def with_machine_code(
    build: Build, compiler: Compiler[P], entry: Entry, key: str, codes: Iterable[bytes]
) -> Entry:
    """Adds to the entry the first of `codes` that loads with the same kernels as the binary.

    `codes` is iterated only after the binary has been loaded.
    """
    if wanted := _bindings_as_loaded(build, compiler, entry, entry.binary):
        for code in filter(None, codes):
            if _bindings_as_loaded(build, compiler, entry, code) == wanted:
                return entry._replace(machine_code=code).sealed(key)
    return entry


def _bindings_as_loaded(
    build: Build, compiler: Compiler[P], entry: Entry, binary: bytes
) -> Bindings | None:
    program = load_binaries(build, compiler, [entry], [binary])
    if program is None:
        return None
    kernels = {name: compiler.describe(program, name, None) for name in entry.kernel_names}
    return {name: answers.binding(kernel) for name, kernel in kernels.items()}


def replace_loaded_inputs(
    link: Build, compiler: Compiler[P], was_built_here: Callable[[Key, Device], bool] | None = None
) -> None:
    """Compiles from source those inputs of a link that were hits but must not be linked as loaded.

    On some drivers a loaded object lacks what the linker needs. Also, a stored link counts as built
    here and may be signed, so it must hold no object from another machine. Pass `was_built_here` if
    the link will be stored. If an input cannot be compiled as it was, that input stays loaded and
    Uncacheable is raised.
    """
    for index, request in link.loaded_inputs:
        if all(
            not device.driver.loaded_objects_differ
            and (not was_built_here or (key and was_built_here(key, device)))
            for key, device in zip(link.input_keys[index], link.devices, strict=True)
        ):
            continue
        program, keys = _from_source(request, link, compiler)
        for key, then in zip(keys, link.input_keys[index], strict=True):
            if not then or (then.first_digest, then.c_library) != (key.first_digest, key.c_library):
                raise _changed(request)
        compiler.replace_input(index, program)


def _from_source(
    request: BuildRequest, like: Build, compiler: Compiler[P], digests: Sequence[str] = ()
) -> tuple[P, Keys]:
    """Builds the request, and its inputs, for the devices and in the directory of `like`.

    If `digests` are given, the build must have those keys.
    """
    inputs = [_from_source(each, like, compiler) for each in request.inputs]
    input_keys = tuple(keys for _, keys in inputs)
    build = Build(request, like.devices, input_keys=input_keys, directory=like.directory)
    keys = build.keys_like(digests)
    if digests and [key.digest for key in keys] != list(digests):
        raise _changed(request)
    options = build.options + salt_of(build, keys)
    program = compiler.compile_input(request, options, [program for program, _ in inputs])
    if program is None or build.keys_like(digests) != keys:
        raise _changed(request)
    return program, keys


def _changed(request: BuildRequest) -> Uncacheable:
    when = "before the link" if request.step == "compile" else "since its build"
    return Uncacheable(reasons.INPUT_CHANGED, f"a header of {request.label} changed {when}")
