"""The `Compiler` through which the core builds and loads programs with pyopencl."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import pyopencl as cl

from progcache.core.build import Build, Finish, Held
from progcache.key import Key
from progcache.opencl import capi, internals
from progcache.opencl.callers import Caller
from progcache.opencl.capi import past_the_layer
from progcache.opencl.devices import described, under_another_layer
from progcache.opencl.internals import Raw
from progcache.opencl.queries import ProgramQueries
from progcache.system import confinement
from progcache.values.answers import Answer, Question
from progcache.values.request import BuildRequest
from progcache.values.text import printable
from progcache.values.verdict import Verdict

if TYPE_CHECKING:
    from progcache.opencl.pocl import Slot

CompileError = cl.Error


class PyopenclCompiler(ProgramQueries[Raw]):
    """One request, together with the context and the devices to build it for."""

    failure: type[Exception] = CompileError

    def __init__(
        self,
        request: BuildRequest,
        context: cl.Context,
        chosen: tuple[cl.Device, ...] | None = None,  # None: all of the context's devices
        inputs: Sequence[tuple[Raw, Mapping[cl.Device, Key]]] = (),  # a link's input programs
        loaded_inputs: Sequence[tuple[int, BuildRequest]] = (),  # inputs that were hits, by index
        caller: Caller | None = None,
    ) -> None:
        self.request, self.context, self.chosen, self.inputs = request, context, chosen, inputs
        self._loaded_inputs = tuple(loaded_inputs)
        self._to_link = tuple(raw for raw, _ in inputs)  # a source build may stand in for a hit
        self.devices = chosen or tuple(context.devices)
        self.in_place: Raw = None  # an existing program for `compile` to build
        self.bypass: Verdict | None = None
        self.caller = caller or Caller()
        self.attempted: Raw = None  # the program that `compile` tried; it has the log of an error

    def build(self) -> Build:
        devices, present = self.devices, self.context.devices
        return Build(
            self.request,
            tuple(map(described, devices)),
            alone=len(present) == 1 and devices == (present[0],),
            input_keys=tuple([keys.get(each) for each in devices] for _, keys in self.inputs),
            loaded_inputs=self._loaded_inputs,
            local_options=internals.local_options(present[0]),
            bypass=self.bypass or under_another_layer(),
            handles=self.handles,
            site=self.caller.site,
        )

    @property
    def handles(self) -> tuple[int, ...]:
        return self.context.int_ptr, *[device.int_ptr for device in self.devices]

    def with_users_files(self, device: cl.Device, log: str) -> str:
        """Puts the user's file and line where the log has the driver's name for the joined text.

        A `#line` in the text would change the key, and NVIDIA's messages ignore it.
        """

        def located(place: re.Match[str]) -> str:
            line = int(place[2])
            begun = [part for part in self.request.parts if part[1] <= line]
            file, first = begun[-1] if begun else ("", 0)
            return f"{place[1]}{printable(file)}:{line - first + 1}" if file else place[0]

        start = r"^(?:In file included from |(?:warning|error|note|remark): )?|<Spelling="
        source = described(device).driver.source_name
        return re.sub(rf"(?m)({start})(?:{source}):(\d+)(?=:)", located, log)

    def unbuilt(self) -> Raw:
        request, context = self.request, self.context
        if request.kind == "spirv":
            raw = internals.raw_from_il(context, request.code)
            for number, value in request.constants:
                raw.set_specialization_constant(number, value)
            return raw
        if request.kind == "spir":
            return internals.raw_class()(context, self.devices, [request.code] * len(self.devices))
        return internals.raw_from_text(context, request.code)

    @past_the_layer()
    def compile(self, options: bytes) -> Raw:
        request = self.request
        if request.step == "link":
            return internals.raw_class().link(self.context, self._to_link, options, self.chosen)
        raw = self.attempted = self.unbuilt() if self.in_place is None else self.in_place
        if request.step == "build":
            internals.build_quietly(raw, options, self.chosen)
        else:
            headers = [(n, internals.raw_from_text(self.context, t)) for n, t in request.headers]
            raw.compile(options, self.chosen, headers)
        return raw

    def compile_input(
        self, request: BuildRequest, options: bytes, inputs: Sequence[Raw]
    ) -> Raw | None:
        compiler = PyopenclCompiler(
            request, self.context, self.chosen, [(raw, {}) for raw in inputs]
        )
        try:
            return compiler.compile(options)
        except cl.Error:
            return None

    def replace_input(self, index: int, program: Raw) -> None:
        self._to_link = (*self._to_link[:index], program, *self._to_link[index + 1 :])

    @past_the_layer()
    def load(self, binaries: Sequence[bytes], options: bytes, hit: object = None) -> Raw | None:
        if self.request.kind == "spir":
            options = _without_spir_options(options)
        by_device = dict(zip(self.devices, binaries, strict=True))  # a device may be listed twice
        try:
            raw = internals.raw_class()(self.context, list(by_device), list(by_device.values()))
            if self.request.executable:  # building an object would link it
                internals.build_loaded(raw, options)
        except cl.Error:
            return None
        return raw

    def kernel_names(self, program: Raw) -> bytes | None:
        """Every hit asks this, and pyopencl answers it sooner than ctypes does."""
        try:
            return str(internals.driver_info(program, cl.program_info.KERNEL_NAMES)).encode()
        except cl.Error:
            return None

    def ask(self, program: Raw, questions: Sequence[Question], kernel: bytes = b"") -> list[Answer]:
        return capi.ask(self.devices, program.int_ptr, questions, kernel)

    def binary(self, program: Raw, quick: bool) -> bytes:
        if not quick:
            return capi.only_binary(program.int_ptr)
        if (slot := self._slot()) is None:
            return b""
        with slot.skipped_for(program.int_ptr):
            return capi.only_binary(program.int_ptr)

    def has_quick_export(self) -> bool:
        return self._slot() is not None

    def has_room(self, size: int) -> bool:
        return confinement.has_room(size)

    def _slot(self) -> Slot | None:
        from progcache.opencl import pocl

        device = self.devices[0].int_ptr
        return pocl.slot_of(device, capi.loaded_driver(device).library)

    def hold(self, program: Raw, finish: Finish[Raw]) -> HeldProgram:
        # A compiler of its own, since this one refers to the program and to a link's inputs.
        compiler = PyopenclCompiler(self.request, self.context, self.chosen)
        return HeldProgram(program, lambda own: finish(compiler.build(), compiler, own))


class HeldProgram:
    """A reference to a program whose binary is taken late. The user's raw program points here."""

    _ATTRIBUTE = "_progcache_held"

    def __init__(self, program: Raw, finish: Callable[[Raw], None]) -> None:
        self.was_exported = False  # PoCL then has only the quick binary to give
        self.handle: int = program.int_ptr
        self._own: Raw = internals.raw_class().from_int_ptr(self.handle)  # None once it is let go
        self._finish: Callable[[Raw], None] | None = finish  # it keeps the context alive
        setattr(program, self._ATTRIBUTE, self)

    @classmethod
    def of(cls, program: Raw) -> HeldProgram | None:
        return vars(program).get(cls._ATTRIBUTE)

    @property
    def references(self) -> int:
        return 0 if self._own is None else 1

    def is_released(self) -> bool:
        count: int = internals.driver_info(self._own, cl.program_info.REFERENCE_COUNT)
        return count == 1

    @staticmethod
    def are_at_rest(held: Sequence[Held]) -> bool:
        from progcache.opencl import launches

        ours = (each for each in held if isinstance(each, HeldProgram))
        return launches.have_ended({each.handle for each in ours if each.references})

    def finish(self, let_go: bool) -> None:
        program, finish, self.was_exported = self._own, self._finish, True
        if let_go:
            self._own = self._finish = None
        if finish:
            finish(program)


def _without_spir_options(options: bytes) -> bytes:
    """The driver turns SPIR into a native binary, which is loaded without the SPIR options."""
    return re.sub(rb"(?<!\S)(?:-x\s*spir\b|-spir-std=\S*)", b"", options)
