"""Patches that make a hit answer as its source build did. They leave other programs alone.

Drivers forget the log, the attributes and more when they load a binary. A kernel made by
`pyopencl.Kernel(program, name)` passes through no subclass, so pyopencl's classes are patched.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import pyopencl as cl

from progcache.core.build import ARGUMENT_INFO, SALT
from progcache.opencl import internals, programs
from progcache.opencl.internals import Raw
from progcache.opencl.programs import Built

Method = Callable[..., Any]

_PROGRAM = cl.program_info
_BUILD = cl.program_build_info
_GROUP = cl.kernel_work_group_info
_ADVICE = (_GROUP.PREFERRED_WORK_GROUP_SIZE_MULTIPLE, _GROUP.PRIVATE_MEM_SIZE)
_SUCCESS, _NOT_BUILT = 0, -1
_KEEP_ALIVE = "_progcache_built"

_lock = threading.Lock()
_applied = threading.Event()


def wrap(owner: Any, name: str, around: Method) -> Method:
    """Replaces a method by one that calls `around(original, ...)`; returns the original."""
    original: Method = getattr(owner, name)

    @wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, method)
    return original


def apply() -> str | None:
    """Once, and for good: hits outlive `uninstall`. Returns why not, if so."""
    with _lock:
        if _applied.is_set():
            return None
        if problem := internals.unrecognised():
            return problem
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
        # The property has captured the original method.
        attributes = property(lambda kernel: kernel.get_info(cl.kernel_info.ATTRIBUTES))
        cl.Kernel.attributes = attributes  # type: ignore[assignment]
        internals.before_rebuild(programs.give_up_binary)
        _applied.set()
        return None


def _hit(raw: Raw) -> Built | None:
    built = programs.by_handle(raw)
    return built if built and built.entries else None


def _lists_kernels(built: Built) -> bool:
    """An entry of format 1 has no names if its driver could not list them."""
    entry = next(iter(built.entries.values()))
    return built.request.executable and bool(entry.kernels or entry.provenance)


def _holder_of_kernels(raw: Raw) -> Raw:
    """Drivers answer otherwise about the kernels of an object or a library that was loaded."""
    built = _hit(raw)
    return built.from_source if built and not built.request.executable else raw


def _program_info(original: Method, raw: Raw, query: int) -> Any:
    built = _hit(raw)
    if built is None:
        return original(raw, query)
    request = built.request
    if query == _PROGRAM.SOURCE and request.kind == "text":
        return request.code.decode()
    if query == _PROGRAM.KERNEL_NAMES and _lists_kernels(built):
        return next(iter(built.entries.values())).kernels.decode()
    if query == _PROGRAM.NUM_KERNELS and _lists_kernels(built):
        return len(_kernel_names(raw))
    if query in (_PROGRAM.KERNEL_NAMES, _PROGRAM.NUM_KERNELS):
        return original(_holder_of_kernels(raw), query)
    if query == _PROGRAM.IL and request.kind == "spirv":
        return original(built.compiler.unbuilt(), query)
    if request.kind in ("text", "spirv"):  # these have all of the context's devices, built or not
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
    if not built.entries:
        answer = original(raw, device, query)
        return _without_ours(answer, built.request.options) if query == _BUILD.OPTIONS else answer
    entry = built.entries.get(device)
    if entry is None:
        blank: dict[int, object] = {_BUILD.STATUS: _NOT_BUILT, _BUILD.LOG: "", _BUILD.OPTIONS: ""}
        if device in built.compiler.context.devices and device not in internals.driver_info(
            raw, _PROGRAM.DEVICES
        ):
            return blank.get(query, 0)
    elif query == _BUILD.LOG:
        return entry.log.decode()
    elif query == _BUILD.STATUS:
        return _SUCCESS
    elif query == _BUILD.OPTIONS:
        from progcache.model.answers import LINK_OPTIONS

        stored = _facts(built, device).get(LINK_OPTIONS)
        return (built.request.options if stored is None else stored.encode("latin-1")).decode()
    return original(raw, device, query)


def _without_ours(options: str, given: bytes) -> str:
    options = options.partition(SALT)[0]
    asked = ARGUMENT_INFO.encode() in given
    return options if asked else options.removesuffix(f" {ARGUMENT_INFO}")


def _kind(original: Method, raw: Raw) -> Any:
    answer = original(raw)
    if built := _hit(raw):
        name = {"text": "SOURCE", "spirv": "IL", "objects": "UNKNOWN"}.get(built.request.kind)
        return getattr(type(answer), name) if name else answer
    return answer


def _kernel_names(raw: Raw) -> list[str]:
    return list(filter(None, raw.get_info(_PROGRAM.KERNEL_NAMES).split(";")))


def _all_kernels(original: Method, raw: Raw) -> Any:
    kernels = original(_holder_of_kernels(raw))
    if (built := _hit(raw)) and _lists_kernels(built):
        # NVIDIA's machine code may list helper functions as kernels.
        by_name = {kernel.function_name: kernel for kernel in kernels}
        kernels = [by_name[name] for name in _kernel_names(raw) if name in by_name]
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
    if built := programs.built_of(program):  # from `kernel.program` or `from_int_ptr`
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
    except cl.Error:  # Intel lets a kernel outlive its program, which is then none of ours
        return None


def _kernel_facts(kernel: Any, device: cl.Device | None = None) -> Any:
    built = _built_for(kernel)
    if built is None or not built.entries:
        return None
    if device is None or (device not in built.entries and len(built.compiler.context.devices) == 1):
        device = next(iter(built.entries))
    if device not in built.entries:
        return None
    return _facts(built, device).get(kernel.function_name)


def _facts(built: Built, device: cl.Device) -> Any:
    if device not in built.facts:
        import json

        built.facts[device] = json.loads(built.entries[device].facts)
    return built.facts[device]


def _replay(stored: int | str | list[int], routine: str) -> int | str:
    """Returns or raises what pyopencl would have for the source build."""
    if isinstance(stored, list):
        raise internals.driver_error(routine, stored[0])
    return stored.encode("latin-1").decode() if isinstance(stored, str) else stored


def _kernel_info(original: Method, kernel: Any, param_name: int) -> Any:
    if param_name == cl.kernel_info.ATTRIBUTES and (stored := _kernel_facts(kernel)):
        return _replay(stored["attributes"], "clGetKernelInfo")
    return original(kernel, param_name)


def _argument_info(original: Method, kernel: Any, index: int, query: int) -> Any:
    stored = _kernel_facts(kernel)
    if stored and str(query) in stored["arguments"] and index >= 0:
        answer = stored["arguments"][str(query)][min(index, kernel.num_args)]
        return _replay(answer, "clGetKernelArgInfo")
    return original(kernel, index, query)


def _group_info(original: Method, kernel: Any, param: int, device: cl.Device) -> Any:
    answer = original(kernel, param, device)  # first: it rejects a wrong device
    if param in _ADVICE and (stored := _kernel_facts(kernel, device)):
        return _replay(stored["group"][str(param)], "clGetKernelWorkGroupInfo")
    return answer
