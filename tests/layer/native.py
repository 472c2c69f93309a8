"""Running the C test programs on a pretend machine, with the layer and without."""

import sys
from difflib import unified_diff
from pathlib import Path

from progcache.values.reasons import NOTHING_TO_CACHE
from tools.machine import ROOT, finish

PROGRAMS = Path(__file__).with_name("c")
WARNINGS = ("-Wall", "-Wextra", "-Wshadow", "-Werror")


def start(machine, program, *situations, **variables):
    return machine.start(*situations, python=program, env=machine.layered(**variables))


def run(machine, program, *situations, **variables):
    """What the program printed under the layer."""
    return finish(start(machine, program, *situations, **variables), timeout=200).stdout


def plain(machine, program, *situations, **variables):
    return machine.python(*situations, python=program, env=variables).stdout


def helper_with(machine, code):
    """The variable that makes the real helper run this code first."""
    first = machine.write("first.py", f"import sys; sys.path[:] = sys.argv[1].split(':')\n{code}")
    script = f'#!/bin/sh\nexec "{sys.executable}" -I -S -c "$(cat "{first}")\n$4" "$5"\n'
    machine.write("python", script).chmod(0o755)
    return {"_PROGCACHE_PYTHON": machine.work / "python"}


def assert_same(found, expected):
    lines = unified_diff(expected.splitlines(), found.splitlines(), "plain", "layer", lineterm="")
    assert found == expected, "\n".join(lines)


def values(output):
    lines = output.splitlines()
    return [int(line.rpartition(": ")[2]) for line in lines if line.startswith("value")]


def counts(machine):
    return machine.stats("hits", "misses", "bypasses")


def _cacheable(machine):
    hits, misses, bypasses, reasons = machine.stats("hits", "misses", "bypasses", "reasons")
    return hits, misses, bypasses - sum(reasons.get(each.name, 0) for each in NOTHING_TO_CACHE)


def compare(machine, program, *situations, bypasses=0, **variables):
    """Checks that a cold and a warm run print what a plain run does. Returns the kernels' values.

    In the warm run, every build that has something to cache must be a hit, but for `bypasses`.
    """
    # NVIDIA's own cache has no logs, so a hit in it is not a fresh build.
    expected = plain(machine, program, *situations, CUDA_CACHE_DISABLE=1, **variables)
    assert_same(run(machine, program, *situations, **variables), expected)
    machine.finish_entries()
    hits, misses, cold_bypasses = _cacheable(machine)
    assert_same(run(machine, program, *situations, **variables), expected)
    assert _cacheable(machine) == (2 * hits + misses, misses, 2 * bypasses)
    assert misses and cold_bypasses == bypasses
    return values(expected)


def wheel_with_old_loader(make):
    """Returns a library of examples/primes.c, and the loader beside it that cannot load us."""
    flags = ("-shared", "-fPIC", "-Wl,-soname,libOpenCL-0a1b.so.1")
    loader = make("wheel/libOpenCL-0a1b.so.1", *flags, "bare_loader.c")
    flags = ("-shared", "-fPIC", "-Dmain=enter", ROOT / "examples" / "primes.c", loader)
    return make("wheel/libprimes.so", *flags, "-Wl,-rpath,$ORIGIN"), loader
