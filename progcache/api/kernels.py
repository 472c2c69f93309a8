"""`Cache.kernels`: new kernels of a program that is built once, and then shared."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from progcache.api import requests, typed_kernels
from progcache.api.backend import Backend
from progcache.api.registry import Registry
from progcache.api.source import Options, ProgramSource
from progcache.core.build import ARGUMENT_INFO_OPTION, Build
from progcache.core.flow import Flow
from progcache.core.ready import Address
from progcache.key import essence_of
from progcache.opencl import internals, programs
from progcache.opencl.devices import described
from progcache.opencl.internals import Devices
from progcache.opencl.programs import Built
from progcache.values.request import BuildRequest

if TYPE_CHECKING:
    import pyopencl as cl


_PTX_GLOBAL = re.compile(
    rb"(?m)(?:^|[;{}]|\.(?:visible|extern|weak|common))[ \t]*\.global\b([^;=]*)"
)
# What NVIDIA's compiler itself declares, and never writes: strings, samplers and tables for maths.
_PTX_CONSTANT = re.compile(rb"\.samplerref\s|\s(?:_?\$_?str[\d$_]*|__cudart_\w+)\[")


class _Shared(NamedTuple):
    asked: BuildRequest  # `build` may have one more option
    build: Build
    built: Built
    program: cl.Program
    signatures: dict[str, typed_kernels.Converters]


def obtain(
    backend: Backend,
    registry: Registry,
    context: cl.Context,
    source: ProgramSource | str,
    options: Options,
    devices: Devices,
) -> dict[str, cl.Kernel]:
    if not backend.settings.disabled:
        internals.remember_invokers()
    plain, ready = requests.for_source(registry, context, source, options, devices), backend.ready()
    asked = plain.request
    # The address has no text of a file, so an edited program takes the place of its old version.
    address = Address(plain.handles, (source, asked.options))
    if shared := _still_right(backend, address, asked):
        return typed_kernels.new_kernels(shared.program, shared.signatures)
    with ready.turn(address):
        if shared := _still_right(backend, address, asked):  # another thread was first
            return typed_kernels.new_kernels(shared.program, shared.signatures)
        ready.forget(address)  # PoCL's binary is stored once its program is released
        # A text has argument info under the key of `build` and `warm`, unless its driver withholds
        # it. Any other build gets the option that asks for it, and so a key of its own.
        program = requests.obtain(backend, plain) if asked.kind == "text" else None
        if program is None or not typed_kernels.has_signatures(program):
            words = [*requests.split(options), ARGUMENT_INFO_OPTION]
            explicit = requests.for_source(registry, context, source, words, devices)
            # The two must have the same code, although a file may be saved at any moment.
            explicit.request = explicit.request._replace(code=asked.code, parts=asked.parts)
            program = requests.obtain(backend, explicit)
        signatures = typed_kernels.signatures_of(program)
        with backend.faults.guard(quiet=True):
            built = programs.built_of(program)
            if built and _may_be_shared(backend.flow(), built):
                build = built.compiler.build()
                ready.share(address, _Shared(asked, build, built, program, signatures))
        return typed_kernels.new_kernels(program, signatures)


def _still_right(backend: Backend, address: Address, asked: BuildRequest) -> _Shared | None:
    """The shared program, unless its source, a header or the driver's settings have changed."""
    shared = backend.ready().shared(address)
    if not isinstance(shared, _Shared) or shared.asked != asked:
        return None
    if programs.built_of(shared.program) is not shared.built:  # `kernel.program` was built again
        return None
    with backend.faults.guard(quiet=True):
        keys = shared.build.keys_without_scan(backend.flow().scans.get)
        if essence_of(keys) == essence_of(shared.built.keys.values()):
            return shared
    return None


def _may_be_shared(flow: Flow, built: Built) -> bool:
    """Without a key we would miss an edit. With variables, one call would see another's values."""
    return bool(built.keys) and not any(
        _may_have_variables(flow, built, device) for device in built.keys
    )


def _may_have_variables(flow: Flow, built: Built, device: cl.Device) -> bool:
    """Program-scope variables count, and static ones in a function."""
    if described(device).driver.variables_show_in == "ptx":  # NVIDIA reports their size as 0
        ptx = _binary(flow, built, device)
        return b".entry" not in ptx or not all(map(_PTX_CONSTANT.search, _PTX_GLOBAL.findall(ptx)))
    index = built.compiler.devices.index(device)
    return built.compiler.may_have_variables(built.raw, built.request, described(device), index)


def _binary(flow: Flow, built: Built, device: cl.Device) -> bytes:
    """The binary of a source build. A hit may have been loaded from machine code in its place."""
    if device not in built.entries:
        return built.compiler.binary(built.raw, False) if built.compiler.build().alone else b""
    for _, fetch in flow.local:
        with flow.faults.guard(quiet=True):
            entry = fetch(built.keys[device].digest)
            if entry and entry.checksum == built.entries[device].checksum:
                return entry.binary
    return b""
