"""OpenCL calls through ctypes, where pyopencl hides a result, is slow, or holds the GIL."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache, lru_cache

import pyopencl as cl

from progcache.key.driver_build import Loaded
from progcache.opencl import internals
from progcache.system import environment
from progcache.unpatched import current_variables, os
from progcache.values.answers import (
    ARGUMENT_INFO,
    BUILD_INFO,
    DEVICE_INFO,
    GROUP_INFO,
    KERNEL_INFO,
    PLATFORM_INFO,
    PROGRAM_INFO,
    Answer,
    Question,
)

_FUNCTIONS = {
    PLATFORM_INFO: "clGetPlatformInfo",
    DEVICE_INFO: "clGetDeviceInfo",
    PROGRAM_INFO: "clGetProgramInfo",
    BUILD_INFO: "clGetProgramBuildInfo",
    KERNEL_INFO: "clGetKernelInfo",
    GROUP_INFO: "clGetKernelWorkGroupInfo",
    ARGUMENT_INFO: "clGetKernelArgInfo",
}
_STAND_ASIDE = 0x70630000  # our own query, which makes the layer ignore the calling thread


@cache
def _library() -> ctypes.CDLL:
    # Symbols looked up through pyopencl's extension come from the loader that it uses.
    library = ctypes.CDLL("OpenCL" if sys.platform == "win32" else internals.extension_path())
    library.clCreateKernel.restype = c_void_p
    library.clCreateProgramWithBinary.restype = c_void_p
    return library


def ask(
    devices: Sequence[cl.Device], program: int, questions: Sequence[Question], name: bytes = b""
) -> list[Answer]:
    """Returns the driver's answers about the program, or about its kernel called `name`.

    We create that kernel through ctypes, as pyopencl would generate code and write it to disk.
    """
    library = _library()
    kernel = c_void_p(
        library.clCreateKernel(c_void_p(program), name, byref(c_int())) if name else 0
    )
    if name and not kernel:
        return []

    def subject(question: Question) -> tuple[object, ...]:
        """The call's arguments before the query."""
        device = devices[question.device]
        if question.call in (PLATFORM_INFO, DEVICE_INFO):
            return (
                c_void_p((device if question.call == DEVICE_INFO else device.platform).int_ptr),
            )
        owner = kernel if name else c_void_p(program)
        if question.call in (BUILD_INFO, GROUP_INFO):
            return owner, c_void_p(device.int_ptr)
        return (owner, question.argument) if question.call == ARGUMENT_INFO else (owner,)

    try:
        return [_answer(function_name(q), *subject(q), q.query) for q in questions]
    finally:
        if kernel:
            library.clReleaseKernel(kernel)


def number(call: int, handle: int, query: int) -> int:
    """The driver's answer about a program or a kernel, or 0 if it gives none."""
    answer = _answer(_FUNCTIONS[call], c_void_p(handle), query)
    return int.from_bytes(answer, sys.byteorder) if isinstance(answer, bytes) else 0


def function_name(question: Question) -> str:
    return _FUNCTIONS[question.call]


def _answer(function: str, *arguments: object) -> Answer:
    call = getattr(_library(), function)
    size = c_size_t()
    status: int = call(*arguments, c_size_t(0), None, byref(size))
    if status or not size.value:
        return status or b""
    value = ctypes.create_string_buffer(size.value)
    return call(*arguments, size, value, None) or value.raw


def only_binary(program: int) -> bytes:
    """The binary of a program that has one device; empty if the driver gives none."""
    get = _library().clGetProgramInfo
    size = c_size_t()
    pointer_size = c_size_t(ctypes.sizeof(c_void_p))
    if get(c_void_p(program), cl.program_info.BINARY_SIZES, pointer_size, byref(size), None):
        return b""
    binary = ctypes.create_string_buffer(size.value)
    pointers = (c_void_p * 1)(ctypes.addressof(binary))
    failed = get(c_void_p(program), cl.program_info.BINARIES, pointer_size, pointers, None)
    return b"" if failed else binary.raw


def binary_status(context: cl.Context, device: cl.Device, binary: bytes) -> int:
    """The status with which one device accepts or refuses a binary. pyopencl discards it."""
    status, error = c_int(), c_int()
    handle = _library().clCreateProgramWithBinary(
        c_void_p(context.int_ptr),
        1,
        byref(c_void_p(device.int_ptr)),
        byref(c_size_t(len(binary))),
        byref(c_char_p(binary)),
        byref(status),
        byref(error),
    )
    if handle:
        _library().clReleaseProgram(c_void_p(handle))
    return status.value or error.value


def loaded_driver(device_handle: int) -> Loaded:
    """Finds the driver's library. An OpenCL object begins with a pointer to its function table."""
    table = ctypes.cast(device_handle, ctypes.POINTER(ctypes.POINTER(ctypes.c_size_t)))[0]
    return _library_at(table[DEVICE_INFO])


@lru_cache(maxsize=16)
def _library_at(address: int) -> Loaded:
    if memory_map := environment.of_this_process("maps"):
        return Loaded.at(address, memory_map)
    if sys.platform == "win32":
        kernel, module, path = (
            ctypes.windll.kernel32,
            ctypes.c_void_p(),
            ctypes.create_unicode_buffer(1 << 15),
        )
        by_address = 6  # the flags FROM_ADDRESS and UNCHANGED_REFCOUNT
        if kernel.GetModuleHandleExW(by_address, ctypes.c_void_p(address), ctypes.byref(module)):
            kernel.GetModuleFileNameW(module, path, len(path))
        return Loaded(path.value)
    described = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the path
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), described)
    return Loaded(os.path.realpath(os.fsdecode(described[0])) if described[0] else "")


def _tell_the_layer(aside: bool) -> None:
    for layer in _layers():
        layer.clGetLayerInfo(_STAND_ASIDE, ctypes.c_size_t(aside), None, None)


@cache
def _layers() -> list[ctypes.CDLL]:
    paths = environment.listed_in(current_variables(), environment.LAYERS_VARIABLE, ours=True)
    layers = []
    for path in filter(None, [*paths, environment.machine_wide_layer()]):
        with suppress(OSError):  # it may have been uninstalled
            layers.append(ctypes.CDLL(path))
    return layers


@contextmanager
def past_the_layer() -> Iterator[None]:
    """Turns the layer off for this thread, so that a pyopencl build is not cached twice."""
    _tell_the_layer(True)
    try:
        yield
    finally:
        _tell_the_layer(False)


# After this first call, the layer starts its helper only when native code builds something.
_tell_the_layer(False)
