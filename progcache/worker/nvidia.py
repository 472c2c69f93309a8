"""Asks NVIDIA's CUDA driver for machine code (cubins) and compute modes. No toolkit is needed.

The first choice is the cubin that the driver leaves in a scratch cache, since that is the code of
a source build. The driver's linker comes second: it lays out __local arrays differently, and its
cubin is refused for kernels that have one. NVIDIA documents neither way, so a cubin is loaded and
compared before it is stored, and a hit falls back to the PTX.
"""

from __future__ import annotations

import ctypes
import os
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path

_JIT_OPTIONS = {b"-cl-nv-maxrregcount": 0, b"-cl-nv-opt-level": 7}  # CUjit_option
_INPUT_PTX = 1
_COMPUTE_MODE = 20  # a CUdevice_attribute; in mode 0, any number of processes may have a context
# These options affect only the PTX. Any option that neither list has rules out CUDA's linker.
_FRONT_END = (
    *(b"-cl-std=", b"-cl-kernel-arg-info", b"-cl-single-precision-constant", b"-cl-mad-enable"),
    *(b"-cl-fast-relaxed-math", b"-cl-finite-math-only", b"-cl-unsafe-math-optimizations"),
    *(b"-cl-no-signed-zeros", b"-cl-denorms-are-zero", b"-cl-fp32-correctly-rounded-divide-sqrt"),
    *(b"-cl-strict-aliasing", b"-cl-nv-verbose", b"-w", b"-W", b"-D", b"-U", b"-I"),
)

# A file in the driver's cache has this header, the compiler's input, and its output. The layout is
# not documented, and was seen with driver 580.
_HEADER = struct.Struct("<4xQQ8x")  # the sizes of the input and of the output
_OURS = "_PROGCACHE_CUDA_CACHE"


class _CudaError(Exception):
    pass


def machine_codes(device_name: str, ptx: bytes, options: bytes) -> Iterator[bytes]:
    """Yields candidate cubins, the best first, for PTX that the driver has just loaded."""
    yield take_cubin(ptx)
    # The linker lays out __local arrays differently, so its cubin is refused for kernels with any.
    linked = _linked(device_name, ptx, options)
    take_cubin(ptx)  # discard what the linker left in the driver's cache
    yield linked


def is_exclusive(device_name: str) -> bool:
    """Whether a GPU of this model admits only one process. Asking opens no context."""
    mode = c_int()
    with suppress(OSError, _CudaError):
        for device in _devices(device_name):
            _call("cuDeviceGetAttribute", byref(mode), _COMPUTE_MODE, device)
            if mode.value:
                return True
    return False


def _linked(device_name: str, ptx: bytes, options: bytes) -> bytes:
    settings = linker_options(options)
    if settings is None:
        return b""
    try:
        _call("cuCtxSetCurrent", _context(device_name))
        return _link(ptx, settings)
    except (OSError, _CudaError):
        return b""


def linker_options(options: bytes) -> dict[int, int] | None:
    """The linker's options that match these build options, or None if they cannot be matched."""
    settings = {}
    for option in re.findall(rb"(?<!\S)-\S+", options):
        name, _, value = option.partition(b"=")
        if name in _JIT_OPTIONS and value.isdigit():
            settings[_JIT_OPTIONS[name]] = int(value)
        elif not option.startswith(_FRONT_END):
            return None
    return settings


def _link(ptx: bytes, settings: dict[int, int]) -> bytes:
    count = len(settings)
    names, values = (c_int * count)(*settings), (c_void_p * count)(*settings.values())
    state, image, size = c_void_p(), c_void_p(), c_size_t()
    _call("cuLinkCreate_v2", count, names, values, byref(state))
    try:
        text = ptx.rstrip(b"\0") + b"\0"
        _call("cuLinkAddData_v2", state, _INPUT_PTX, text, c_size_t(len(text)), b"", 0, None, None)
        _call("cuLinkComplete", state, byref(image), byref(size))
        return ctypes.string_at(image, size.value)
    finally:
        _call("cuLinkDestroy", state)


@cache
def _context(device_name: str) -> c_void_p:
    """A CUDA context on a GPU of this model; the linker takes its target from it."""
    context = c_void_p()
    for device in _devices(device_name):
        _call("cuDevicePrimaryCtxRetain", byref(context), device)
        return context
    raise _CudaError(device_name)


def _devices(device_name: str) -> Iterator[c_int]:
    count, device, name = c_int(), c_int(), ctypes.create_string_buffer(256)
    _call("cuInit", 0)
    _call("cuDeviceGetCount", byref(count))
    for ordinal in range(count.value):
        _call("cuDeviceGet", byref(device), ordinal)
        _call("cuDeviceGetName", name, len(name), device)
        if name.value == device_name.encode():
            yield device


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise _CudaError(function, status)


def redirect_cache(scratch: str) -> None:
    """Gives the driver a cache for this process alone. Call it before the driver is loaded."""
    os.environ.update({"CUDA_CACHE_PATH": scratch, "CUDA_CACHE_DISABLE": "0", _OURS: scratch})
    os.environ.pop("CUDA_CACHE_MAXSIZE", None)


def take_cubin(ptx: bytes) -> bytes:
    """Returns the cubin for this PTX from the driver's cache. It is empty unless there is just one.

    The cache is emptied, so that a later build of the same PTX with other options cannot get it.
    """
    if _OURS not in os.environ:
        return b""
    found = set()
    for path in Path(os.environ[_OURS]).glob("*/*/*"):
        with suppress(OSError, struct.error):
            data = path.read_bytes()
            path.unlink()
            input_size, output_size = _HEADER.unpack_from(data)
            given, made = data[: _HEADER.size + input_size], data[_HEADER.size + input_size :]
            if len(made) == output_size and made[:4] == b"\x7fELF" and ptx.rstrip(b"\0") in given:
                found.add(made)
    return found.pop() if len(found) == 1 else b""
