"""Makes OpenCL's calls through the system's loader, as a C program would.

A method that makes an object returns what it saw and the object, or None. The others return only
what they saw.
"""

import ctypes
import os
import threading
import time
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

cl = ctypes.CDLL("libOpenCL.so.1")

RESULTS = 16  # the numbers in a launch's buffer
_WORD = c_size_t(ctypes.sizeof(c_void_p))
_NOTIFY = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)
_COMPLAIN = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_size_t, c_void_p)
_FROM_IL = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p, c_size_t, c_void_p)

_PLATFORM_VERSION, _ANY_TYPE = 0x901, c_uint64(0xFFFFFFFF)
_CONTEXT, _DEVICES, _BINARY_SIZES, _BINARIES = 0x1161, 0x1163, 0x1165, 0x1166
_NUM_KERNELS, _KERNEL_NAMES, _STATUS = 0x1167, 0x1168, 0x1181
_FUNCTION_NAME, _NUM_ARGS, _KERNEL_REFERENCES, _KERNEL_PROGRAM = 0x1190, 0x1191, 0x1192, 0x1194
_OF_PROGRAM = {"devices": 0x1162, "source": 0x1164, "il": 0x1169, "no such query": 0x7777}
_OF_BUILD = {"status": _STATUS, "options": 0x1182, "log": 0x1183, "type": 0x1184}
_OF_BUILD |= {"variables": 0x1185}
_OF_KERNEL = {"name": _FUNCTION_NAME, "arguments": _NUM_ARGS, "attributes": 0x1195}
_OF_GROUP = {"size": 0x11B0, "required": 0x11B1, "local": 0x11B2, "multiple": 0x11B3}
_OF_GROUP |= {"private": 0x11B4}
_OF_ARGUMENT = {"space": 0x1196, "access": 0x1197, "type": 0x1198, "const": 0x1199, "name": 0x119A}


def _create(function, *arguments):
    if isinstance(function, str):
        function = cl[function]
        function.restype = c_void_p
    status = c_int(1)
    handle = function(*arguments, byref(status))
    return status.value, c_void_p(handle) if handle else None


def _ask(function, *arguments):
    """Asks for the size and then for the answer. Returns its bytes, or the status."""
    size = c_size_t()
    if status := function(*arguments, c_size_t(0), None, byref(size)):
        return status
    value = ctypes.create_string_buffer(size.value)
    return (size.value and function(*arguments, size, value, None)) or value.raw


def _shown(function, *arguments):
    """An answer as text, with the status that a buffer which is too short gets."""
    answer = _ask(function, *arguments)
    if isinstance(answer, int):
        return answer
    room = ctypes.create_string_buffer(len(answer))
    short = len(answer) > 1 and function(*arguments, c_size_t(len(answer) - 1), room, None)
    return [answer.decode("latin-1"), short]


def _number(answer):
    return int.from_bytes(answer, "little") if isinstance(answer, bytes) else None


def _handles(handles):
    return (c_void_p * len(handles))(*handles)


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)


