"""Prints the drivers that an environment's own loader finds, for a progcache from pipx or uv.

It runs in that environment's Python, so it imports nothing of ours.
"""

import ctypes
import os
import sys
from importlib import import_module

_DEVICE_INFO = 3  # the position of clGetDeviceInfo in a driver's table of functions


def drivers(loader: str) -> "list[bytes]":
    """`loader` is for a Python without pyopencl."""
    try:
        cl = ctypes.CDLL(import_module("pyopencl._cl").__file__)
    except ImportError:
        cl = ctypes.CDLL(loader)
    platforms, found = (ctypes.c_void_p * 64)(), []
    cl.clGetPlatformIDs(len(platforms), platforms, None)
    for platform in filter(None, platforms):
        table = ctypes.cast(platform, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
        described = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the path
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(table[_DEVICE_INFO]), described)
        found.append(os.path.abspath(described[0] or b""))
    return found


if __name__ == "__main__":
    sys.stdout.buffer.write(b"\0".join([b"", *drivers(sys.argv[1]), b""]))
