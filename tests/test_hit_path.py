"""The modules that a hit may import. Every start pays for each, so no list may grow unnoticed."""

import re
import sys

import pytest

from benchmarks.native import RUN
from tests.inside import INCLUDING
from tests.layer import native


def ours(names):
    return {"progcache", *(f"progcache.{name}" for name in names.split())}


ALWAYS = ours("""
    errors limits settings settings.parsers settings.table system system.environment system.files
    system.imports system.libraries unpatched values values.text
""")
OF_RUN = ALWAYS | ours("""
    cli cli.run cli.run.python cli.run.target cli.terminal layer layer.compiling layer.loaders
""")
OF_A_HIT = ALWAYS | ours("""
    core core.build key.device key.driver_build core.faults core.flow core.log core.lookup
    core.tally drivers system.confinement system.descriptors
    key key.identity key.options key.recall opencl opencl.queries
    store store.connection store.journal store.location store.read system.forks system.report
    system.signals
    values.answers values.entry values.reasons values.request values.verdict
""")
OF_THE_HOOK = OF_A_HIT | ours("""
    api api.backend api.cache hook hook.methods opencl.callers opencl.capi opencl.compiler
    opencl.devices opencl.again opencl.internals opencl.patches opencl.programs opencl.watch
""")
OF_THE_HELPER = OF_A_HIT | ours("""
    layer layer.call layer.callers layer.compiler layer.compiling layer.door layer.ending
    layer.helper layer.log layer.messages layer.permits layer.start opencl.callers
""")
# The slow parts of the standard library, and our dependencies, that a hit can do without.
SLOW = {"concurrent", "logging", "pathlib", "platformdirs", "psutil", "subprocess", "tempfile"}
SLOW |= {"tomllib", "tomli", "sqlalchemy"}

HOOKED = f"""
import sys, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
before = set(sys.modules)
import progcache
progcache.install()
program = cl.Program(context, {INCLUDING!r}).build("-I inc")
print(progcache.outcome(program).status, *set(sys.modules) - before)
"""

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the layer needs Linux")


def imported_in(log):
    return set(re.findall(r"(?m)^import time: +\d+ \| +\d+ \| +(\S+)$", log))


def assert_imports(found, allowed, forbidden):
    assert "progcache.settings" in found  # or the list of imports was not read
    assert not {name for name in found if name.startswith("progcache")} - allowed
    assert not found & forbidden


@only_on_linux
def test_a_hit_under_the_hook(on):
    machine = on("intel", "oclgrind", "nvidia", PROGCACHE_DIR=None)
    machine.write("inc/v.h", "#define V 1\n")
    app = machine.write("app.py", HOOKED)
    assert machine.cli("run", "--wait", app).stdout.startswith("miss")
    status, *modules = machine.python(app).stdout.split()
    assert status == "hit"
    assert_imports(set(modules), OF_THE_HOOK, SLOW)


@only_on_linux
def test_a_hit_in_the_layers_helper(on):
    machine = on("intel", "oclgrind", "nvidia", PROGCACHE_DIR=None)
    source, program = native.PROGRAMS.parents[2] / "examples" / "primes.c", machine.home / "primes"
    machine.python(source, "-o", program, "-l:libOpenCL.so.1", python="cc")
    machine.cli("run", "--wait", program)
    log = machine.home / "imports"
    python = machine.write(
        "python", f'#!/bin/sh\nexec "{sys.executable}" -X importtime "$@" 2>"{log}"'
    )
    python.chmod(0o755)
    native.run(machine, program, _PROGCACHE_PYTHON=python)
    assert machine.json("stats")["hits"] == 4
    assert_imports(imported_in(log.read_text()), OF_THE_HELPER, SLOW | {"socket"})


@only_on_linux
def test_run_before_it_starts_the_program(on):
    machine = on(PROGCACHE_MAX_SIZE="1GB", PROGCACHE_REMOTE="https://127.0.0.1:1/cache")
    of_python = imported_in(machine.python("-X", "importtime", "-c", "").stderr)
    found = imported_in(machine.python("-X", "importtime", *RUN[1:], "true").stderr)
    assert_imports(found - of_python, OF_RUN, SLOW | {"collections", "enum", "re", "typing"})
