"""Off means off, and installed but unused means absent."""

import ast
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import progcache
from progcache.settings import parsers
from tests.harness import need
from tests.inside import build, context, kernel_of, seen
from tests.layer import native
from tools.machine import ROOT

OURS = os.path.dirname(progcache.__file__)
PLAIN_APP = """
import os, sys, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices())
cl.Program(context, "kernel void k() {}").build()
ours = [name for name in sys.modules if name.startswith("progcache.opencl")]
print(ours, cl.Program.build.__code__.co_filename, hasattr(context, "cache_dir"), os.putenv)
"""


def traced(machine, *command, **variables):
    """What the command printed, and the number of programs that were started."""
    need(shutil.which("strace"), "strace")
    trace = machine.home / "trace"
    strace = ("strace", "-f", "-qq", "-e", "trace=execve", "-o", str(trace))
    done = machine.python(*command[1:], python=command[0], prefix=strace, env=variables)
    return done.stdout, done.stderr, trace.read_text().count("execve(")


def after_env(machine):
    script = 'eval "$("$0" -m progcache env)" && env -0'
    shown = machine.python("-c", script, sys.executable, python="sh").stdout
    return dict(each.split("=", 1) for each in shown.split("\0") if each)


@pytest.mark.parametrize("word", ["1", " True "])
def test_a_native_program_gets_no_helper(machine, program, word):
    command, variables = (program("guest"), "one"), after_env(machine)
    plain = traced(machine, *command)
    assert traced(machine, *command, **variables, PROGCACHE_DISABLE=word) == plain
    assert not machine.store.joinpath("store.sqlite").exists()
    assert traced(machine, *command, **variables, PROGCACHE_DISABLE="0")[2] > plain[2]
    assert native.counts(machine) == (0, 1, 0)


def test_pyopencl_is_not_patched_and_keeps_its_own_cache(machine):
    command, variables = (sys.executable, "-c", PLAIN_APP), after_env(machine)
    plain = traced(machine, *command)
    machine.empty_driver_caches()
    assert traced(machine, *command, **variables, PROGCACHE_DISABLE="yes") == plain
    assert traced(machine, *command, **variables)[0] != plain[0]


def test_a_cache_that_is_off_patches_nothing(machine):
    def app():
        import pyopencl as cl

        context()
        found = seen(build(kernel_of(1)))
        classes = (cl, cl.Program, cl._cl._Program, cl.Kernel, cl.Platform, os)
        codes = [getattr(v, "__code__", None) for each in classes for v in vars(each).values()]
        return found, [code.co_name for code in codes if code and OURS in code.co_filename]

    assert machine.call(app, env={"PROGCACHE_DISABLE": 1}) == ((1, "bypass disabled"), [])
    assert machine.call(app)[1]


def test_all_three_readers_of_the_switch_know_the_same_words():
    boot = Path(OURS, "hook/boot/progcache_boot.py").read_text()
    in_c = Path(OURS, "layer/c/helper/confined.c").read_text()
    of_boot = ast.literal_eval(re.search(r"\.lower\(\) in (\(.*\))", boot)[1])
    of_c = ast.literal_eval(re.search(r"yes\[\] = (\{.*\})", in_c)[1])
    assert set(of_boot) == of_c == set(parsers._YES)


def test_the_oldest_pytest_for_python_3_10_runs_beside_us(machine):
    folder = Path(os.getenv("PROGCACHE_TEST_PREFIX", sys.prefix), "old-pytest")
    need(folder.exists(), "pytest 6.2.5")
    need(sys.version_info < (3, 12), "a Python that pytest 6.2.5 runs on")
    machine.write("conftest.py", "import pytest\nassert pytest.__version__ == '6.2.5'")
    machine.write("test_it.py", "def test():\n" + "".join(f" {e}\n" for e in PLAIN_APP.split("\n")))
    machine.env |= {
        "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
        "PYTEST_PLUGINS": "pytest_progcache",
    }
    assert "1 passed" in machine.python("-m", "pytest").stdout
    assert "0 hits, 1 compile" in machine.python("-m", "pytest", "--progcache").stdout
    assert "1 hit, 0 compiles" in machine.python("-m", "pytest", "--progcache-require-hits").stdout
