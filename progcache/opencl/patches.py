"""Patches pyopencl so that a hit answers queries as its source build did.

Drivers forget the log, the attributes and more when they load a binary. Subclasses would not do,
since `pyopencl.Kernel(program, name)` uses none. Programs that we did not build are not affected.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import wraps
from typing import Any

import pyopencl as cl

from progcache.opencl import again, capi, internals, programs, watch
from progcache.opencl.devices import described
from progcache.opencl.internals import Raw
from progcache.opencl.programs import Built
from progcache.opencl.queries import without_our_options, without_salt
from progcache.unpatched import Lock
from progcache.values.answers import (
    ADVISORY_GROUP_QUERIES,
    ARGUMENT_INFO,
    BUILD_INFO,
    GROUP_INFO,
    KERNEL_INFO,
    NUMBER_FORMATS,
    PROGRAM_INFO,
    Question,
    Row,
    answer_in,
    text_of,
)

Method = Callable[..., Any]

_PROGRAM = cl.program_info
_BUILD = cl.program_build_info
_NOT_BUILT = -1
_KEEP_ALIVE = "_progcache_built"

_lock = Lock()
_is_applied = False


def wrap(owner: Any, name: str, around: Method) -> Method:
    """Replaces a method by one that calls `around(original, ...)`; returns the original."""
    original: Method = getattr(owner, name)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, method)
    return original


def problem() -> str | None:
    """Why we cannot work with this pyopencl, or None."""
    return None if _is_applied else internals.unrecognised()


def apply() -> str | None:
    """Patches pyopencl for good, as hits outlive `uninstall`. If it cannot, returns the reason."""
    global _is_applied
    with _lock:
        if _is_applied:
            return None
        if why := problem():
            return why
        watch.begin()  # if the cache was off as pyopencl was imported, this has not begun
        raw_class = internals.raw_class()
        wrap(raw_class, "get_info", _program_info)
        wrap(raw_class, "get_build_info", _build_info)
        wrap(raw_class, "kind", _kind)
        wrap(raw_class, "all_kernels", _all_kernels)
        wrap(raw_class, "set_specialization_constant", _set_constant)
        wrap(cl.Program, "__init__", _init)
        wrap(cl.Program, "__hash__", _hash)
        wrap(cl.Kernel, "get_info", _kernel_info)
        wrap(cl.Kernel, "get_arg_info", _argument_info)
        wrap(cl.Kernel, "get_work_group_info", _group_info)
        if hasattr(cl.Kernel, "clone"):
            wrap(cl.Kernel, "clone", _clone)
        # pyopencl's property still calls the unpatched `get_info`, so it is replaced too.
        attributes = property(lambda kernel: kernel.get_info(cl.kernel_info.ATTRIBUTES))
        cl.Kernel.attributes = attributes  # type: ignore[assignment]
        internals.before_rebuild(again.give_up_binary)
        _is_applied = True
        return None


def _hit(raw: Raw) -> Built | None:
    built = programs.by_handle(raw)
    return built if built and built.entries else None


def _holder_of_kernels(raw: Raw) -> Raw:
    """The program to ask about kernels. Drivers misreport those of a loaded object or library."""
    built = _hit(raw)
    return built.from_source if built and not built.request.executable else raw


def _program_info(original: Method, raw: Raw, query: int) -> Any:
    built = programs.by_handle(raw)
    if built and built.held and query == _PROGRAM.REFERENCE_COUNT:
        return original(raw, query) - built.held.references
    if built and query in (_PROGRAM.BINARIES, _PROGRAM.BINARY_SIZES) and built.in_full:
        return original(built.in_full, query)
    if built is None or not built.entries:
        return original(raw, query)
    request = built.request
    if query == _PROGRAM.SOURCE and request.kind == "text":
        return request.code.decode()
    if query in (_PROGRAM.KERNEL_NAMES, _PROGRAM.NUM_KERNELS):
        stored = _replayed(built.replay.of_program(), Question(PROGRAM_INFO, query))
        return original(_holder_of_kernels(raw), query) if stored is None else stored
    if query in (_PROGRAM.BINARIES, _PROGRAM.BINARY_SIZES) and not request.executable:
        return original(built.from_source, query)  # PoCL has none for a loaded object
    if query == _PROGRAM.IL and request.kind == "spirv":
        return original(built.compiler.unbuilt(), query)
    if request.kind in ("text", "spirv"):  # such a program lists all of the context's devices
        devices = built.compiler.context.devices
        if query in (_PROGRAM.DEVICES, _PROGRAM.NUM_DEVICES):
            return devices if query == _PROGRAM.DEVICES else len(devices)
        if query in (_PROGRAM.BINARIES, _PROGRAM.BINARY_SIZES):
            loaded = dict(zip(original(raw, _PROGRAM.DEVICES), original(raw, query), strict=False))
            if loaded.keys() <= set(devices):
                return [loaded.get(d, b"" if query == _PROGRAM.BINARIES else 0) for d in devices]
    return original(raw, query)


def _build_info(original: Method, raw: Raw, device: cl.Device, query: int) -> Any:
    built = programs.by_handle(raw)
    if built is None:
        return original(raw, device, query)
    given = built.request.options
    if not built.entries:
        answer = original(raw, device, query)
        if query == _BUILD.OPTIONS:
            return without_our_options(answer.encode(), given).decode()
        return without_salt(answer.encode()).decode() if query == _BUILD.LOG else answer
    if device not in built.entries:
        blank: dict[int, object] = {_BUILD.STATUS: _NOT_BUILT, _BUILD.LOG: "", _BUILD.OPTIONS: ""}
        loaded = internals.driver_info(raw, _PROGRAM.DEVICES)
        is_unbuilt = device in built.compiler.context.devices and device not in loaded
        return blank.get(query, 0) if is_unbuilt else original(raw, device, query)
    if query == _BUILD.OPTIONS:
        driver, stored = described(device).driver, built.replay.link_options
        return built.compiler.options_seen(raw, given, driver, stored).decode()
    question = Question(BUILD_INFO, query, list(built.entries).index(device))
    answer = _replayed(built.replay.of_program(), question)
    return original(raw, device, query) if answer is None else answer


def _kind(original: Method, raw: Raw) -> Any:
    answer = original(raw)
    if built := _hit(raw):
        name = {"text": "SOURCE", "spirv": "IL", "objects": "UNKNOWN"}.get(built.request.kind)
        return getattr(type(answer), name) if name else answer
    return answer


def _all_kernels(original: Method, raw: Raw) -> Any:
    kernels = original(_holder_of_kernels(raw))
    if (built := _hit(raw)) and (names := built.replay.kernel_names) is not None:
        # NVIDIA's machine code may list helper functions as kernels.
        by_name = {kernel.function_name: kernel for kernel in kernels}
        kernels = [by_name[name] for name in map(bytes.decode, names) if name in by_name]
        for kernel in kernels:
            setattr(kernel, _KEEP_ALIVE, built)
    return kernels


def _set_constant(original: Method, raw: Raw, spec_id: int, buffer: Any) -> None:
    built = _hit(raw)
    if built is None or built.request.kind != "spirv":  # a binary would refuse it
        original(raw, spec_id, buffer)
    programs.constants_of(raw)[int(spec_id)] = memoryview(buffer).tobytes()


def _init(original: Method, program: cl.Program, *args: Any, **kwargs: Any) -> None:
    original(program, *args, **kwargs)
    built = programs.built_of(program)  # it came from `kernel.program` or `from_int_ptr`
    if built and (built.successor or built.raw.int_ptr != program.int_ptr):
        while built.successor:
            built = built.successor
        programs.adopt(program, built)
    elif built:
        programs.hold(program, built)


def _hash(original: Method, program: cl.Program) -> Any:
    return vars(program).get(programs.FIRST_HASH) or original(program)


def _clone(original: Method, kernel: Any) -> Any:
    clone = original(kernel)
    setattr(clone, _KEEP_ALIVE, _built_for(kernel))
    return clone


def _built_for(kernel: Any) -> Built | None:
    try:
        return programs.built_of(kernel.program)
    except cl.Error:  # Intel lets a kernel outlive its program; ours live as long as their kernels
        return None


def _replayed(rows: list[Row], question: Question) -> int | str | None:
    """Returns or raises what pyopencl did for the source build. None if we have no answer."""
    answer = answer_in(rows, question)
    if isinstance(answer, int):
        raise internals.driver_error(capi.function_name(question), answer)
    if answer is None:
        return None
    number_format = NUMBER_FORMATS.get(question.query)
    return struct.unpack(number_format, answer)[0] if number_format else text_of(answer).decode()


def _of_kernel(kernel: Any, question: Question, device: cl.Device | None = None) -> Any:
    built = _built_for(kernel)
    if built is None or not built.entries:
        return None
    if device in built.entries:
        question = question._replace(device=list(built.entries).index(device))
    elif device is not None and len(built.compiler.context.devices) > 1:
        return None
    if (name := kernel.function_name) not in built.kernel_answers:
        built.kernel_answers[name] = built.replay.of_kernel(name)
    return _replayed(built.kernel_answers[name], question)


def _kernel_info(original: Method, kernel: Any, param_name: int) -> Any:
    is_stored = param_name == cl.kernel_info.ATTRIBUTES
    stored = _of_kernel(kernel, Question(KERNEL_INFO, param_name)) if is_stored else None
    return original(kernel, param_name) if stored is None else stored


def _argument_info(original: Method, kernel: Any, index: int, query: int) -> Any:
    stored = _of_kernel(kernel, Question(ARGUMENT_INFO, query, 0, index)) if index >= 0 else None
    return original(kernel, index, query) if stored is None else stored


def _group_info(original: Method, kernel: Any, param: int, device: cl.Device) -> Any:
    answer = original(kernel, param, device)  # first, so that the driver rejects a wrong device
    is_stored = param in ADVISORY_GROUP_QUERIES
    stored = _of_kernel(kernel, Question(GROUP_INFO, param), device) if is_stored else None
    return answer if stored is None else stored
