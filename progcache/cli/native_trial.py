"""The program with which `doctor` tests the layer. It calls the loader as a C program would.

It runs without progcache on its path, so it imports nothing of ours.
"""

import ctypes
import json
import sys
import time
from ctypes import byref, c_char_p, c_size_t, c_uint64, c_void_p

CODE = "__kernel void probe(__global int *out) { out[get_global_id(0)] = get_global_id(0) * 3; }"
RIGHT_VALUES = [0, 3, 6, 9, 12, 15, 18, 21]
_ANY_TYPE, _DEVICE_NAME, _WRITE_ONLY = c_uint64(0xFFFFFFFF), 0x102B, c_uint64(2)


def trial(cl: ctypes.CDLL) -> dict[str, object]:
    """Builds and runs a small kernel on the first device."""

    def create(what: str, *arguments: object) -> c_void_p:
        function = getattr(cl, f"clCreate{what}")
        function.restype = c_void_p
        if not (handle := function(*arguments, None)):
            raise SystemExit(f"clCreate{what} failed")
        return c_void_p(handle)

    platforms, device = (c_void_p * 16)(), c_void_p()
    cl.clGetPlatformIDs(len(platforms), platforms, None)
    for platform in filter(None, platforms):
        if not cl.clGetDeviceIDs(c_void_p(platform), _ANY_TYPE, 1, byref(device), None):
            break
    else:
        return {"device": None}
    name, values = ctypes.create_string_buffer(1024), (ctypes.c_int * 8)()
    cl.clGetDeviceInfo(device, _DEVICE_NAME, c_size_t(len(name) - 1), name, None)
    context = create("Context", None, 1, byref(device), None, None)
    program = create("ProgramWithSource", context, 1, byref(c_char_p(CODE.encode())), None)
    start = time.perf_counter()
    cl.clBuildProgram(program, 0, None, b"", None, None)
    seconds, size = time.perf_counter() - start, c_size_t(ctypes.sizeof(values))
    kernel = create("Kernel", program, b"probe")
    queue = create("CommandQueue", context, device, c_uint64(0))
    buffer = create("Buffer", context, _WRITE_ONLY, size, None)
    cl.clSetKernelArg(kernel, 0, c_size_t(ctypes.sizeof(buffer)), byref(buffer))
    cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, byref(c_size_t(8)), None, 0, None, None)
    cl.clEnqueueReadBuffer(queue, buffer, 1, c_size_t(0), size, values, 0, None, None)
    right = list(values) == RIGHT_VALUES
    return {"device": name.value.decode(errors="replace"), "right": right, "seconds": seconds}


if __name__ == "__main__":
    print("\n" + json.dumps(trial(ctypes.CDLL(sys.argv[1]))))
