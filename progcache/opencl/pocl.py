"""PoCL's quick export, which skips its compile of every kernel. layer/c/pocl/quick.c does it too.

That compile is the device operation `build_poclbinary`. It lies in PoCL's private memory, so we
replace it only if we find it beyond doubt, and only during an export.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import c_int, c_uint, c_void_p
from functools import cache

from progcache.unpatched import Lock, open, os

_WORD = ctypes.sizeof(c_void_p)
_DEVICE_WORDS = 512  # a device points to its table of operations within these
_TABLE_WORDS = 112  # enough to reach the operation, and too few to reach that of the next table
# A table begins with its name.
_CPU_TABLES = (b"pthread", b"basic", b"cpu", b"cpu-minimal", b"cpu-tbb")


class Slot:
    """The place of `build_poclbinary` in a table of operations."""

    def __init__(self, address: int) -> None:
        self._slot = c_void_p.from_address(address)
        self._original = self._slot.value
        self._skipped: list[int] = []  # the programs that we are exporting
        operation = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint)
        compile_all = operation(self._original or 0)
        # Another thread may ask for a binary of its own meanwhile, and must get the full one.
        self._stand_in = operation(
            lambda program, device: 0 if program in self._skipped else compile_all(program, device)
        )

    @contextmanager
    def skipped_for(self, program: int) -> Iterator[None]:
        with _changing:
            self._skipped.append(program)
            self._slot.value = ctypes.cast(self._stand_in, c_void_p).value
        try:
            yield
        finally:
            with _changing:
                self._skipped.remove(program)
                if not self._skipped:
                    self._slot.value = self._original


_changing = Lock()
_slots: dict[int, Slot] = {}  # by address; never freed, as a thread may be about to call a stand-in


def slot_of(device: int, library: str) -> Slot | None:
    with _changing, suppress(OSError, AttributeError):
        wanted = _address_of_operation(library)
        with open("/proc/self/mem", "rb", buffering=0) as memory:
            table, words = _table_of(device, memory.fileno())
        for address in _slots:  # this holds our stand-in during another thread's export
            if table <= address < table + _WORD * len(words):
                return _slots[address]
        if words.count(wanted) == 1:
            address = table + _WORD * words.index(wanted)
            return _slots.setdefault(address, Slot(address))
    return None


@cache
def _address_of_operation(library: str) -> int:
    function = ctypes.CDLL(library, os.RTLD_NOLOAD).pocl_driver_build_poclbinary
    return ctypes.cast(function, c_void_p).value or 0


def _table_of(device: int, memory: int) -> tuple[int, list[int]]:
    """The address and the words of the first table of a CPU that the device points to."""

    def read(address: int, size: int) -> bytes:
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):  # most words are not pointers
            return b""

    def words_at(address: int, count: int) -> list[int]:
        data = read(address, count * _WORD)
        return memoryview(data[: len(data) // _WORD * _WORD]).cast("P").tolist()

    for table in words_at(device, _DEVICE_WORDS):
        for name in words_at(table, 1):
            if read(name, 16).partition(b"\0")[0] in _CPU_TABLES:
                return table, words_at(table, _TABLE_WORDS)
    return 0, []
