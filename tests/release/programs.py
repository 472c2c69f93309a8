"""One program of each shape that has a key, built through the public API alone."""

import pyopencl as cl

import progcache
from tests.inside import INCLUDING, KERNEL, context, kernel_of, seen, status

HEADERS = {"inc/v.h": '#include "sub/w.h"\n', "inc/sub/w.h": "#define V (N + 1)\n"}
UNIT = '#include "gain.h"\nint gain(void) { return GAIN; }'
MAIN = "int gain(void);\n" + KERNEL.replace("V", "gain()")
VALUES = {"plain": 1, "on disk": 2, "in memory": 3, "linked": 4, "hooked": 5, "hooked link": 6}
BUILDS = 10  # the six programs, and the four objects that are linked


def source(*arguments):
    """Looks the class up in the building process, since its module differs between releases."""
    return progcache.ProgramSource(*arguments)


def write_headers(machine):
    for name, text in HEADERS.items():
        machine.write(name, text)


def build_all(base=0):
    """Checks that each kernel gives its value plus the base. Returns the builds' statuses."""
    cache = progcache.Cache()
    here = context()
    main = f"// {base}\n{MAIN}"
    built = {
        "plain": cache.build(here, source("café", "plain", kernel_of(base + 1), "v1")),
        "on disk": cache.build(here, source("app", "disk", INCLUDING), f"-I inc -DN={base + 1}"),
    }
    gain = {"gain.h": f"#define GAIN {base + 4}\n"}
    units = [
        cache.compile(here, source("app", "unit", UNIT), headers=gain),
        cache.compile(here, source("app", "main", main)),
    ]
    built["linked"] = cache.link(here, units)

    progcache.install(cache)
    built["hooked"] = cl.Program(here, INCLUDING).build(["-I", "inc", f"-DN={base + 4}"])
    header = cl.Program(here, f"#define GAIN {base + 6}\n")
    units += [
        cl.Program(here, UNIT).compile(headers=[("gain.h", header)]),
        cl.Program(here, main).compile(),
    ]
    built["hooked link"] = cl.link_program(here, units[2:])

    cache.registry.add_header("v.h", f"#define V {base + 3}\n")
    built["in memory"] = cache.build(here, source("app", "memory", INCLUDING))

    values = {name: seen(program)[0] - base for name, program in built.items()}
    assert values == VALUES, values
    assert cache.flush(200)
    # Not `built.values()`: cloudpickle would import `progcache.values`, which the releases lack.
    return [status(program).split()[0] for program in (*map(built.get, built), *units)]


def build_one(number, name="one", code=None, options=None):
    return seen(progcache.build(context(), source("app", name, code or kernel_of(number)), options))
