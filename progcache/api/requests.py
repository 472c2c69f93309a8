"""Turns the arguments of `Cache`'s methods into a request and a compiler, and runs the build."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from progcache.api.cache import Cache
from progcache.api.registry import Registered, Registry
from progcache.api.source import Options, ProgramSource, checked_options, text_bytes
from progcache.core.build import ARGUMENT_INFO_OPTION, Keys
from progcache.errors import BadType, BadValue, Error
from progcache.opencl import internals, kernels, patches, prebuilt, programs
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.devices import chosen_among, query
from progcache.opencl.internals import Devices
from progcache.opencl.prebuilt import check_spir, with_spir_options
from progcache.opencl.programs import linker
from progcache.system import staging
from progcache.values import reasons
from progcache.values.entry import digest
from progcache.values.request import BuildRequest, Files, Step

if TYPE_CHECKING:
    import pyopencl as cl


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
    registered = _registered(registry, source)
    source = registered.source
    content = source._content
    chosen = chosen_among(context, devices)
    words = split(content.options) + split(options)
    if not isinstance(headers, Mapping | None):
        raise BadType("headers", "a mapping from name to text", headers)
    if step == "compile" and content.kind not in ("text", "spirv"):
        raise BadValue(f"{source!r} cannot be compiled to an object; use text or SPIR-V")

    staged: tuple[tuple[str, Files], ...] = ()
    if content.kind == "text":
        code, includes, staged = _text(registry, registered)
        words += includes
    else:
        code = b"".join(part for part in content.parts if isinstance(part, bytes))
    if content.kind == "spir":
        check_spir(f"{source.module}/{source.name}", code, chosen or context.devices)
        words = with_spir_options(words)
    whole_text = (content.kind, step) == ("text", "build")
    request = BuildRequest(
        source.module,
        source.name,
        step,
        content.kind,
        code,
        internals.build_options(context, words),
        content.code_hash,
        content.constants,
        tuple((str(name), text_bytes("a header", text)) for name, text in (headers or {}).items()),
        staged,
        # Argument info lets `Cache.kernels` use the same entry.
        argument_info=whole_text and ARGUMENT_INFO_OPTION not in words,
    )
    compiler = _for_kind(PyopenclCompiler(request, context, chosen), source)
    if whole_text:
        compiler.equivalents = partial(_without_unused_headers, request)
    return compiler


def _for_kernels(
    registry: Registry,
    context: cl.Context,
    source: ProgramSource | str,
    options: Options,
    devices: Devices,
) -> PyopenclCompiler:
    """Adds the option for argument info. An entry built without that option may serve as well."""
    compiler = for_source(
        registry, context, source, [*split(options), ARGUMENT_INFO_OPTION], devices
    )
    if own := compiler.equivalents:

        def equivalents(keys: Keys) -> Iterator[BuildRequest]:
            yield from own(keys)
            plain = for_source(registry, context, source, options, devices).request
            yield plain
            yield from _without_unused_headers(plain, keys)

        compiler.equivalents = equivalents
    return compiler


def for_link(
    context: cl.Context, programs: Sequence[cl.Program], options: Options, devices: Devices
) -> PyopenclCompiler:
    check_pyopencl()
    return linker(context, programs, split(options), chosen_among(context, devices))


def obtain(cache: Cache, compiler: PyopenclCompiler) -> cl.Program:
    return programs.obtain(lambda: cache._flow, cache._faults, compiler)


def obtain_kernels(
    cache: Cache,
    context: cl.Context,
    source: ProgramSource | str,
    options: Options,
    devices: Devices,
) -> dict[str, cl.Kernel]:
    compiler = _for_kernels(cache.registry, context, source, options, devices)
    program = obtain(cache, compiler)
    if compiler.equivalents and not kernels.has_signatures(program):  # no argument info
        compiler.equivalents = None
        program = obtain(cache, compiler)
    return kernels.typed_kernels(program)


def check_pyopencl() -> None:
    if problem := patches.apply():
        raise Error(f"progcache cannot work with this pyopencl: {problem}")


def _without_unused_headers(request: BuildRequest, keys: Keys) -> Iterator[BuildRequest]:
    """Yields the request without the -I for in-memory headers, if the source reads none of them."""
    read = " ".join(contents for key in keys for contents in key.headers.values())
    for directory, files in request.staged[:1]:
        if not any(digest(text) in read for _, text in files):
            option = b"-I " + os.fsencode(staging.as_option(directory)) + b" "
            yield request._replace(options=request.options.replace(option, b"", 1))


def split(options: Options) -> list[str]:
    checked = checked_options(options)
    try:
        return internals.split_options(checked)
    except ValueError as error:
        raise BadValue(f"cannot split the options {options!r}: {error}") from None


def _registered(registry: Registry, source: ProgramSource | str) -> Registered:
    if isinstance(source, str):
        if "\n" in source or "{" in source:
            raise BadValue(
                'a str names a registered source, as "module/name"; '
                "for OpenCL C, pass ProgramSource(module, name, code)"
            )
        source = registry[source]
    elif not isinstance(source, ProgramSource):
        raise BadType("source", 'a ProgramSource or "module/name"', source)
    known = registry._sources.get(f"{source.module}/{source.name}")
    return known if known and known.source == source else Registered(source)


def _text(
    registry: Registry, registered: Registered
) -> tuple[bytes, list[str], tuple[tuple[str, Files], ...]]:
    """The code, the -I options that go with it, and the directories written for them."""
    parts = registered.source._content.parts
    if (
        not registry._headers
        and not registry._include_dirs
        and all(isinstance(part, bytes) for part in parts)
    ):
        return _joined(parts), [], ()
    in_memory = tuple(sorted(registry._headers.items()))
    staged = {
        staging.directory_of(files): files for files in (in_memory, registered.unpacked) if files
    }
    parts = tuple(_located(p, registry._include_dirs) if isinstance(p, Path) else p for p in parts)
    directories = [
        *(directory for directory, files in staged.items() if files is in_memory),
        *(str(part.parent) for part in parts if isinstance(part, Path)),
        *filter(None, [registered.root]),
        *registry._include_dirs,
    ]
    words = [
        word for each in dict.fromkeys(directories) for word in ("-I", staging.as_option(each))
    ]
    return _joined(parts), words, tuple(staged.items())


def _joined(parts: Sequence[bytes | Path]) -> bytes:
    # Compilers skip a byte-order mark only at the very start.
    texts = (_read(part) if isinstance(part, Path) else part for part in parts)
    return b"\n".join(text.removeprefix(BOM_UTF8) for text in texts)


def _located(path: Path, include_dirs: list[str]) -> Path:
    for directory in ("", *include_dirs):
        if os.path.isfile(candidate := os.path.join(directory, path)):
            return Path(candidate).absolute()
    places = "" if path.is_absolute() else " in the working directory or an include directory"
    raise BadValue(f"there is no source file {path}{places}")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadValue(f"cannot read the source file {path}: {error.strerror}") from None


def _for_kind(compiler: PyopenclCompiler, source: ProgramSource) -> PyopenclCompiler:
    request, context, content = compiler.request, compiler.context, source._content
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
        compiler = PyopenclCompiler(request, context, devices)
    compiler.in_place, compiler.bypass = raw, reasons.PASS_THROUGH.bypass()
    return compiler