class Door:
    def __init__(self):
        self._platform, self._device = c_void_p(), c_void_p()
        cl.clGetPlatformIDs(1, byref(self._platform), None)
        cl.clGetDeviceIDs(self._platform, _ANY_TYPE, 1, byref(self._device), None)
        # A driver's table ends after the calls of its version.
        self._version = _ask(cl.clGetPlatformInfo, self._platform, _PLATFORM_VERSION)[7:10]
        self._mine, self._kept = threading.local(), []
        self._buffers = []  # they stay, because a kernel's clone takes over its arguments
        complain = self._callback(_COMPLAIN, lambda *_: setattr(self._mine, "was_told", True))
        properties = self._choose_offline_device()
        _, self._context = _create(
            "clCreateContext", properties, 1, byref(self._device), complain, None
        )

    def _choose_offline_device(self):
        """ROCm compiles for GPUs that are not here. Only a context with this property has them."""
        if not (name := os.getenv("PROGCACHE_TEST_OFFLINE_DEVICE")):
            return None
        properties = _handles([0x1084, self._platform, 0x403F, 1, 0])
        _, of_all = _create("clCreateContextFromType", properties, _ANY_TYPE, None, None)
        devices = map(c_void_p, memoryview(_ask(cl.clGetContextInfo, of_all, 0x1081)).cast("P"))
        wanted = name.encode() + b"\0"
        self._device = next(d for d in devices if _ask(cl.clGetDeviceInfo, d, 0x102B) == wanted)
        return properties

    def _callback(self, kind, function):
        self._kept.append(kind(function))
        return self._kept[-1]

    def take_callbacks(self):
        """Whether the driver has told the context of an error, on this thread, since last time."""
        return vars(self._mine).pop("was_told", False)

    def from_source(self, texts):
        """The first string is longer than its length says, and the others end at their NULs."""
        first, *others = map(str.encode, texts)
        strings = (c_char_p * len(texts))(first + b"not part of it", *others)
        lengths = (c_size_t * len(texts))(len(first))
        return _create("clCreateProgramWithSource", self._context, len(texts), strings, lengths)

    def from_il(self, module, by_extension):
        function, find = "clCreateProgramWithIL", cl["clGetExtensionFunctionAddressForPlatform"]
        find.restype = c_void_p
        if self._version < b"2.1":
            return "no such call", None
        if by_extension and (address := find(self._platform, b"clCreateProgramWithILKHR")):
            function = _FROM_IL(address)
        return _create(function, self._context, module, c_size_t(len(module)))

    def from_binary_of(self, program):
        size = c_size_t()
        status = cl.clGetProgramInfo(program, _BINARY_SIZES, _WORD, byref(size), None)
        if status or not size.value:
            return ["no binary", status], None
        binary = ctypes.create_string_buffer(size.value)
        pointers = _handles([ctypes.addressof(binary)])
        if status := cl.clGetProgramInfo(program, _BINARIES, _WORD, pointers, None):
            return ["no binary", status], None
        device = byref(self._device)
        return _create(
            "clCreateProgramWithBinary", self._context, 1, device, byref(size), pointers, None
        )

    def set_constant(self, program, number, value):
        return cl.clSetProgramSpecializationConstant(
            program, number, c_size_t(4), byref(c_int(value))
        )

    def _notified(self, call, with_callback):
        """`call` takes a callback and its data, and returns a status and the program."""
        calls = []

        def notify(program, data):
            state = _ask(cl.clGetProgramBuildInfo, c_void_p(program), self._device, _STATUS)
            calls.append((program, data, repr(state)))

        if not with_callback:
            return call(None, None)
        status, program = call(self._callback(_NOTIFY, notify), c_void_p(77))
        wait_until(lambda: calls, 0.05 if status else 30)  # the driver may build on a thread
        handle = program and program.value
        return [status, [(each == handle, *rest) for each, *rest in calls]], program

    def build(self, program, options, with_callback):
        options = options if options is None else options.encode()
        devices = (1, byref(self._device)) if with_callback else (0, None)

        def call(*callback):
            return cl.clBuildProgram(program, *devices, options, *callback), program

        return self._notified(call, with_callback)[0]

    def compile(self, program, options, with_callback, header):
        options = options if options is None else options.encode()
        embedded = header and self.from_source([header])[1]
        headers = (1, byref(embedded), byref(c_char_p(b"v.h"))) if header else (0, None, None)

        def call(*callback):
            return cl.clCompileProgram(program, 0, None, options, *headers, *callback), program

        seen = self._notified(call, with_callback)[0]
        if embedded:
            cl.clReleaseProgram(embedded)
        return seen

    def link(self, inputs, options, with_callback):
        options = options if options is None else options.encode()
        arguments = (self._context, 0, None, options, len(inputs), _handles(inputs))
        return self._notified(
            lambda *callback: _create("clLinkProgram", *arguments, *callback), with_callback
        )

    def misuse(self, program):
        return [
            cl.clBuildProgram(program, 0, byref(self._device), b"", None, None),
            cl.clBuildProgram(program, 1, None, b"", None, None),
            cl.clBuildProgram(program, 0, None, b"", None, c_void_p(77)),
            cl.clBuildProgram(None, 0, None, b"", None, None),
            self.kernel(program, "absent")[0],
        ]

    def about_program(self, program):
        info, build_info = cl.clGetProgramInfo, cl.clGetProgramBuildInfo
        seen = {name: _shown(info, program, query) for name, query in _OF_PROGRAM.items()}
        seen["context"] = _number(_ask(info, program, _CONTEXT)) == self._context.value
        seen["device"] = _number(_ask(info, program, _DEVICES)) == self._device.value
        seen["kernels"] = _shown(info, program, _NUM_KERNELS)
        if _number(_ask(info, program, _NUM_KERNELS)) != 0:  # NVIDIA crashes on an empty list
            seen["names"] = _shown(info, program, _KERNEL_NAMES)
        for name, query in _OF_BUILD.items():
            seen[name] = _shown(build_info, program, self._device, query)
        return seen

    def kernel(self, program, function):
        return _create("clCreateKernel", program, function.encode())

    def all_kernels(self, program, function):
        """Keeps only the kernel of this name."""
        count, kernels = c_uint(), (c_void_p * 64)()
        first = cl.clCreateKernelsInProgram(program, 0, None, byref(count))
        if first or (first := cl.clCreateKernelsInProgram(program, 64, kernels, byref(count))):
            return first, None
        names, wanted = [], None
        for kernel in map(c_void_p, kernels[: count.value]):
            names.append(_ask(cl.clGetKernelInfo, kernel, _FUNCTION_NAME)[:-1].decode())
            if names[-1] == function and not wanted:
                wanted = kernel
            else:
                cl.clReleaseKernel(kernel)
        return {"names": ";".join(names)}, wanted

    def clone(self, kernel):
        return _create("clCloneKernel", kernel) if self._version >= b"2.1" else ("no call", None)

    def about_kernel(self, kernel):
        seen = {name: _shown(cl.clGetKernelInfo, kernel, q) for name, q in _OF_KERNEL.items()}
        for name, query in _OF_GROUP.items():
            seen[name] = _shown(cl.clGetKernelWorkGroupInfo, kernel, self._device, query)
        for index in range(self._arguments_of(kernel) + 1):
            for name, query in _OF_ARGUMENT.items():
                seen[f"{name} {index}"] = _shown(cl.clGetKernelArgInfo, kernel, index, query)
        return seen

    def has_kernel(self, program, kernel):
        return _number(_ask(cl.clGetKernelInfo, kernel, _KERNEL_PROGRAM)) == program.value

    def _arguments_of(self, kernel):
        return _number(_ask(cl.clGetKernelInfo, kernel, _NUM_ARGS)) or 0

    def program_of(self, kernel):
        owner = _ask(cl.clGetKernelInfo, kernel, _KERNEL_PROGRAM)
        return self.retain(c_void_p(_number(owner)), False) if _number(owner) else (owner, None)

    def retain(self, thing, is_kernel):
        status = (cl.clRetainKernel if is_kernel else cl.clRetainProgram)(thing)
        return status, None if status else thing

    def release(self, thing, is_kernel):
        return (cl.clReleaseKernel if is_kernel else cl.clReleaseProgram)(thing)

    def launch(self, kernel, items, group):
        """Returns the statuses, and a function that waits for the results."""
        values = (c_int * RESULTS)(*[-1] * RESULTS)
        size, copied = c_size_t(ctypes.sizeof(values)), c_uint64(1 | 1 << 5)
        _, queue = _create("clCreateCommandQueue", self._context, self._device, c_uint64(0))
        _, out = _create("clCreateBuffer", self._context, copied, size, values)
        arguments = [(_WORD, byref(out)), (c_size_t(256), None), (c_size_t(4), byref(c_int(5)))]
        statuses = [
            cl.clSetKernelArg(kernel, index, *each)
            for index, each in enumerate(arguments[: self._arguments_of(kernel)])
        ]
        sizes = byref(c_size_t(items)), group and byref(c_size_t(group))
        statuses.append(cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, *sizes, 0, None, None))
        cl.clFlush(queue)
        self._buffers.append(out)

        def results():
            status = cl.clEnqueueReadBuffer(queue, out, 1, c_size_t(0), size, values, 0, None, None)
            cl.clFinish(queue)
            cl.clReleaseCommandQueue(queue)
            time.sleep(0.01)  # a driver's thread lets go of the kernel just after the launch
            return {"status": status, "values": values[:items]}

        return statuses, results

    def unload_compiler(self):
        return cl.clUnloadPlatformCompiler(self._platform)

    def release_context(self, finish_launches):
        """Whether the context has really gone, on a driver that can tell."""
        gone = []
        can_tell = self._version >= b"3.0" and not cl.clSetContextDestructorCallback(
            self._context, self._callback(_NOTIFY, lambda *_: gone.append(True)), None
        )
        status = cl.clReleaseContext(self._context)
        finish_launches()
        for buffer in self._buffers:
            cl.clReleaseMemObject(buffer)
        wait_until(lambda: gone or not can_tell, 1)
        return {"status": status, "context gone": bool(gone)}
