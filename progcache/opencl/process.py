"""Where a driver lies in this process."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import lru_cache

from progcache.core.driver_build import Loaded
from progcache.model import environment

_GET_DEVICE_INFO = 3  # its place in a driver's table of functions


def driver_of(device_handle: int) -> Loaded:
    """Every OpenCL object begins with a pointer to its driver's table of functions."""
    table = ctypes.cast(device_handle, ctypes.POINTER(ctypes.POINTER(ctypes.c_size_t)))[0]
    return _library_at(table[_GET_DEVICE_INFO])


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
        by_address = 6  # and without holding the library
        if kernel.GetModuleHandleExW(by_address, ctypes.c_void_p(address), ctypes.byref(module)):
            kernel.GetModuleFileNameW(module, path, len(path))
        return Loaded(path.value)
    described = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the path
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), described)
    return Loaded(os.path.realpath(os.fsdecode(described[0])) if described[0] else "")
