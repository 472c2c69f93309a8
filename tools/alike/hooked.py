"""Makes the calls of native.py through pyopencl. Its warnings stand in for callbacks."""

import gc
import threading
import time
import warnings
from functools import wraps

import numpy as np
import pyopencl as cl

RESULTS = 16
_OF_PROGRAM = ("NUM_DEVICES", "SOURCE", "IL")
_OF_BUILD = ("STATUS", "OPTIONS", "LOG", "BINARY_TYPE", "GLOBAL_VARIABLE_TOTAL_SIZE")
_OF_KERNEL = ("FUNCTION_NAME", "NUM_ARGS", "ATTRIBUTES")
_OF_GROUP = ("WORK_GROUP_SIZE", "COMPILE_WORK_GROUP_SIZE", "LOCAL_MEM_SIZE", "PRIVATE_MEM_SIZE")
_OF_GROUP += ("PREFERRED_WORK_GROUP_SIZE_MULTIPLE",)
_OF_ARGUMENT = ("ADDRESS_QUALIFIER", "ACCESS_QUALIFIER", "TYPE_NAME", "TYPE_QUALIFIER", "NAME")
_NOT_FROM_THE_DRIVER = (
    "UserWarning",  # pyopencl speaks of its own cache
    "ExistingLineCacheWarning",  # pytools races with itself when two threads make a kernel
)


def _attempt(call, *arguments):
    """Returns 0 and the call's result, or its error and None."""
    try:
        return 0, call(*arguments)
    except cl.Error as error:
        record = error.args[0]
        code = error.code if hasattr(record, "code") else record
        return f"{type(error).__name__} {code}", None
    except (UnicodeDecodeError, RuntimeError, AttributeError, TypeError) as error:
        return type(error).__name__, None


def _shown(call, *arguments):
    error, answer = _attempt(call, *arguments)
    return error or [str(answer)]


def _makes(method):
    return wraps(method)(lambda *arguments: _attempt(method, *arguments))


class Door:
    def __init__(self):
        self._device = cl.get_platforms()[0].get_devices()[0]
        self._context = cl.Context([self._device])
        self._version = self._device.platform.version[7:10]
        self._mine, self._buffers = threading.local(), []
        warnings.resetwarnings()
        warnings.simplefilter("always")
        warnings.showwarning = self._note

    def _note(self, _message, category, *_):
        if category.__name__ not in _NOT_FROM_THE_DRIVER:
            vars(self._mine).setdefault("warnings", []).append(category.__name__)

    def take_callbacks(self):
        return vars(self._mine).pop("warnings", [])

    @_makes
    def from_source(self, texts):
        return cl.Program(self._context, "".join(texts))

    @_makes
    def from_il(self, module, _by_extension):
        return cl.Program(self._context, module) if self._version >= "2.1" else None

    @_makes
    def from_binary_of(self, program):
        (binary,) = program.binaries or [b""]
        return cl.Program(self._context, [self._device], [binary]) if binary else None

    def set_constant(self, program, number, value):
        return _shown(program._get_prg().set_specialization_constant, number, np.int32(value))

    def build(self, program, options, lists_devices):
        return _attempt(program.build, options, [self._device] if lists_devices else None)[0]

    def compile(self, program, options, lists_devices, header):
        headers = [("v.h", cl.Program(self._context, header))] if header else []
        devices = [self._device] if lists_devices else None
        return _attempt(program.compile, options, devices, headers)[0]

    @_makes
    def link(self, inputs, options, lists_devices):
        devices = [self._device] if lists_devices else None
        return cl.link_program(self._context, inputs, options, devices)

    def misuse(self, program):
        return _attempt(program.build, "", ["no device"])[0], self.kernel(program, "absent")[0]

    def about_program(self, program):
        info, build_info = cl.program_info, cl.program_build_info
        seen = {name: _shown(program.get_info, getattr(info, name)) for name in _OF_PROGRAM}
        seen["context"] = _shown(lambda: program.context == self._context)
        seen["device"] = _shown(lambda: program.devices == [self._device])
        seen["kernels"] = _shown(lambda: program.get_info(info.NUM_KERNELS) % 2**32)  # for Clover
        if seen["kernels"] != ["0"]:  # NVIDIA crashes on an empty list
            seen["names"] = _shown(program.get_info, info.KERNEL_NAMES)
        for name in _OF_BUILD:
            query = getattr(build_info, name)
            seen[name.lower()] = _shown(program.get_build_info, self._device, query)
        return seen

    @_makes
    def kernel(self, program, function):
        return cl.Kernel(program, function)

    def all_kernels(self, program, function):
        error, kernels = _attempt(lambda: {k.function_name: k for k in program.all_kernels()})
        return (error, None) if error else ({"names": ";".join(kernels)}, kernels.get(function))

    @_makes
    def clone(self, kernel):
        return kernel.clone() if self._version >= "2.1" else None

    def about_kernel(self, kernel):
        seen = {name: _shown(kernel.get_info, getattr(cl.kernel_info, name)) for name in _OF_KERNEL}
        for name in _OF_GROUP:
            query = getattr(cl.kernel_work_group_info, name)
            seen[name] = _shown(kernel.get_work_group_info, query, self._device)
        for index in range(kernel.num_args + 1):
            for name in _OF_ARGUMENT:
                query = getattr(cl.kernel_arg_info, name)
                seen[f"{name} {index}"] = _shown(kernel.get_arg_info, index, query)
        return seen

    def has_kernel(self, program, kernel):
        # Asking for `int_ptr` would give a handle to a program that pyopencl has not created yet.
        return bool(program._prg and _attempt(lambda: kernel.program.int_ptr)[1] == program.int_ptr)

    @_makes
    def program_of(self, kernel):
        return kernel.program

    @_makes
    def retain(self, thing, is_kernel):
        return type(thing).from_int_ptr(thing.int_ptr)

    def release(self, _thing, _is_kernel):
        """The caller has dropped its reference."""

    def launch(self, kernel, items, group):
        values, queue = np.full(RESULTS, -1, np.int32), cl.CommandQueue(self._context)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        out = cl.Buffer(self._context, flags, hostbuf=values)
        self._buffers.append(out)

        def start():
            for index, each in enumerate(
                [out, cl.LocalMemory(256), np.int32(5)][: kernel.num_args]
            ):
                kernel.set_arg(index, each)
            cl.enqueue_nd_range_kernel(queue, kernel, (items,), group and (group,))
            queue.flush()

        def results():
            status = _attempt(cl.enqueue_copy, queue, values, out)[0]
            queue.finish()
            time.sleep(0.01)  # a driver's thread lets go of the kernel just after the launch
            return {"status": status, "values": values[:items].tolist()}

        return _attempt(start)[0], results

    def unload_compiler(self):
        return _attempt(cl.unload_platform_compiler, self._device.platform)[0]

    def release_context(self, finish_launches):
        del self._context, self._buffers
        finish_launches()
        gc.collect()
