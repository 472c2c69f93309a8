"""Runs one workload and prints its timings: timed.py MODE WORKLOAD [BINARIES].

plain      pyopencl alone
progcache  with the hook
record     the same, and writes the binaries that it used to BINARIES
floor      hands the driver those binaries, from memory
"""

import json
import os
import resource
import runpy
import sys
import warnings
from pathlib import Path
from time import perf_counter

import pyopencl as cl

mode, workload, *binaries_file = sys.argv[1:]
warnings.simplefilter("ignore")
binaries = {}
in_build, statuses, launches = [], [], []


def name_of(program, options):
    return f"{options}{program._source}"


def build_from_memory(program, options=None, devices=None, cache_dir=None):
    context = program._context
    program._prg = cl._cl._Program(context, context.devices, [binaries[name_of(program, options)]])
    program._prg._build(options=program._process_build_options(context, options)[0], devices=None)
    return program


def timed_build(program, options=None, devices=None, cache_dir=None):
    start = perf_counter()
    inner_build(program, options, devices, cache_dir)
    in_build.append(perf_counter() - start)
    if mode in ("progcache", "record"):
        built = program._source.built
        statuses.append(progcache.outcome(program).status)
        if mode == "record" and built.entries:
            reader = progcache.default_cache().backend.flow().reader
            entry = reader.fetch(built.keys.popitem()[1].digest)
            binaries[name_of(program, options)] = (entry.machine_code or entry.binary).hex()
    return program


def watch_launches():
    """Every queue profiles, and every launch's event is kept."""

    class ProfilingQueue(cl.CommandQueue):
        def __init__(self, context, device=None, properties=0):
            super().__init__(context, device, cl.command_queue_properties.PROFILING_ENABLE)

    def watched(launch):
        def keep_event(*args, **kwargs):
            launches.append(launch(*args, **kwargs))
            return launches[-1]

        return keep_event

    cl.CommandQueue = ProfilingQueue
    cl.Kernel.__call__ = watched(cl.Kernel.__call__)
    cl.enqueue_nd_range_kernel = watched(cl.enqueue_nd_range_kernel)


if os.getenv("BENCH_KERNELS"):
    watch_launches()
if mode == "floor":
    recorded = json.loads(Path(*binaries_file).read_text())
    binaries = {name: bytes.fromhex(text) for name, text in recorded.items()}
    cl.Program.build = build_from_memory

start = perf_counter()
if mode in ("progcache", "record"):
    import progcache

    progcache.install()
inner_build, cl.Program.build = cl.Program.build, timed_build
kept = runpy.run_path(workload, run_name="__main__")  # Intel's queues need their context alive
script = perf_counter() - start

if mode == "record":
    Path(*binaries_file).write_text(json.dumps(binaries))
figures = {
    "build": sum(in_build),
    "script": script,
    "kernels": sum(event.profile.end - event.profile.start for event in launches) / 1e9,
    "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    "compiled": sum(status != "hit" for status in statuses),
    "builds": len(in_build),
}
print(json.dumps(figures))
