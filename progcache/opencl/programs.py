"""Runs a build through the flow, wraps the result in a Program, and recognises that program later.

A kernel knows its program only by handle, and drivers reuse handles at once. So `_by_handle` is a
weak table, whose rows live exactly as long as a Program or Kernel refers to them. The reference is
attached to the source text, which pyopencl copies from a program to each of its kernels. Thus no
sweep is needed, and no context is kept alive.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from weakref import ref

import pyopencl as cl

from progcache.core.build import Result
from progcache.core.faults import Faults
from progcache.core.flow import Flow
from progcache.errors import BadType, BadValue
from progcache.opencl import internals
from progcache.opencl.callers import Caller
from progcache.opencl.compiler import HeldProgram, PyopenclCompiler
from progcache.opencl.internals import Raw
from progcache.system.files import without_links
from progcache.system.signals import as_guest
from progcache.unpatched import os
from progcache.values.answers import Replay, Row, is_quick
from progcache.values.request import ANY_CALLER, NO_KERNEL, BuildRequest
from progcache.values.verdict import Outcome

FIRST_HASH = "_progcache_hash"
_KEEPS_CONSTANTS = "_progcache_constants"


class Built:
    """What we know about a program that we built or loaded. `result` is None if it failed."""

    def __init__(self, compiler: PyopenclCompiler, result: Result[Raw] | None) -> None:
        self.compiler, self.request, self.result = compiler, compiler.request, result
        self.raw = result.program if result else compiler.attempted
        self.keys = dict(zip(compiler.devices, result.keys if result else (), strict=False))
        self.entries = dict(zip(compiler.devices, result.entries if result else (), strict=False))
        self.replay = Replay(list(self.entries.values()), self.request.executable)
        self.kernel_answers: dict[str, list[Row]] = {}  # by kernel, filled on first use
        self.flow: Flow | None = None  # set if the binary may be a quick one
        self.successor: Built | None = None  # the handle's next build, which older kernels lead to
        self.was_linked = False  # it was an input of a link, which the driver may not have seen
        self.inputs = [built for raw, _ in compiler.inputs if (built := by_handle(raw))]
        if result:
            for built in self.inputs:
                built.was_linked = True
        if self.request.kind == "spirv":
            constants_of(self.raw)  # they then last as long as this build
        self._directory = ""  # the working directory, in which relative headers were found
        if any(key.paths for key in self.keys.values()):
            with suppress(OSError):
                self._directory = os.getcwd()

    def files(self) -> Iterator[str]:
        """The source files and headers, except those that we wrote from memory or an archive."""
        headers = [os.fsdecode(path) for key in self.keys.values() for path in key.paths]
        written = tuple(directory for directory, _ in self.request.staged)
        for path in filter(None, [*(file for file, _ in self.request.parts), *headers]):
            whole = os.path.join(self._directory, without_links(path))
            if not whole.startswith(written):
                # Through a symbolic link, ".." does not lead where it seems to.
                yield os.path.realpath(whole) if os.pardir in path else os.path.normpath(whole)
                if os.path.islink(whole):
                    yield os.path.realpath(whole)
        for built in self.inputs:
            yield from built.files()

    @property
    def held(self) -> HeldProgram | None:
        return HeldProgram.of(self.raw)

    @cached_property
    @as_guest
    def in_full(self) -> Raw | None:
        """The program to ask for binaries, if this one would hand out PoCL's quick binary.

        The first answer stands, so that the sizes and the binaries agree.
        """
        was_exported = not self.entries and self.held and self.held.was_exported
        if not self.flow or not (was_exported or any(map(is_quick, self.entries.values()))):
            return None
        keys = [key.digest for key in self.keys.values()]
        with self.flow.faults.guard():
            return self.flow.in_full(self.compiler.build(), self.compiler, keys)
        return None

    @cached_property
    def from_source(self) -> Raw:
        """The hit compiled from source, or the hit itself if a header has since been removed."""
        try:
            twin = copy(self.compiler).compile(self.request.options)
        except cl.Error:
            return self.raw
        _enlist(twin, self)  # its kernels lead back to this hit
        return twin


class _Constants(dict[int, bytes]):
    """A dict that takes a weak reference."""


_by_handle: dict[int, ref[Built]] = {}
_constants: dict[int, ref[_Constants]] = {}


class _Text(str):
    built: Built

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)


class _Bytes(bytes):
    built: Built


def obtain(
    open_flow: Callable[[], Flow],
    faults: Faults,
    compiler: PyopenclCompiler,
    into: cl.Program | None = None,
) -> cl.Program:
    with faults.guard() as opening:
        flow, build = open_flow(), compiler.build()
    result, error = None, None
    try:
        if opening.verdict:
            result = Result(compiler.compile(compiler.request.options), opening.verdict)
        else:
            result = flow.obtain(build, compiler)
    except cl.Error as raised:
        if compiler.attempted is None:
            raise
        error = raised.with_traceback(None)
    built = Built(compiler, result)
    if built.keys and not build.devices[0].driver.binary_is_free:
        built.flow = flow
    return deliver(built, into, error)


def deliver(built: Built, program: cl.Program | None, error: cl.Error | None) -> cl.Program:
    """Puts the result into a Program, then raises or warns as pyopencl would have."""
    request, explicit = built.request, program is None
    if program is None:
        program = cl.Program(built.raw)
    adopt(program, built)
    # pyopencl omits the log from a compile's error. `Cache.compile` needs it there, because its
    # caller gets no program to ask.
    if request.step == "build" or (error and explicit):
        stored = built.entries.items()
        logs = [
            (d, entry.log.decode("utf-8", "replace")) for d, entry in stored if entry.log.strip()
        ]
        if error and any(file for file, _ in request.parts):
            located = built.compiler.with_users_files
            logs = [(d, without_links(located(d, log))) for d, log in internals.logs_of(built.raw)]
        if logs or not stored:
            internals.announce(program, request.options, error, logs or None)
    elif error:
        raise error
    return program


def linker(
    context: cl.Context,
    programs: Sequence[cl.Program],
    options: str | Sequence[str] | None,
    chosen: tuple[cl.Device, ...] | None,
    caller: Caller,
    is_hooked: bool = False,
) -> PyopenclCompiler:
    if not isinstance(programs, list | tuple) or not all(
        isinstance(p, cl.Program) for p in programs
    ):
        raise BadType("programs", "a list of compiled pyopencl.Program", programs)
    if not programs:
        raise BadValue("there is nothing to link")
    ours = list(map(built_of, programs))
    requests = tuple(built.request for built in ours if built)
    named = [request for request in requests if request.name != NO_KERNEL] or requests
    request = BuildRequest(
        ANY_CALLER if is_hooked else named[0].shown_module if named else "link",
        named[0].name if named else NO_KERNEL,
        "link",
        "objects",
        b"",
        internals.link_options(options),
        inputs=requests,
        caller=caller.package if is_hooked else "",
    )
    raws = map(internals.raw_or_created, programs)
    keys = (built.keys if built else {} for built in ours)
    loaded = [(index, built.request) for index, built in enumerate(ours) if built and built.entries]
    inputs = list(zip(raws, keys, strict=True))
    return PyopenclCompiler(request, context, chosen, inputs, loaded, caller)


def outcome(program: cl.Program) -> Outcome | None:
    """Tells whether the program was a hit, a miss or a bypass. None if progcache did not see it."""
    built = built_of(program) if isinstance(program, cl.Program) else None
    if built is None or (result := built.result) is None:
        return None
    verdict, key = result.verdict, result.keys[0].digest if result.keys else None
    files = tuple(dict.fromkeys(built.files()))
    return Outcome(verdict.status, verdict.reason_name or None, result.seconds, key, files)


def built_of(program: cl.Program) -> Built | None:
    return by_handle(internals.raw_of(program))


def by_handle(raw: Raw | None) -> Built | None:
    found = None if raw is None else _by_handle.get(raw.int_ptr)
    return found() if found else None


def constants_of(raw: Raw) -> dict[int, bytes]:
    """The specialization constants set on this handle, which no query gives back.

    Several objects may stand for one handle. Each that is passed here keeps the constants alive.
    """
    found = _constants.get(raw.int_ptr)
    if (constants := found() if found else None) is None:
        constants = _Constants()
        _constants[raw.int_ptr] = ref(constants, partial(_constants.pop, raw.int_ptr))
    setattr(raw, _KEEPS_CONSTANTS, constants)
    return constants


def hold(program: cl.Program, built: Built) -> None:
    source, request = internals.source_of(program), built.request
    if not isinstance(source, str | bytes):
        source = request.code.decode("utf-8", "replace") if request.kind == "text" else ""
    holder = _Text(source) if isinstance(source, str) else _Bytes(source)
    holder.built = built
    internals.set_source(program, holder)
    if built.entries and not request.executable:
        internals.divert_kernels(program, lambda: built.from_source)


def adopt(program: cl.Program, built: Built) -> None:
    """Makes the Program stand for this build."""
    old, seconds = internals.raw_of(program), built.result.seconds if built.result else 0.0
    if old is not None and old is not built.raw:
        vars(program).setdefault(FIRST_HASH, hash(old))  # the Program may be a key in a dict
    how = "cache retrieval" if built.entries else "source build"
    internals.set_raw(program, built.raw, how, bool(built.entries), seconds)
    if (earlier := by_handle(built.raw)) and earlier is not built:
        earlier.successor = built
    _enlist(built.raw, built)
    hold(program, built)


def _enlist(raw: Raw, built: Built) -> None:
    # The callback runs no Python code, where a signal handler's exception would be lost.
    _by_handle[raw.int_ptr] = ref(built, partial(_by_handle.pop, raw.int_ptr))
