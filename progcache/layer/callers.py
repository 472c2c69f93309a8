"""Names the module of a build: the executable or, under an interpreter, the library or package."""

import os
from functools import lru_cache
from itertools import dropwhile, takewhile

from progcache.layer.compiling import INTERPRETERS
from progcache.opencl.callers import Frame, asker_among
from progcache.system.environment import LAYER_LIBRARY
from progcache.values.request import ANY_CALLER

_GO_BETWEENS = ("pyopencl", "ffi", "_ctypes", "_cffi_backend")


@lru_cache(maxsize=64)
def module_and_file(callers_paths: bytes) -> tuple[str, str]:
    """Takes what c/helper/callers.h gives, with what frames.h may have added."""
    executable, *stack = callers_paths.decode("utf-8", "replace").removesuffix("\0").split("\0")
    if has_python_frames(callers_paths):
        texts, size = stack[stack.index("") + 1 :], len(Frame._fields)
        return asker_among(Frame._make(texts[at : at + size]) for at in range(0, len(texts), size))
    executable = executable.removesuffix(" (deleted)")
    name = os.path.basename(executable)
    interpreter = "python" if name.startswith("python3") else name.rstrip("0123456789.")
    if interpreter not in INTERPRETERS:
        return name or "program", executable
    frames = dropwhile(lambda path: _name_of(path) in ("OpenCL", _name_of(LAYER_LIBRARY)), stack)
    libraries = takewhile(lambda path: not _name_of(path).startswith(interpreter), frames)
    callers = [p for p in libraries if (_package_of(p) or _name_of(p)) not in _GO_BETWEENS]
    # A Python package may call through other libraries, as dpnp does through SYCL's runtime.
    for path in reversed(callers):
        if package := _package_of(path):
            return package, path
    if callers:
        return _name_of(callers[-1]), callers[-1]
    return ANY_CALLER if interpreter.startswith("py") else name, ""


def has_python_frames(callers_paths: bytes) -> bool:
    return b"\0\0" in callers_paths


def _name_of(path: str) -> str:
    """As "ffi" for libffi.so.8, or for the libffi-1a2b3c.so.8 that a wheel brings."""
    return os.path.basename(path).removeprefix("lib").partition(".")[0].partition("-")[0]


def _package_of(path: str) -> str:
    _, is_installed, rest = os.path.normpath(path).rpartition("-packages/")
    return rest.partition("/")[0].partition(".")[0] if is_installed else ""
