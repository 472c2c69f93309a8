"""Tells whether a built program may have program-scope variables, or static ones in a function.

Each program has its own copy of those, so such a program must not be shared. NVIDIA reports
their size as 0, so there we read the binary.
"""

import re
from collections.abc import Callable

import pyopencl as cl

from progcache.opencl.devices import described
from progcache.opencl.programs import Built

_PTX_GLOBAL = re.compile(
    rb"(?m)(?:^|[;{}]|\.(?:visible|extern|weak|common))[ \t]*\.global\b([^;=]*)"
)
# What NVIDIA's compiler itself declares, and never writes: strings, samplers and tables for maths.
_PTX_CONSTANT = re.compile(rb"\.samplerref\s|\s(?:_?\$_?str[\d$_]*|__cudart_\w+)\[")


def may_have_variables(built: Built, device: cl.Device, binary: Callable[[], bytes]) -> bool:
    """`binary` gives the binary of a source build for the device, or nothing."""
    if described(device).driver.variables_show_in == "ptx":
        declared = _PTX_GLOBAL.findall(ptx := binary())
        return b".entry" not in ptx or not all(map(_PTX_CONSTANT.search, declared))
    place = built.compiler.devices.index(device)
    return built.compiler.may_have_variables(built.raw, built.request, described(device), place)
