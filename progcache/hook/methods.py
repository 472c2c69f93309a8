"""The wrappers around pyopencl's build, compile and link while the hook is installed."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyopencl as cl

from progcache.api.backend import Backend
from progcache.hook import installed
from progcache.opencl import again, internals, patches
from progcache.opencl.callers import Caller, caller
from progcache.opencl.capi import past_the_layer
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.devices import described
from progcache.opencl.patches import Method, wrap
from progcache.opencl.programs import (
    Built,
    adopt,
    built_of,
    by_handle,
    constants_of,
    deliver,
    linker,
    obtain,
)
from progcache.system import report
from progcache.system.signals import as_guest
from progcache.values import reasons
from progcache.values.request import (
    ANY_CALLER,
    NO_KERNEL,
    BuildRequest,
    Files,
    Kind,
    Step,
    first_entry_point,
    first_kernel,
)

_IL = "_progcache_il"

_backends: list[Backend] = []
_replaced: dict[tuple[Any, str], tuple[Method, Method]] = {}  # (pyopencl's method, our wrapper)


def apply() -> None:
    """Replaces or restores pyopencl's methods, as `install` and `uninstall` have last asked."""
    backend = installed[0].backend if installed else None
    if backend is None:
        _take_out()
    elif backend.settings.disabled:
        _take_out()
        report.step_aside(backend.settings.why_disabled)
    elif problem := _put_in(backend):
        report.step_aside(problem)
        backend.faults.warn_once(problem, f"{problem}, so programs are built without the cache")


def _put_in(backend: Backend) -> str | None:
    """Wraps pyopencl's methods. Returns None, or the reason why this pyopencl is not supported."""
    if problem := patches.apply():
        return problem
    _backends[:] = [backend]
    stand_ins: dict[tuple[Any, str], Method] = {
        (cl.Program, "build"): _build,
        (cl.Program, "compile"): _compile,
        (cl, "link_program"): _link,
        internals.il_factory(): _from_il,
    }
    for (owner, name), around in stand_ins.items():
        if (owner, name) not in _replaced:
            _replaced[owner, name] = (wrap(owner, name, around), getattr(owner, name))
    return None


def _take_out() -> None:
    _backends.clear()
    for (owner, name), (original, ours) in list(_replaced.items()):
        # If another library has wrapped our wrapper, ours stays and only passes calls on.
        if getattr(owner, name) is ours:
            setattr(owner, name, original)
            del _replaced[owner, name]


def _build(
    original: Method,
    self: cl.Program,
    options: Any = None,
    devices: Any = None,
    cache_dir: Any = None,
) -> Any:
    done = _through_the_cache(self, "build", options, devices, (), cache_dir)
    if done:
        return self
    if not _backends or not internals.is_from_binary(self):
        return original(self, options, devices, cache_dir)
    backend = _backends[0]
    with past_the_layer():
        built = original(self, options, devices, cache_dir)
    _count_own_binary(backend)
    return built


@as_guest
def _count_own_binary(backend: Backend) -> None:
    with backend.faults.guard():
        package, site = caller()
        request = BuildRequest(ANY_CALLER, NO_KERNEL, "build", "text", b"", b"", caller=package)
        backend.flow().count_bypass(request, site, reasons.OWN_BINARY.bypass())


def _compile(
    original: Method,
    self: cl.Program,
    options: Any = None,
    devices: Any = None,
    headers: Any = None,
) -> Any:
    headers = list(headers or ())
    texts = tuple((name, _text_of(header) or b"") for name, header in headers)
    known = all(isinstance(name, str) and text for name, text in texts)
    done = known and _through_the_cache(self, "compile", options, devices, texts, None)
    return self if done else original(self, options, devices, headers)


def _link(
    original: Method, context: Any, programs: Any, options: Any = None, devices: Any = None
) -> Any:
    programs = list(programs)
    if _backends and programs and isinstance(context, cl.Context) and _are(cl.Program, programs):
        linked = _link_through_the_cache(_backends[0], context, programs, options, devices)
        if linked is not None:
            return linked
    return original(context, programs, options, devices)


@as_guest
def _link_through_the_cache(
    backend: Backend, context: cl.Context, programs: list[cl.Program], options: Any, devices: Any
) -> cl.Program | None:
    compiler, words = None, internals.split_options(options)
    with backend.faults.guard():
        compiler = linker(context, programs, words, _chosen(devices), caller(), is_hooked=True)
    if compiler is None:
        return None
    if internals.caching_is_off(context, None):
        compiler.bypass = reasons.DISABLED.bypass()
    return obtain(backend.flow, backend.faults, compiler)


