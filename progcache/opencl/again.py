"""A second build or compile of a pyopencl Program. layer/c/calls/builds.c does the same in C.

The driver decides about such a call, as it would without the cache. A hit has another handle than
a source build would, so it is first swapped for one.
"""

from contextlib import suppress
from copy import copy

import pyopencl as cl

from progcache.core.build import Result
from progcache.core.faults import Faults
from progcache.core.flow import miss_path_class
from progcache.opencl import capi, internals
from progcache.opencl.compiler import PyopenclCompiler
from progcache.opencl.devices import described
from progcache.opencl.internals import Raw
from progcache.opencl.programs import Built, adopt, built_of, constants_of
from progcache.system.signals import as_guest
from progcache.unpatched import Lock
from progcache.values import reasons
from progcache.values.answers import KERNEL_INFO
from progcache.values.request import Step

# A search holds every kernel for a moment, also one that another thread has just let go of.
_searching = Lock()


def is_refused(hit: Built, step: Step) -> bool:
    """Most drivers refuse to build a program that has kernels, but not all, and not for clones."""
    if not (has_kernels(hit) and hit.entries and hit.request.executable):
        return False
    if step == "compile" and all(described(d).driver.compiles_with_kernels for d in hit.entries):
        return False
    try:
        with capi.past_the_layer():
            internals.build_loaded(hit.raw, hit.request.options)
    except cl.Error as error:
        return bool(error.code == cl.status_code.INVALID_OPERATION)
    return False


@as_guest
def give_up_binary(program: cl.Program, step: Step) -> None:
    """Swaps a hit for its source build, in every Program that stands for it.

    A driver that rebuilds a loaded binary ignores the new options, or aborts. But if the driver
    will refuse because of the hit's kernels, the hit stays and takes the refusal.
    """
    built = built_of(program)
    if built is None or is_refused(built, step):
        return
    compiler = copy(built.compiler)
    raw = _twin_of(built, compiler) if built.entries else built.raw
    if built.was_linked:  # Intel's CPU runtime before 2026 then refuses to build it again
        with suppress(cl.Error), capi.past_the_layer():
            internals.raw_class().link(compiler.context, [raw], b"-create-library", None)
    built.successor = Built(compiler, Result(raw, reasons.HANDLE_IN_USE.bypass()))  # without keys
    for each in (program, *(internals.all_of(cl.Program) if built.entries else ())):
        if built_of(each) is built:
            adopt(each, built.successor)
    if built.entries:  # the hit has only noted these constants
        for number, value in constants_of(built.raw).items():
            raw.set_specialization_constant(number, value)


def _twin_of(hit: Built, compiler: PyopenclCompiler) -> Raw:
    """Makes the build that the hit spared, since drivers keep parts of a handle's builds."""
    if (twin := vars(hit).get("from_source", hit.raw)) is not hit.raw:  # it may have kernels
        return twin
    if hit.request.step == "link":
        with Faults().guard(quiet=True):
            miss_path_class().replace_loaded_inputs(compiler.build(), compiler)
        return compiler.compile(hit.request.options)
    try:
        return compiler.compile(hit.request.options)
    except cl.Error:  # a header has gone, and some drivers would keep that error
        return compiler.unbuilt()


def has_kernels(built: Built) -> bool:
    """NVIDIA and Intel do not count a program's kernels among its references."""
    with _searching:
        return built.raw.int_ptr in [
            capi.number(KERNEL_INFO, handle, cl.kernel_info.PROGRAM)
            for _, handle in internals.with_handles(cl.Kernel)
        ]
