"""Native programs under `run`, `env` and `doctor`, also with a loader that cannot load us."""

import re
import shutil
import sys

import pytest

from tests.cli.test_any_command import BUILD
from tests.layer.native import counts, wheel_with_old_loader
from tools.machine import ROOT, finish

PRIMES = "4 primes below 10\n25 primes below 100\n168 primes below 1000\n1229 primes below 10000\n"


@pytest.fixture(scope="session")
def bare(make):
    """The folder of a loader that reads neither of our variables, as ocl-icd 2.2 does not."""
    flags = ("-shared", "-fPIC", "-Wl,-soname,libOpenCL.so.1")
    return make("bare/libOpenCL.so.1", *flags, "bare_loader.c").parent


@pytest.fixture(scope="session")
def primes(make, bare):
    return make("primes", ROOT / "examples" / "primes.c", bare / "libOpenCL.so.1")


def test_the_flags_cover_the_native_children_of_a_shell(major, primes):
    shell = ("sh", "-c", '"$0"; true', primes)
    first = major.cli("run", "--wait", "--require-hits", "--summary", *shell, status=3)
    assert "primes/count_primes: first seen" in first.stderr
    assert first.stderr.splitlines()[-1] == "progcache: 0 hits, 4 compiles"
    assert major.stats("entries", "pending") == (4, 0)
    major.empty_driver_caches()
    second = major.cli("run", "--require-hits", "--summary", *shell)
    summary = r"progcache: 4 hits, 0 compiles; the hits first took [\d.]+ m?s to compile\n"
    assert re.fullmatch(summary, second.stderr)
    assert first.stdout == second.stdout == PRIMES


def test_the_worker_watches_the_program_and_not_its_helper(pocl, program):
    words = ("run", program("late"), "keeping", "vanishing")
    process = pocl.start("-m", "progcache", *words, env={"PROGCACHE_BACKGROUND": 0})
    finish(process)
    assert pocl.sql("SELECT owner FROM tasks") == [(process.pid,)]


def test_run_gives_the_warnings_that_the_helper_cannot(machine, primes, tmp_path):
    machine.env["PROGCACHE_REMOTE"] = str(tmp_path / "unmounted" / "cache")
    done = machine.cli("run", "--summary", primes)
    warning, summary = done.stderr.splitlines()
    assert "no such folder" in warning and "4 compiles" in summary and done.stdout == PRIMES


def test_a_loader_that_cannot_load_us_gives_way_to_one_that_can(machine, primes, bare):
    machine.env["LD_LIBRARY_PATH"] = str(bare)
    assert machine.python(python=primes).stdout == PRIMES
    first = machine.cli("run", primes)
    assert (first.stdout, first.stderr) == (PRIMES, "")
    on = f'eval "$("{sys.executable}" -m progcache env)"'
    script = f'{on}; one=$(env | sort); {on}; [ "$one" = "$(env | sort)" ] && "$0"'
    assert machine.python("-c", script, primes, python="sh").stdout == PRIMES
    assert counts(machine) == (4, 4, 0)
    (links,) = (machine.home / "caches" / "progcache-loaders").iterdir()
    assert machine.json("env")["LD_LIBRARY_PATH"] == f"{links}:{bare}"
    (layer,) = (each for each in machine.json("doctor")["findings"] if each["subject"] == "layer")
    assert layer["status"] == "ok" and "in place of the system's loader" in layer["detail"]

    links.chmod(0o777)
    refused = machine.cli("run", "--require-hits", primes, status=3)
    assert refused.stdout == PRIMES and "another user may write" in refused.stderr


def test_a_loader_that_can_load_us_and_a_driver_in_a_loaders_place_are_left_alone(on, make):
    machine = on()
    driver = make("direct/libOpenCL.so.1", "-shared", "-fPIC", "-xc", "/dev/null").parent
    done = machine.cli("env", env={"LD_LIBRARY_PATH": driver})
    assert "export LD_" not in done.stdout and "a driver rather than a loader" in done.stderr
    newer = make("with/libOpenCL.so.1", "-shared", "-fPIC", "-DREADS_FILENAMES", "bare_loader.c")
    shutil.copy(newer, machine.work)
    (machine.work / "libOpenCL.so").symlink_to("libOpenCL.so.1")
    assert "LD_LIBRARY_PATH" not in machine.json("env", env={"LD_LIBRARY_PATH": machine.work})


def test_a_program_that_brings_a_loader_that_cannot_load_us_is_no_silent_pass(machine, make, bare):
    own = (bare / "libOpenCL.so.1", f"-Wl,--disable-new-dtags,-rpath,{bare}")
    bundled = make("bundled", ROOT / "examples" / "primes.c", *own)
    done = machine.cli("run", bundled)
    assert done.stdout == PRIMES and f"brings {bare}/libOpenCL.so.1" in done.stderr
    assert "cannot load" in machine.cli("run", "--require-hits", bundled, status=3).stderr
    as_a_child = machine.cli("run", "--require-hits", "sh", "-c", bundled, status=3)
    assert as_a_child.stdout == PRIMES and "no build was seen" in as_a_child.stderr


def test_nor_is_a_wheels_own_loader_in_a_script_or_a_test(machine, make):
    library, loader = wheel_with_old_loader(make)
    machine.cli("run", machine.write("hit.py", BUILD))
    call = f"import ctypes; ctypes.CDLL({str(library)!r}).enter()"
    script, named = machine.write("app.py", call), f"builds through {loader} are not seen"
    after_a_hit = ("sh", "-c", '"$0" hit.py && "$0" app.py', sys.executable)
    for command in ((script,), after_a_hit):
        done = machine.cli("run", "--require-hits", *command, status=3)
        assert done.stdout.endswith(PRIMES) and named in done.stderr
    assert named in machine.cli("run", "--summary", script).stderr
    assert named in machine.cli("measure", "--rounds", "1", script).stdout
    machine.write("test_it.py", f"def test(): {call}")
    words = ("-m", "pytest", "-p", "pytest_progcache", "--progcache-require-hits")
    only_ours = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}  # progcache need not be installed
    assert named in machine.python(*words, env=only_ours, status=1).stdout


def test_without_the_layer_run_and_doctor_say_what_is_missing(on):
    machine = on()
    left_out = shutil.ignore_patterns("*.so*", "c")
    shutil.copytree(ROOT / "progcache", machine.work / "progcache", ignore=left_out)
    assert "install a C compiler" in machine.cli("run", "true").stderr
    assert "install a C compiler" in machine.cli("run", "--require-hits", "true", status=3).stderr
    assert machine.cli("run", machine.write("app.py", "")).stderr == ""
    assert "install a C compiler" in machine.cli("doctor", status=1).stdout
