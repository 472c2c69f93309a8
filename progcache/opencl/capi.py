"""The few OpenCL calls that pyopencl hides, slows down, or makes with the GIL held."""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

import pyopencl as cl

from progcache.model import answers
from progcache.model.answers import Answer, KernelAnswers
from progcache.opencl import internals


@cache
def _library() -> ctypes.CDLL:
    # Symbols looked up through pyopencl's extension come from the loader that it uses.
    library = ctypes.CDLL("OpenCL" if sys.platform == "win32" else internals.extension_path())
    library.clCreateKernel.restype = c_void_p
    library.clCreateProgramWithBinary.restype = c_void_p
    return library


def _ask(function: str, *arguments: object) -> Answer:
    """Calls a clGet...Info function, given its arguments up to the query's name."""
    call = getattr(_library(), function)
    size = c_size_t()
    status: int = call(*arguments, c_size_t(0), None, byref(size))
    if status or not size.value:
        return status or b""
    value = ctypes.create_string_buffer(size.value)
    return call(*arguments, size, value, None) or value.raw


def describe(program: int, device: int, name: bytes, with_arguments: bool) -> KernelAnswers | None:
    """Through a bare kernel. pyopencl's would generate an invoker and write it to a database."""
    kernel = c_void_p(_library().clCreateKernel(c_void_p(program), name, byref(c_int())))
    if not kernel:
        return None
    try:
        info = {query: _ask("clGetKernelInfo", kernel, query) for query in answers.KERNEL_QUERIES}
        count = info[answers.NUM_ARGS]
        indexes = range(int.from_bytes(count, sys.byteorder) + 1 if isinstance(count, bytes) else 1)
        group = {
            query: _ask("clGetKernelWorkGroupInfo", kernel, c_void_p(device), query)
            for query in answers.GROUP_QUERIES
        }
        arguments = {
            query: [_ask("clGetKernelArgInfo", kernel, index, query) for index in indexes]
            for query in answers.ARGUMENT_QUERIES
            if with_arguments
        }
        return KernelAnswers(info, group, arguments)
    finally:
        _library().clReleaseKernel(kernel)


def device_info(device: int, query: int) -> Answer:
    return _ask("clGetDeviceInfo", c_void_p(device), query)


def build_log(program: int, device: int) -> bytes:
    return build_text(program, device, cl.program_build_info.LOG)


def build_text(program: int, device: int, query: int) -> bytes:
    text = _ask("clGetProgramBuildInfo", c_void_p(program), c_void_p(device), query)
    return text.removesuffix(b"\0") if isinstance(text, bytes) else b""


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
    """What one device says to a binary. pyopencl discards this."""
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
