"""`Cache.kernels`: new kernels of a program that is built once, and then shared."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from progcache.api import requests, typed_kernels
from progcache.api.cache import Cache
from progcache.api.source import Options, ProgramSource
from progcache.core.build import ARGUMENT_INFO_OPTION, Build, Keys
from progcache.core.flow import Flow
from progcache.core.ready import Address, Ready
from progcache.key import recall
from progcache.opencl import internals, programs
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.devices import chosen_among
from progcache.opencl.internals import Devices
from progcache.opencl.programs import Built
from progcache.opencl.variables import may_have_variables
from progcache.unpatched import open, os
from progcache.values.request import BuildRequest

if TYPE_CHECKING:
    import pyopencl as cl


class _Shared(NamedTuple):
    asked: BuildRequest  # `build` may have one more option
    build: Build
    built: Built
    program: cl.Program
    signatures: dict[str, typed_kernels.Converters]
    headers: dict[bytes, object]  # what `_glance` saw at each path where a header may be


def obtain(
    cache: Cache,
    context: cl.Context,
    source: ProgramSource | str,
    options: Options,
    devices: Devices,
) -> dict[str, cl.Kernel]:
    requests.check_pyopencl()
    if not cache._settings.disabled:
        internals.remember_invokers()
    registry, ready = cache.registry, cache._ready
    registered, chosen = requests.registered_as(registry, source), chosen_among(context, devices)
    asked = requests.request_for(registry, context, registered, options, chosen)
    # The address has no text of a file, so an edited program takes the place of its old version.
    handles = PyopenclCompiler(asked, context, chosen).handles
    address = Address(handles, (registered.source, asked.options))
    if shared := _still_right(cache, ready, address, asked):
        return typed_kernels.new_kernels(shared.program, shared.signatures)
    with ready.turn(address):
        if shared := _still_right(cache, ready, address, asked):  # another thread was first
            return typed_kernels.new_kernels(shared.program, shared.signatures)
        ready.forget(address)  # PoCL's binary is stored once its program is released
        asked, program = _with_signatures(cache, context, source, options, devices)
        signatures = typed_kernels.signatures_of(program)
        with cache._faults.guard(quiet=True):
            built = programs.built_of(program)
            if built and (headers := _headers_if_shared(cache._flow, built)) is not None:
                build = built.compiler.build()
                ready.share(address, _Shared(asked, build, built, program, signatures, headers))
        return typed_kernels.new_kernels(program, signatures)


def _still_right(
    cache: Cache, ready: Ready, address: Address, asked: BuildRequest
) -> _Shared | None:
    """The shared program, unless its source, a header or the driver's settings have changed."""
    shared = ready.shared(address)
    if not isinstance(shared, _Shared) or shared.asked != asked:
        return None
    if programs.built_of(shared.program) is not shared.built:  # `kernel.program` was built again
        return None
    with cache._faults.guard(quiet=True):
        shared.build.check_again()
        if all(_glance(path) == seen for path, seen in shared.headers.items()):
            return shared
    return None


def _glance(path: bytes) -> object:
    """The file's identity and content. This is several times quicker than making a key from it."""
    if not os.access(path, os.F_OK):
        return None
    if not stat.S_ISREG((status := os.stat(path)).st_mode):
        return status.st_mode
    with open(path, "rb", buffering=0) as file:  # times alone may be coarse, or cached by NFS
        return status.st_ino, status.st_ctime_ns, file.read()


def _with_signatures(
    cache: Cache,
    context: cl.Context,
    source: ProgramSource | str,
    options: Options,
    devices: Devices,
) -> tuple[BuildRequest, cl.Program]:
    """Returns the request as it was asked for, and a program that has argument info.

    A text has that info under the key of `build` and `warm`, unless its driver withholds it.
    Otherwise the build gets the option that asks for it, and so a key of its own.
    """
    for_source = partial(requests.for_source, cache.registry, context, source)
    plain = for_source(options, devices)
    explicit = for_source([*requests.split(options), ARGUMENT_INFO_OPTION], devices)
    first, second = (plain, explicit) if plain.request.kind == "text" else (explicit, plain)
    # The two must have the same code, although a file may be saved at any moment.
    second.request = second.request._replace(code=first.request.code, parts=first.request.parts)
    first.equivalents = partial(_equivalents, first.request, second.request)
    program = requests.obtain(cache, first)
    built = programs.built_of(program)
    if (first is plain or (built and built.entries)) and not typed_kernels.has_signatures(program):
        explicit.equivalents = None
        program = requests.obtain(cache, explicit)
    return plain.request, program


def _equivalents(own: BuildRequest, other: BuildRequest, keys: Keys) -> Iterator[BuildRequest]:
    yield from requests.without_unused_headers(own, keys)
    yield other
    yield from requests.without_unused_headers(other, keys)


def _headers_if_shared(flow: Flow, built: Built) -> dict[bytes, object] | None:
    """What is at each path where the build looked for a header. None if it may not be shared.

    Without a key we would miss an edit. With variables, one call would see another's values.
    """
    headers: dict[bytes, object] = {}
    for device, key in built.keys.items():
        binary = partial(_binary, flow, built, device)
        if may_have_variables(built, device, binary):
            return None
        if key.headers:
            name = recall.name_of(key.program["source"], built.request.options, key.identity)
            if not (scan_list := key.scan[1] if key.scan else flow.scans.get(name)):
                return None
            headers = {path: _glance(path) for path in recall.tried_paths(scan_list)} | headers
            found = recall.recalled(scan_list, "")  # proves that we saw the files of the key
            if not found or (found.ingredients, found.c_library) != (key.headers, key.c_library):
                return None
    return headers if built.keys else None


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
