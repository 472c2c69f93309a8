"""Test suites: the pytest plugin, under xdist and tox too, and the name of a CI cache."""

import re
import sys
from importlib.util import find_spec

import pytest

from tests.harness import need
from tools.machine import ROOT

CONFTEST = """
import numpy as np, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])

def computed(number):
    code = "__kernel void k%d(__global int *out) { *out = %d; }" % (number, number)
    kernel, result = cl.Program(context, code).build().all_kernels()[0], np.zeros(1, np.int32)
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    kernel(queue, (1,), None, buffer)
    cl.enqueue_copy(queue, result, buffer)
    return result[0]
"""
TESTS = """
import subprocess, sys, pytest, conftest

@pytest.mark.parametrize("number", [1, 2])
def test_kernel(number):
    assert conftest.computed(number) == number

def test_child():
    subprocess.run([sys.executable, "-c", "import conftest; conftest.computed(3)"], check=True)
"""
# A checkout that is not installed has no entry point. `test_packaging` tries that one.
PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_PLUGINS": "pytest_progcache,xdist.plugin"}


def with_suite(machine):
    machine.write("conftest.py", CONFTEST)
    machine.write("test_it.py", TESTS)
    machine.write("pytest.ini", "[pytest]\nprogcache_dir = my cache\n")
    machine.env |= PLUGINS
    return machine


def run_pytest(machine, *words, **options):
    return machine.python("-m", "pytest", "-q", *words, **options).stdout


def test_the_plugin_imports_nothing_unless_asked(on):
    machine = on(**PLUGINS)
    check = "import sys\ndef test(): assert not [m for m in sys.modules if m[:9] == 'progcache']"
    machine.write("test_it.py", check)
    assert "progcache" not in run_pytest(machine)
    assert "0 hits, 0 compiles" in run_pytest(machine, "--progcache", status=1)


@pytest.mark.core
@pytest.mark.parametrize("workers", [pytest.param(0, marks=pytest.mark.slow), 2])
@pytest.mark.one_case
def test_a_run_names_the_tests_that_compiled_and_the_next_has_hits(major, workers):
    with_suite(major)
    first = run_pytest(major, "--progcache-require-hits", "-n", workers, status=1)
    assert "3 passed" in first and "0 hits, 3 compiles" in first
    assert "test_it.py::test_kernel[2] compiled 1 program\n  conftest/k2: " in first
    assert "conftest/k2: first seen, at conftest.py:7\n" in first
    assert "test_it.py::test_child compiled 1 program" in first
    assert major.stats("entries", "pending") == (3, 0)
    tests = {event["program"]: event["test"] for event in major.json("explain")["events"]}
    assert tests["conftest/k1"] == "test_it.py::test_kernel"  # a parameter may be a secret

    major.empty_driver_caches()
    second = run_pytest(major, "--progcache-require-hits", "-n", workers)
    assert "3 hits, 0 compiles" in second and "compiled" not in second


def test_the_ini_names_the_folder_unless_the_variable_does(machine):
    with_suite(machine).write("sub/.keep", "")
    elsewhere = {"cwd": machine.work / "sub", "env": {"PROGCACHE_DIR": None}}
    assert "1 compile" in run_pytest(machine, "--progcache", "..", "-k", "1", **elsewhere)
    assert (machine.work / "my cache" / "store.sqlite").exists() and not machine.store.exists()


def test_the_inis_folder_may_hold_a_variable(machine):
    with_suite(machine).write("pytest.ini", "[pytest]\nprogcache_dir = $PLACE/kernels\n")
    machine.env["PROGCACHE_DIR"] = None
    assert (
        "PLACE, which is not set" in machine.python("-m", "pytest", "--progcache", status=4).stderr
    )
    run_pytest(machine, "--progcache", "-k", "1", env={"PLACE": machine.home})
    assert (machine.home / "kernels" / "store.sqlite").exists()


@pytest.mark.parametrize(
    ("variable", "words"),
    [("PROGCACHE_DISABLE", "cannot be met"), ("PROGCACHE_LOG", "not a level")],
)
def test_a_setting_that_forbids_hits_is_a_usage_error(on, variable, words):
    machine = on(**PLUGINS, **{variable: "1"})
    assert words in machine.python("-m", "pytest", "--progcache-require-hits", status=4).stderr


def test_a_native_program_that_a_test_starts_is_cached(machine, program):
    with_suite(machine).write("inc/v.h", "#define V 1\n")
    command = [str(program("special")), "header_on_the_path"]
    machine.write("test_it.py", f"import subprocess\ndef test(): subprocess.check_call({command})")
    assert "test_it.py::test compiled" in run_pytest(machine, "--progcache")
    assert "0 compiles" in run_pytest(machine, "--progcache-require-hits")


@pytest.mark.long
def test_the_manuals_recipes_for_tox(machine):
    need(find_spec("tox"), "tox")
    manual = (ROOT / "docs" / "testing.md").read_text()
    with_plugin, under_run = re.findall(r"(?ms)^```ini\n(\[testenv\].*?)^```", manual)

    def write(recipe, kept="PYTEST_* OCL_ICD_VENDORS LD_LIBRARY_PATH XDG_CACHE_HOME"):
        """The environment gets this Python's packages, as there may be no index to install from."""
        recipe = re.sub(r"(?m)^deps.*\n(  .*\n)*", "", recipe)
        recipe = recipe.replace("= pytest", f"= {sys.executable} -m pytest")
        given = {
            n: v
            for n, v in machine.env.items()
            if n.startswith(tuple(kept.replace("*", "").split()))
        }
        variables = "".join(f"\n  {name} = {value}" for name, value in given.items())
        rest = f"skip_install = true\nallowlist_externals = *\nset_env ={variables}\n"
        machine.write("tox.ini", recipe + rest)

    with_suite(machine)
    write(with_plugin)
    assert "0 hits, 3 compiles" in machine.python("-m", "tox").stdout
    assert "3 hits, 0 compiles" in machine.python("-m", "tox").stdout

    write(under_run)
    assert "3 hits" in machine.cli("run", "--require-hits", "--summary", "-m", "tox").stderr
    write("[testenv]\ncommands = pytest\n")
    advice = machine.cli("run", "--wait", "-m", "tox").stderr
    assert re.search(r"(?m)^pass_env.*", under_run)[0] in advice
    assert "tox gives" in machine.cli("run", "--require-hits", "-m", "tox", status=3).stderr


def test_the_fingerprint_changes_with_what_decides_a_hit(on):
    one, same = on("pocl"), on("pocl", POCL_DEVICES="pthread pthread")
    word = one.cli("devices", "--fingerprint").stdout
    assert re.fullmatch(r"[0-9a-f]{12}\n", word)
    assert same.json("devices", "--fingerprint") == {"fingerprint": word.strip()}
    others = on("pocl", POCL_EXTRA_BUILD_FLAGS="-DX"), on("intel", "nvidia")
    assert word not in [other.cli("devices", "--fingerprint").stdout for other in others]
    assert "no OpenCL driver" in on().cli("devices", "--fingerprint", status=1).stderr
    assert not one.store.exists()
