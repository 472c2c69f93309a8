"""Small measurements, each in a process of its own: probes.py NAME [ARGUMENTS]."""

import json
import os
import sys
import warnings
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from time import perf_counter

import pyopencl as cl

SMALL = "__kernel void k(__global int *out) { *out = %d; }"
HEAVY = """
__kernel void k(__global float *out) {
    float x = get_global_id(0) * 1e-6f, sum = 0;
    for (int i = 0; i < 2000; i++) { x = x * 0.999f + 0.01f; sum += sqrt(x) * x; }
    out[get_global_id(0)] = sum;
}"""


def resident_mb():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def new_context():
    return cl.Context(cl.get_platforms()[0].get_devices()[:1])


def install():
    memory, start = resident_mb(), perf_counter()
    import progcache

    progcache.install()
    return {"seconds": perf_counter() - start, "memory": resident_mb() - memory}


def own_work():
    """Times a hit under the hook, without the time that the driver takes to load the binary."""
    import progcache
    from progcache.opencl.compiler import PyopenclCompiler

    progcache.install()
    context, load, in_driver, own = new_context(), PyopenclCompiler.load, [], []

    def timed_load(*arguments):
        start = perf_counter()
        raw = load(*arguments)
        in_driver.append(perf_counter() - start)
        return raw

    for number in range(5):
        cl.Program(context, SMALL % number).build()
    progcache.default_cache().flush()
    PyopenclCompiler.load = timed_load
    for number in range(300):
        program = cl.Program(context, SMALL % (number % 5))
        start = perf_counter()
        program.build()
        own.append(perf_counter() - start - in_driver.pop())
    return {"seconds": median(own)}


def pad(total):
    """Fills the store up with entries like its own, whose 1 kB binaries no driver sees."""
    import progcache
    from progcache.store.write import write_record
    from progcache.values.entry import digest

    cache = progcache.default_cache()
    store = cache.backend.flow().miss_path.store
    keys = [each.key for each in islice(store.catalog.queries.listing(), 100)]
    models = cycle(list(store.catalog.records(keys, with_recipes=True)))
    for first in range(cache.stats().entries, int(total), 5000):
        with store.writing() as connection:
            for number in range(first, min(first + 5000, int(total))):
                model, key = next(models), digest(b"%d" % number)
                ingredients = json.dumps(json.loads(model.label.ingredients) | {"source": key})
                label = model.label._replace(key=key, name=f"p{number}", ingredients=ingredients)
                entry = model.entry._replace(binary=os.urandom(1000)).sealed(key)
                write_record(connection, model._replace(label=label, entry=entry))
    return {}


def builds(door, size, seed):
    """Times the first of 20 builds, and a later one. A large source has 100 headers and 1 MB."""
    context, build, times = new_context(), lambda text: cl.Program(context, text).build(), []
    if door != "hook":  # under `env` this leaves the builds to the layer
        build = lambda text: cl._cl._Program(context, text)._build(b"", None)  # noqa: E731
    if door == "API":
        import progcache

        build = lambda text: progcache.build(context, progcache.ProgramSource("a", "k", text))  # noqa: E731
    includes = ""
    for number in range(100 if size == "large" else 0):
        includes += f'#include "{os.getcwd()}/{number}.h"\n'
        if not os.path.exists(f"{number}.h"):
            lines = (f"#define VALUE_{number}_{line} ({line} * 3.25f)\n" for line in range(300))
            Path(f"{number}.h").write_text("".join(lines))
    for number in range(20):
        start = perf_counter()
        build(includes + SMALL % (20 * int(seed) + number))
        times.append(perf_counter() - start)
    return {"first": times[0], "later": median(times[1:])}


def preloaded(warm):
    import progcache

    registry, context = progcache.Registry(), new_context()
    for number in range(12):
        registry.add(progcache.ProgramSource("bench", f"p{number}", SMALL % number))
    cache, returned = progcache.Cache(registry=registry), 0.0
    if warm == "yes":
        start = perf_counter()
        future = cache.warm(context)
        returned = perf_counter() - start
        future.result()
    times, programs = [], []
    for label in registry:
        start = perf_counter()
        programs.append(cache.build(context, label))
        times.append(perf_counter() - start)
    cache.flush()
    return {"seconds": median(times), "returned": returned}


def repeated_kernels():
    """What a service pays on each request, for a registered file that includes a header."""
    import progcache

    cache, context, times = progcache.Cache(), new_context(), []
    cache.registry.add_directory("filters", os.path.dirname(__file__) + "/../examples/kernels")
    cache.kernels(context, "filters/blur")
    cache.flush()
    for _ in range(200):
        start = perf_counter()
        cache.kernels(context, "filters/blur")
        times.append(perf_counter() - start)
    return {"seconds": median(times)}


def long_kernel():
    """A kernel that runs long enough to time, fresh and from the cache."""
    import numpy as np

    import progcache

    context, source = new_context(), progcache.ProgramSource("bench", "heavy", HEAVY)
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    size = 1 << (22 if context.devices[0].type & cl.device_type.GPU else 14)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4 * size)
    kernels, times, results = {"fresh": progcache.build(context, source).k}, {}, {}
    kernels["fresh"](queue, (size,), None, buffer).wait()
    progcache.default_cache().flush()
    hit = progcache.build(context, source)
    kernels["cached"] = hit.k
    for _ in range(15):
        for name, kernel in kernels.items():
            event = kernel(queue, (size,), None, buffer)
            results[name] = np.empty(size, np.uint32)
            cl.enqueue_copy(queue, results[name], buffer)
            times.setdefault(name, []).append((event.profile.end - event.profile.start) / 1e9)
    if progcache.outcome(hit).status != "hit" or (results["fresh"] != results["cached"]).any():
        raise SystemExit("the cached kernel is no hit, or computes other bits")
    return {name: median(values) for name, values in times.items()}


def remote_rate():
    """Fetches a second, for one client and entries of the store's real sizes."""
    import progcache
    from progcache.remote.urls import open_tier

    store = progcache.default_cache().backend.flow().miss_path.store
    keys = [each.key for each in store.catalog.queries.listing()]
    shared = open_tier(os.environ["PROGCACHE_REMOTE"])
    size = sum(shared.read(key).entry.size for key in keys)
    start = perf_counter()
    for key in keys * 20:
        shared.read(key)
    rate = len(keys) * 20 / (perf_counter() - start)
    start = perf_counter()
    for key in keys:
        shared.close()
        shared.is_leased(key)
    return {"rate": rate, "bytes": size, "connections": len(keys) / (perf_counter() - start)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