def _from_il(original: Method, context: cl.Context, il: bytes) -> Any:
    raw = original(context, il)
    setattr(raw, _IL, il)  # kept here, because no query gives the IL back
    constants_of(raw)  # this object keeps the constants, whichever object they are set through
    return raw


@as_guest
def _through_the_cache(
    program: cl.Program, step: Step, options: Any, devices: Any, headers: Files, cache_dir: object
) -> bool:
    """Returns False if pyopencl must make the call: for binaries, links, and calls that fail."""
    context, chosen = internals.context_of(program), _chosen(devices)
    if (
        not _backends
        or not isinstance(context, cl.Context)
        or (chosen and not _are(cl.Device, chosen))
    ):
        return False
    backend, before, compiler, unchanged = _backends[0], built_of(program), None, None
    words = internals.build_options(context, options, type(program))
    with backend.faults.guard():
        request = _request(program, step, words, headers)
        if request and not (before and again.is_refused(before, step)):
            if before and _does_nothing(before, request, chosen or context.devices):
                unchanged = before
            else:
                compiler = _compiler(program, request, context, chosen, caller())
    if unchanged:
        deliver(unchanged, program, None)
        return True
    if compiler is None:
        return False
    if internals.caching_is_off(context, cache_dir):
        compiler.bypass = reasons.DISABLED.bypass()
    try:
        obtain(backend.flow, backend.faults, compiler, program)
    except cl.Error:
        if not before or compiler.in_place is not None:
            raise
        adopt(program, before)  # a build that fails leaves parts of the handle's last one
        return False
    return True


def _request(
    program: cl.Program, step: Step, options: bytes, headers: Files
) -> BuildRequest | None:
    raw = internals.raw_of(program)
    before = by_handle(raw)
    kind: Kind = "text"
    code, constants = _text_of(program), {}
    if raw is not None and (_IL in vars(raw) or (before and before.request.kind == "spirv")):
        kind, code = "spirv", before.request.code if before else vars(raw)[_IL]
        constants = dict(before.request.constants if before else ()) | constants_of(raw)
    if not code:
        return None
    name = first_kernel(code) if kind == "text" else first_entry_point(code)
    values = tuple(sorted(constants.items()))
    return BuildRequest(ANY_CALLER, name, step, kind, code, options, None, values, headers)


def _compiler(
    program: cl.Program,
    request: BuildRequest,
    context: cl.Context,
    chosen: tuple[cl.Device, ...] | None,
    asker: Caller,
) -> PyopenclCompiler:
    request = request._replace(caller=asker.package)
    compiler = PyopenclCompiler(request, context, chosen, caller=asker)
    has_handle = internals.raw_of(program) is not None
    if has_handle and not _may_get_another_handle(program, compiler):
        again.give_up_binary(program, request.step)
        compiler.in_place = internals.raw_of(program)
        compiler.bypass = reasons.HANDLE_IN_USE.bypass()
    return compiler


def _chosen(devices: Any) -> tuple[cl.Device, ...] | None:
    return None if devices is None else tuple(devices) or None


def _are(kind: type, things: Any) -> bool:
    return all(isinstance(thing, kind) for thing in things)


def _text_of(program: object) -> bytes | None:
    if not isinstance(program, cl.Program):
        return None
    if (built := built_of(program)) and built.request.kind == "text":
        return built.request.code
    source = internals.source_of(program)
    if isinstance(source, str):
        with suppress(UnicodeEncodeError):
            return source.encode()
    return source if isinstance(source, bytes) else None


def _may_get_another_handle(program: cl.Program, compiler: PyopenclCompiler) -> bool:
    """Not if other code may hold this one, or if an earlier build of it would show in the next."""
    if not (before := built_of(program)):  # pyopencl makes a text's handle only on demand
        return compiler.request.kind != "text" and program.reference_count == 1
    rows = [described(device).driver for device in compiler.devices]
    return (
        not again.has_kernels(before)
        and program.reference_count == 1
        and before.compiler.in_place is None
        and before.request.step == compiler.request.step == "build"
        and set(before.compiler.devices) <= set(compiler.devices)
        and all(row.rebuild_remembers == "nothing" for row in rows)
    )


def _does_nothing(hit: Built, request: BuildRequest, devices: Iterable[cl.Device]) -> bool:
    """Some drivers ignore a second build with the same options, even if a header has changed."""
    return (
        hit.request.step == request.step == "build"
        and hit.request.options == request.options
        and hit.entries.keys() == set(devices)
        and not constants_of(hit.raw)  # after a new constant, only the driver knows
        and all(described(device).driver.keeps_equal_build for device in hit.entries)
    )
