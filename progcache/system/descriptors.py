"""File descriptors that stay open while the program runs, and the proof that they are still ours.

A program may close every descriptor, as a daemon does, and its next files then get our numbers.
So we mark each descriptor that we keep, and check the mark before we use or close it.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress

from progcache import limits
from progcache.system.confinement import has_own_filter
from progcache.unpatched import Lock, copy_of, os, thread

if sys.platform == "linux":
    fcntl = copy_of("fcntl")

_MARK = 61  # any signal's number. Only a file with O_ASYNC sends it, and we set that on none
_CLOSE_RANGE, _AFTER_UNSHARING, _CLONE_FILES = 436, 2, 0x400  # as Linux numbers them
_LAST_NUMBER = 0x7FFFFFFF


class Descriptor:
    """An open file of ours. Its inode number alone is no proof, as a new file may inherit that."""

    def __init__(self, number: int, is_socket: bool = False) -> None:
        self.number = number
        self._is_handle = is_socket and sys.platform == "win32"  # which has no descriptor to close
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(number, fcntl.F_SETSIG, _MARK)
        self._identity = () if self._is_handle else _identity_of(number)

    @property
    def is_ours(self) -> bool:
        if self._is_handle:
            return True
        return bool(self._identity) and _identity_of(self.number) == self._identity

    def close(self) -> None:
        """Closes the descriptor, unless the program has done so already."""
        is_ours, self._identity = self.is_ours, ()
        if is_ours:
            os.close(self.number)


def _identity_of(number: int) -> tuple[int, ...]:
    try:
        status = os.fstat(number)
        mark = fcntl.fcntl(number, fcntl.F_GETSIG) if sys.platform == "linux" else 0
    except OSError as error:
        if error.errno is None:  # it is not from the system
            raise
        return ()
    return status.st_dev, status.st_ino, mark


def is_standard_stream(number: int) -> bool:
    """False if the program has closed it. A file that Python opens later is not inheritable."""
    with suppress(OSError):
        return sys.platform == "win32" or os.get_inheritable(number)
    return False


def open_on(paths: Iterable[str]) -> set[int]:
    """The descriptors that this process has on these files. SQLite does not tell its own."""
    if sys.platform == "win32":  # there SQLite has handles, which `os.closerange` does not reach
        return set()
    files = set()
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            files.add((status.st_dev, status.st_ino))
    try:
        listed = os.listdir("/proc/self/fd" if sys.platform == "linux" else "/dev/fd")
        numbers: Iterable[int] = map(int, listed)
    except OSError:
        numbers = range(limits.USUAL_DESCRIPTORS)
    return {number for number in numbers if _identity_of(number)[:2] in files}


def close_apart(close: Callable[[], object]) -> bool:
    """Closes a library's connection that has lost its descriptors, and no file of the program's.

    Returns False if that cannot be done. The connection is then kept for ever, and never closed.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(close))  # or Python's exit would close it
    with suppress(OSError):
        if _call_without_descriptors(close):
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(close))
            return True
    return False


def _call_without_descriptors(call: Callable[[], object]) -> bool:
    """Makes the call on a thread that has an empty table of descriptors of its own.

    All that the library does to its old numbers then fails, and it still frees its state. That
    matters for SQLite, whose next connection to the file would share one of those numbers.
    """
    if sys.platform != "linux" or sys.is_finalizing() or has_own_filter():
        return False
    import ctypes

    library, ended, has_called = ctypes.CDLL(None), Lock(), False

    def work() -> None:
        nonlocal has_called
        try:
            # Old kernels lack the first call, and Docker forbids the second.
            is_apart = not library.syscall(_CLOSE_RANGE, 0, _LAST_NUMBER, _AFTER_UNSHARING)
            if not is_apart and not library.unshare(_CLONE_FILES):
                os.closerange(0, os.sysconf("SC_OPEN_MAX"))
                is_apart = True
            if is_apart:
                call()
                has_called = True
        finally:
            ended.release()

    was_collecting = gc.isenabled()
    gc.disable()  # on that thread, the collector would close the program's files in vain
    try:
        ended.acquire()
        with suppress(RuntimeError):  # no thread can be started
            thread.start_new_thread(work, ())
            ended.acquire(timeout=limits.STOPPED_SECONDS)
    finally:
        if was_collecting:
            gc.enable()
    return has_called
