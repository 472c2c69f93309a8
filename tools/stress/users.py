"""The processes that use the store. They are forked from one that has loaded no driver."""

import json
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import pyopencl as cl

import progcache
from progcache.opencl.programs import built_of
from tools.machine import workers_of
from tools.stress.store import STORE

BASE = 0x5EED0000  # easy to find in machine code
HEADERS = 3
_INCLUDES = ('#include "v.h"\n', "#define Q(name) #name\n#include Q(v.h)\n")
_CODE = "__kernel void k(__global int *out) { *out = %d + V; }"
_REPORT = Path("report")
_PATIENCE = 180

processes = multiprocessing.get_context("fork")


def write_headers():
    for header in range(HEADERS):
        Path(f"inc{header}").mkdir()
        Path(f"inc{header}", "v.h").write_text(f"#define V {header}\n")


def value_of(number):
    """Neighbouring numbers are one source, and differ only in the header."""
    return BASE + number


def build_all(numbers, ready=None, around=nullcontext):
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue, result = cl.CommandQueue(context), np.zeros(1, np.int32)
    if ready:
        ready.release()
    for number in numbers:
        header = number % HEADERS
        code = _INCLUDES[number // HEADERS % 2] + _CODE % value_of(number - header)
        source = progcache.ProgramSource("stress", str(number // HEADERS), code)
        with around():
            program = progcache.build(context, source, f"-I inc{header}")
        buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
        (kernel,) = program.all_kernels()
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        cl.enqueue_copy(queue, result, buffer)
        keys = [key.digest for key in built_of(program).keys.values()]
        status, reason, *_ = progcache.outcome(program)
        right = int(result[0]) == value_of(number)
        line = {"number": number, "status": status, "reason": reason, "keys": keys, "right": right}
        file = os.open(_REPORT, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(file, json.dumps(line).encode() + b"\n")
        os.close(file)


@contextmanager
def an_exception_somewhere(chance):
    """Raises an exception at a random call into the packages store, key or worker."""
    folders = tuple(
        os.path.join(progcache.__path__[0], f) for f in ("store", "key", "system", "core/launch.py")
    )
    of_the_guard = ("signals.py", "imports.py")  # like the guard itself, these run outside it
    left = int(chance.expovariate(1 / 100))

    def trace(frame, *_):
        nonlocal left
        # Skip a generator that resumes: its `finally` could not run.
        file = frame.f_code.co_filename
        if file.startswith(folders) and not file.endswith(of_the_guard) and frame.f_lasti < 3:
            left -= 1
            # Skip finalizers too, whose exceptions Python would only print.
            if left < 0 and frame.f_code.co_name not in ("<module>", "_close", "_forget"):
                raise chance.choice([TypeError, KeyError, MemoryError, OSError])("injected")

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def at_random(seed, programs, going=lambda: True):
    chance = random.Random(seed)
    while going():
        yield chance.randrange(programs)


def wait_for_workers():
    while workers_of(STORE):
        time.sleep(0.1)


def start(target, *arguments):
    process = processes.Process(target=target, args=arguments)
    process.start()
    return process


class Tally(Counter):
    def join(self, process, status=0):
        process.join(_PATIENCE)
        if process.is_alive():
            self["hung"] += 1
            process.kill()
            process.join()
        elif process.exitcode != status:
            self["crashed"] += 1
            print(f"{process.name} ended with status {process.exitcode}", file=sys.stderr)

    def collect(self):
        """The builds since the last call."""
        builds = []
        if _REPORT.exists():
            builds = [json.loads(line) for line in _REPORT.read_text().splitlines()]
            _REPORT.unlink()
        self["builds"] += len(builds)
        self["hits"] += sum(build["status"] == "hit" for build in builds)
        self["wrong"] += sum(not build["right"] for build in builds)
        return builds
