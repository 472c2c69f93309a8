"""Tells whether PoCL still has launches of a program's kernels. layer/c/records.c does the same.

A launch has a reference to its kernel, and a kernel has one to its program. So a launch shows as a
reference that no Python object explains.
"""

import ctypes
from collections import Counter

import pyopencl as cl

from progcache import limits
from progcache.opencl import capi, internals
from progcache.unpatched import time
from progcache.values.answers import KERNEL_INFO, PROGRAM_INFO


def have_ended(programs: set[int]) -> bool:
    """Waits a moment, since PoCL lets go of a kernel just after its launch has ended."""
    wrappers = internals.with_handles(cl.Kernel, internals.raw_class())
    of_programs = Counter(handle for each, handle in wrappers if not isinstance(each, cl.Kernel))
    of_kernels = Counter(handle for each, handle in wrappers if isinstance(each, cl.Kernel))
    expected = {(PROGRAM_INFO, handle): of_programs[handle] for handle in programs}
    tables = set(map(_table_of, programs))
    for kernel, count in of_kernels.items():
        if _table_of(kernel) not in tables:  # it is another driver's
            continue
        if (program := capi.number(KERNEL_INFO, kernel, cl.kernel_info.PROGRAM)) in programs:
            expected[PROGRAM_INFO, program] += 1
            expected[KERNEL_INFO, kernel] = count
    deadline = time.monotonic() + limits.LAUNCH_END_SECONDS
    while any(_references(*each) > count for each, count in expected.items()):
        if time.monotonic() > deadline:
            return False
        time.sleep(limits.FIRST_POLL_SECONDS)
    return True


def _table_of(handle: int) -> int | None:
    return ctypes.c_void_p.from_address(handle).value


def _references(call: int, handle: int) -> int:
    queries = cl.kernel_info if call == KERNEL_INFO else cl.program_info
    return capi.number(call, handle, queries.REFERENCE_COUNT)
