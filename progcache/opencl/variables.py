"""Tells whether a built program may have program-scope variables, or static ones in a function.

Each program has its own copy of those, so such a program must not be shared. The driver's query
for their size is not enough: NVIDIA, PoCL 3 and rusticl accept variables, and report none.
"""

import re
from collections.abc import Callable

import pyopencl as cl

from progcache.opencl.devices import described, query
from progcache.opencl.internals import Raw
from progcache.values.request import BuildRequest

_TOTAL_SIZE = 0x1185  # CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE
_PTX_GLOBAL = re.compile(
    rb"(?m)(?:^|[;{}]|\.(?:visible|extern|weak|common))[ \t]*\.global\b([^;=]*)"
)
# What NVIDIA's compiler itself declares, and never writes: strings, samplers and tables for maths.
_PTX_CONSTANT = re.compile(rb"\.samplerref\s|\s(?:_?\$_?str[\d$_]*|__cudart_\w+)\[")


def may_have_variables(
    raw: Raw, request: BuildRequest, device: cl.Device, binary: Callable[[], bytes]
) -> bool:
    """`binary` gives the binary of a source build for the device, or nothing."""
    driver, extra = described(device).driver, described(device).identity.extra_options
    if driver.variables_show_in == "ptx":
        declared = _PTX_GLOBAL.findall(ptx := binary())
        return b".entry" not in ptx or not all(map(_PTX_CONSTANT.search, declared))
    # OpenCL C 1.x has no such variables. It is the default, except on PoCL's later releases.
    may_by_language = request.may_be_opencl_2(extra)
    if not query(device, "max_global_variable_size"):
        return may_by_language
    if driver.variables_show_in == "size with constants" and not may_by_language:
        return False
    try:
        return bool(raw.get_build_info(device, _TOTAL_SIZE))
    except cl.Error:
        return True
