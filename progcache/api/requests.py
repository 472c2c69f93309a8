"""Turns the arguments of `Cache`'s methods into a request and a compiler, and runs the build."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from progcache.api import prebuilt
from progcache.api.backend import Backend
from progcache.api.prebuilt import check_spir, with_spir_options
from progcache.api.registered import Registered
from progcache.api.registry import Registry
from progcache.api.source import Options, ProgramSource, checked_options, text_bytes
from progcache.core.build import ARGUMENT_INFO_OPTION
from progcache.core.faults import Faults
from progcache.errors import BadType, BadValue, Error
from progcache.opencl import internals, patches, programs
from progcache.opencl.callers import caller
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.devices import chosen_among, is_thread_safe, query
from progcache.opencl.internals import Devices
from progcache.opencl.programs import linker
from progcache.system import staging
from progcache.values import reasons
from progcache.values.request import BuildRequest, Files, Step

if TYPE_CHECKING:
    from concurrent.futures import Future

    import pyopencl as cl

    from progcache.system.threads import Pool

T = TypeVar("T")


def for_source(
    registry: Registry,
    context: cl.Context,
    source: ProgramSource | str,
    options: Options,
    devices: Devices,
    step: Step = "build",
    headers: Mapping[str, str | bytes] | None = None,
) -> PyopenclCompiler:
    check_pyopencl()
    registered, chosen = _registered_as(registry, source), chosen_among(context, devices)
    source, content = registered.source, registered.source.content
    words = split(content.options) + split(options)
    if not isinstance(headers, Mapping | None):
        raise BadType("headers", "a mapping from name to text", headers)
    if step == "compile" and content.kind not in ("text", "spirv"):
        raise BadValue(f"{source!r} cannot be compiled to an object; use text or SPIR-V")

    if content.kind == "text":
        text = _text(registry, registered)
    else:
        text = _Code(b"".join(part for part in content.parts if isinstance(part, bytes)))
    words += text.includes
    if content.kind == "spir":
        check_spir(f"{source.module}/{source.name}", text.code, chosen or context.devices)
        words = with_spir_options(words)
    whole_text = (content.kind, step) == ("text", "build")
    request = BuildRequest(
        source.module,
        source.name,
        step,
        content.kind,
        text.code,
        internals.build_options(context, words),
        content.code_hash,
        content.constants,
        tuple((str(name), text_bytes("a header", each)) for name, each in (headers or {}).items()),
        text.staged,
        # Argument info lets `Cache.kernels` use the same entry.
        argument_info=whole_text and ARGUMENT_INFO_OPTION not in words,
        parts=text.parts,
    )
    return _for_kind(PyopenclCompiler(request, context, chosen, caller=caller()), source)


def for_link(
    context: cl.Context, programs: Sequence[cl.Program], options: Options, devices: Devices
) -> PyopenclCompiler:
    check_pyopencl()
    return linker(context, programs, split(options), chosen_among(context, devices), caller())


def obtain(backend: Backend, compiler: PyopenclCompiler) -> cl.Program:
    if not backend.settings.disabled:
        patches.apply()
    return programs.obtain(backend.flow, backend.faults, compiler)


def begin(pool: Pool, context: cl.Context, work: Callable[[], T]) -> Future[T]:
    """Leaves the work to a thread, unless the driver would crash beside the program's own calls."""
    may_use_thread = True
    with Faults().guard(quiet=True):  # the build meets the same fault, and reports it
        may_use_thread = is_thread_safe(context)
    return pool.submit(work) if may_use_thread else pool.run_here(work)


def check_pyopencl() -> None:
    if problem := patches.problem():
        raise Error(f"progcache cannot work with this pyopencl: {problem}")


def split(options: Options) -> list[str]:
    if options is None or options == ():
        return []
    checked = checked_options(options)
    try:
        return internals.split_options(checked)
    except ValueError as error:
        raise BadValue(f"cannot split the options {options!r}: {error}") from None


def _registered_as(registry: Registry, source: ProgramSource | str) -> Registered:
    if isinstance(source, str):
        if "\n" in source or "{" in source:
            raise BadValue(
                'a str names a registered source, as "module/name"; '
                "for OpenCL C, pass ProgramSource(module, name, code)"
            )
        return registry.contents.registered(source)
    if not isinstance(source, ProgramSource):
        raise BadType("source", 'a ProgramSource or "module/name"', source)
    known = registry.contents.sources.get(f"{source.module}/{source.name}")
    return known if known and known.source == source else Registered(source)


class _Code(NamedTuple):
    code: bytes
    parts: tuple[tuple[str, int], ...] = ()  # as in BuildRequest
    includes: tuple[str, ...] = ()  # the -I options that go with the code
    staged: tuple[tuple[str, Files], ...] = ()  # the directories written for those


def _text(registry: Registry, registered: Registered) -> _Code:
    in_memory = tuple(sorted(registry.contents.headers.items()))
    include_dirs = registry.contents.include_dirs
    staged = {
        staging.directory_of(files): files for files in (in_memory, registered.unpacked) if files
    }
    texts, parts, line = [], [], 1
    for part in registered.source.content.parts:
        file = "" if isinstance(part, bytes) else _located(str(part), include_dirs)
        text = part if isinstance(part, bytes) else _read(file)
        texts.append(text.removeprefix(BOM_UTF8))  # compilers skip that only at the very start
        parts.append((file, line))
        if len(texts) < len(registered.source.content.parts):
            line += len((text + b"\n").splitlines())
    folders = [os.path.dirname(file) for file, _ in parts if file]
    if not (folders or in_memory or include_dirs):
        return _Code(b"\n".join(texts))
    directories = [
        *(directory for directory, files in staged.items() if files is in_memory),
        *folders,
        *filter(None, [registered.root]),
        *include_dirs,
    ]
    words = (w for each in dict.fromkeys(directories) for w in ("-I", staging.as_option(each)))
    return _Code(b"\n".join(texts), tuple(parts), tuple(words), tuple(staged.items()))


def _located(path: str, include_dirs: list[str]) -> str:
    for directory in ("", *include_dirs):
        if os.path.isfile(candidate := os.path.join(directory, path)):
            return candidate if os.path.isabs(candidate) else str(Path(candidate).absolute())
    places = "" if os.path.isabs(path) else " in the working directory or an include directory"
    raise BadValue(f"there is no source file {path}{places}")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise BadValue(f"cannot read the source file {path}: {error.strerror}") from None


def _for_kind(compiler: PyopenclCompiler, source: ProgramSource) -> PyopenclCompiler:
    request, context, content = compiler.request, compiler.context, source.content
    if request.kind == "spirv":
        for device in compiler.devices:
            if "SPIR-V" not in str(query(device, "il_version")):
                raise BadValue(f"{request.label} is SPIR-V, which {device.name} does not take")
    if request.kind not in ("binary", "builtin"):
        return compiler

    if request.kind == "builtin":
        raw = prebuilt.from_builtins(context, compiler.devices, content.kernel_names)
    else:
        binaries = dict(content.per_device) or dict.fromkeys(compiler.devices, request.code)
        devices = compiler.chosen or tuple(binaries)
        raw = prebuilt.from_binaries(request.label, context, devices, binaries, request.options)
        compiler = PyopenclCompiler(request, context, devices, caller=compiler.caller)
    compiler.in_place, compiler.bypass = raw, reasons.PASS_THROUGH.bypass()
    return compiler
