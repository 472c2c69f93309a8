"""Functions for the processes that tests start, to build a small kernel and see what it does."""

import ctypes
import os
import time
from functools import cache

import numpy as np
import pyopencl as cl

import progcache
from tools.alike import sources

KERNEL = "__kernel void k(__global int *out) { *out = V; }"
INCLUDING = '#include "v.h"\n' + KERNEL
WITH_DEFAULT = "#ifndef V\n#define V 1\n#endif\n" + KERNEL
# This kernel writes 1, or 0 under fast math.
SEES_NAN = KERNEL.replace("*out = V", "volatile float z = 0; float q = z / z; *out = q != q")


def kernel_of(number):
    return KERNEL.replace("V", str(number))


@cache
def context():
    platform = cl.get_platforms()[0]
    if name := os.getenv("PROGCACHE_TEST_OFFLINE_DEVICE"):
        return _offline_context(platform, name)
    return cl.Context(platform.get_devices())


def _offline_context(platform, name):
    """ROCm compiles for GPUs that are not here. Only a context with this property lists them."""
    loader = ctypes.CDLL(cl._cl.__file__)
    loader.clCreateContextFromType.restype = loader.clCreateContext.restype = ctypes.c_void_p
    offline = (ctypes.c_ssize_t * 5)(cl.context_properties.PLATFORM, platform.int_ptr, 0x403F, 1, 0)
    any_type = ctypes.c_uint64(cl.device_type.ALL)
    of_all = loader.clCreateContextFromType(offline, any_type, None, None, None)
    device = next(each for each in cl.Context.from_int_ptr(of_all).devices if each.name == name)
    handle = ctypes.byref(ctypes.c_void_p(device.int_ptr))
    return cl.Context.from_int_ptr(loader.clCreateContext(offline, 1, handle, None, None, None))


def value(program, device=None, name="k"):
    owner = program.context
    queue = cl.CommandQueue(owner, device or owner.devices[0])
    result = np.zeros(1, np.int32)
    buffer = cl.Buffer(owner, cl.mem_flags.READ_WRITE, 4)
    kernel = cl.Kernel(program, name)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, result, buffer)
    return int(result[0])


def status(program):
    """Returns the outcome as text, such as "hit" or "miss first-seen"."""
    outcome = progcache.outcome(program)
    return outcome and " ".join(filter(None, outcome[:2]))


def seen(program, device=None):
    return value(program, device), status(program)


def build(code, options=None, devices=None, name="k"):
    return progcache.build(context(), progcache.ProgramSource("test", name, code), options, devices)


def build_with_constant(number):
    """Builds SPIR-V whose kernel writes its specialization constant, which is 1 by default."""
    constants = number and {sources.CONSTANT_ID: np.int32(number)}
    source = progcache.ProgramSource.from_spirv("m", "n", sources.spirv(), constants)
    return progcache.build(context(), source)


def hooked(code, options=None, devices=None):
    progcache.install()
    return cl.Program(context(), code).build(options, devices)


def flush():
    assert progcache.default_cache().flush(200)


def raised(action, *arguments, **options):
    """Calls the action. Returns the type and text of its error, or None if it raises none."""
    try:
        action(*arguments, **options)
    except Exception as error:
        owner = "progcache" if isinstance(error, progcache.Error) else type(error).__module__
        return f"{owner.partition('.')[0]}.{type(error).__name__}: {error}"
    return None


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)


def count_driver_work():
    calls = []
    before_each("load", lambda: calls.append("load"))
    before_each_compile(lambda: calls.append("compile"))
    return calls


def before_each_compile(action):
    """Runs the action whenever a miss holds its lock and is about to compile."""
    before_each("compile", action)


def before_each(call, action):
    from progcache.opencl.compiler import PyopenclCompiler

    original = getattr(PyopenclCompiler, call)

    def after_action(*arguments):
        action()
        return original(*arguments)

    setattr(PyopenclCompiler, call, after_action)
