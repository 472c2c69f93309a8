"""Every build is seen, whatever loaders, layers and drivers the program has."""

import sys
from itertools import product
from pathlib import Path

import pytest

from progcache.layer import loaders
from tests.harness import need
from tests.inside import KERNEL
from tests.layer.native import assert_same, compare, counts, plain, run, values
from tests.layer.test_under_run import PRIMES
from tools import drivers
from tools.machine import ROOT
from tools.prepare import LOADER_PACKAGES

LOADERS = ("the system's", "ocl-icd 2.3.5", "Khronos's", "conda's")


def loader_path(name):
    prefix = Path(drivers.PREFIX)
    paths = {
        "the system's": loaders.found("libOpenCL.so.1", {}),  # CUDA's, on a machine that has it
        "ocl-icd 2.3.5": loaders.of_pyopencl(),
        "Khronos's": prefix.glob("lib/libOpenCL.so.1"),  # it comes with Intel's runtime
        "conda's": prefix.glob("pocl7/lib/libOpenCL.so.1"),
    }
    if name in LOADER_PACKAGES:
        paths[name] = prefix.glob(f"loaders/{LOADER_PACKAGES[name]}/*/libOpenCL*.so.1*")
    return need(next(iter(paths[name]), None), f"{name} loader")


def link_loader(name, folder):
    path = Path(loader_path(name))
    folder.mkdir()
    (folder / "libOpenCL.so.1").symlink_to(path)
    for library in ("libsvml.so", "libirng.so", "libimf.so", "libintlc.so.5"):  # Khronos's needs
        (folder / library).symlink_to(Path(drivers.PREFIX, "lib", library))


def use_loader(machine, name):
    link_loader(name, folder := machine.home / "loader")
    paths = filter(None, [str(folder), machine.env.get("LD_LIBRARY_PATH")])
    machine.env["LD_LIBRARY_PATH"] = ":".join(paths)


def with_drivers(on, *names):
    """A machine with those of the drivers that are present. Returns it, and how many it has."""
    present = [drivers.present()[name] for name in names if name in drivers.present()]
    machine = on(*names)
    folder = Path(machine.env["OCL_ICD_VENDORS"])
    for driver in present[1:]:
        (folder / f"{driver.name}.icd").write_text(driver.library + "\n")
        machine.env |= dict(driver.variables)
    return machine, len(present)


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.one_case
def test_several_drivers_keep_their_order_and_are_all_cached(on, program, loader):
    machine, count = with_drivers(on, "nvidia", "intel", "oclgrind", "pocl", "rusticl")
    use_loader(machine, loader)
    assert compare(machine, program("reach"), "every_platform") == [31] * count
    assert counts(machine) == (count, count, 0)


@pytest.mark.parametrize("loader", LOADERS[1:3])
@pytest.mark.parametrize("driver", ["intel", "pocl7"])
@pytest.mark.parametrize("unset", ["OPENCL_LAYERS", "OCL_ICD_FILENAMES"])
def test_either_variable_is_enough(on, program, loader, driver, unset):
    """PoCL 7.1 lets these loaders call it through a table of their own."""
    machine = on(driver)
    use_loader(machine, loader)
    for counted in ("0 hits, 1 compile", "1 hit, 0 compiles"):
        words = ("env", "-u", unset, program("reach"), "every_platform")
        done = machine.cli("run", "--wait", "--summary", *words)
        assert values(done.stdout) == [31] and counted in done.stderr


@pytest.mark.parametrize("loader", LOADERS[:3])
@pytest.mark.parametrize("choice", [("nvidia", "intel"), ("pocl7",)])
@pytest.mark.one_case
def test_the_ways_to_name_a_driver_give_the_same_platforms(on, program, loader, choice):
    """ocl-icd 2.3.5 fails on an .icd file's path if it has loaded from OCL_ICD_FILENAMES."""
    machine, reach = on(*choice), program("reach")
    use_loader(machine, loader)
    library = machine.driver.library
    file = machine.write("its own.icd", library + "\n")
    machine.write("vendors/listed.icd", library)
    machine.write("listed.icd", drivers.present()["pocl"].library)
    machine.env["OPENCL_VENDOR_PATH"] = str(machine.work / "vendors")
    found = 0
    for named in (file, file.name, "listed.icd", library, "vendors/", "no/such.icd"):
        expected = plain(machine, reach, "every_platform", OCL_ICD_VENDORS=named)
        assert_same(run(machine, reach, "every_platform", OCL_ICD_VENDORS=named), expected)
        found += len(values(expected))
    assert sum(counts(machine)[:2]) == found > 0


def test_an_icd_files_path_serves_a_loader_that_comes_second(on, program):
    machine = on("intel", SECOND_LOADER=loader_path("ocl-icd 2.3.5"))
    machine.env["OCL_ICD_VENDORS"] = str(machine.write("a.icd", machine.driver.library))
    assert compare(machine, program("reach"), "every_platform", "listing_through_the_second") == [
        31
    ]


@pytest.mark.parametrize("listed_first", [False, True])
def test_a_loader_that_is_linked_in(machine, make, listed_first):
    """It also checks that dlsym(RTLD_NEXT) still answers for the program."""
    sources = (ROOT / "examples" / "primes.c", "bare_loader.c", "-Wl,--no-as-needed", "-lm")
    command = [make("linked-in", "-DREADS_FILENAMES", *sources)]
    if listed_first:  # as a script that sets up a driver may do
        script = f'OCL_ICD_FILENAMES="{machine.driver.library}:$OCL_ICD_FILENAMES" exec "$0"'
        command = ["sh", "-c", script, *command]
    assert machine.cli("run", "--wait", *command).stdout == PRIMES
    assert machine.cli("run", "--require-hits", *command).stdout == PRIMES
    assert counts(machine) == (4, 4, 0)


@pytest.mark.long
def test_lightgbm(on):
    machine = on("intel", "nvidia")
    pytest.importorskip("lightgbm")
    script = ROOT / "benchmarks" / "workloads" / "lightgbm_work.py"
    first, second = (
        machine.cli("run", flag, script, env={"HOME": machine.home / flag})
        for flag in ("--wait", "--require-hits")
    )
    hits, misses, bypasses = counts(machine)
    assert first.stdout == second.stdout and hits == misses > 10 and not bypasses


@pytest.mark.parametrize(
    ("driver", "first"),
    [
        *product(("intel", "pocl7"), [("listing_through_the_second",), ("starting_both_at_once",)]),
        ("intel", ()),  # on PoCL 7.1, a loader that has listed no platforms crashes without us too
    ],
)
def test_two_loaders(on, program, driver, first):
    machine = on(driver, "nvidia", SECOND_LOADER=loader_path("ocl-icd 2.3.5"))
    assert compare(machine, program("reach"), *first, "building_through_the_second") == [32]
    assert counts(machine) == (1, 1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
@pytest.mark.parametrize("loader", LOADERS[:3])
def test_loaders_and_drivers_under_a_sanitizer(on, program, variant, sanitizer, loader):
    machine, count = with_drivers(on, "pocl", "oclgrind")
    use_loader(machine, loader)
    library = variant(sanitizer, f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all")
    of_drivers = machine.write("suppressed", "interceptor_via_lib:liboclgrind-rt-icd.so\n")
    machine.env |= {
        "SECOND_LOADER": loader_path("conda's"),
        "ASAN_OPTIONS": f"suppressions={of_drivers}:detect_leaks=0",  # the loaders leak
        "TSAN_OPTIONS": "ignore_noninstrumented_modules=1",
    }
    ours = dict.fromkeys(("OPENCL_LAYERS", "OCL_ICD_FILENAMES"), str(library))
    situations = ("listing_through_the_second", "every_platform", "building_through_the_second")
    for _ in range(2):
        said = run(machine, program("reach", sanitizer), *situations, **ours)
        assert values(said) == [31] * count + [32]
        machine.finish_entries()
    assert counts(machine) == (count + 1, count + 1, 0)


@pytest.fixture
def systems_layer(make):
    """Gives a machine a layer that loads before ours, and replaces every build's options."""

    def install(machine):
        other = make("other.so", "-shared", "-fPIC", "other_layer.c")
        machine.env["OPENCL_LAYER_PATH"] = str(machine.write("layers/a.lay", f"{other}\n").parent)

    return install


@pytest.mark.parametrize("loader", LOADERS[1:3])
@pytest.mark.parametrize("driver", ["intel", "pocl7"])
def test_what_a_systems_layer_changes_reaches_the_key(on, program, systems_layer, loader, driver):
    machine = on(driver)
    use_loader(machine, loader)
    systems_layer(machine)
    for value in (1, 2, 1):
        option = {"OTHER_LAYER_OPTION": f"-DV={value}"}
        assert values(run(machine, program("reach"), "every_platform", **option)) == [value]
    assert counts(machine) == (1, 2, 0)


def test_a_systems_layer_does_not_change_what_the_worker_builds(on, program, systems_layer):
    """With two devices, the worker builds the entry."""
    machine, special = on("pocl", POCL_DEVICES="pthread pthread"), program("special")
    assert values(run(machine, special, "starting_a_child", PROGCACHE_BACKGROUND="no")) == [24]
    systems_layer(machine)
    assert machine.json("warm", env={"OTHER_LAYER_OPTION": "-DV=2"})["stored"] == 1
    del machine.env["OPENCL_LAYER_PATH"]
    assert values(run(machine, special, "starting_a_child")) == [24]
    assert counts(machine) == (1, 1, 0)


PYOPENCL = f"""
import numpy, pyopencl as cl
context = cl.create_some_context(interactive=False)
queue, out = cl.CommandQueue(context), numpy.zeros(1, "i4")
buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 4)
cl.Program(context, {KERNEL!r}).build("-DV=7").k(queue, (1,), None, buffer)
cl.enqueue_copy(queue, out, buffer)
print(out[0])
"""


def test_pyopencl_under_a_systems_layer(on, systems_layer):
    machine = on("intel")
    systems_layer(machine)
    script = machine.write("app.py", PYOPENCL)
    hooked = machine.write("hooked.py", "import progcache; progcache.install()\n" + PYOPENCL)
    for value in (1, 2, 1):
        option = {"OTHER_LAYER_OPTION": f"-DV={value}"}
        assert machine.cli("run", script, env=option).stdout == f"{value}\n"
        assert machine.python(hooked, env=option).stdout == f"{value}\n"
    assert counts(machine) == (1, 2, 3)
    assert machine.stats("reasons")[0]["opaque-setting"] == 3


def test_where_a_table_cannot_be_written_we_are_a_layer_or_say_so(on, program, systems_layer):
    machine, reach = on("rusticl", SEALED=1), program("reach")
    use_loader(machine, "ocl-icd 2.3.5")
    assert "page: r--p" in plain(machine, reach, "every_platform")
    assert compare(machine, reach, "every_platform") == [31]

    def assert_not_covered(*before, value):
        done = machine.cli("run", "--require-hits", *before, reach, "every_platform", status=3)
        assert values(done.stdout) == [value] and "cannot be written" in done.stderr

    assert_not_covered("env", "-u", "OPENCL_LAYERS", value=31)
    systems_layer(machine)
    assert_not_covered("env", "OTHER_LAYER_OPTION=-DV=2", value=2)


def test_a_program_with_binaries_of_its_own_passes_and_is_told_how_to_fill_the_store(
    machine, program
):
    special = program("special")
    plain(machine, special, "saving")
    done = machine.cli("run", "--require-hits", "--summary", special, "loading")
    assert values(done.stdout) == [8]
    advice, summary = done.stderr.splitlines()
    assert summary.endswith("0 compiles, 1 from the program's own binaries")
    assert machine.stats("bypasses", "reasons") == (1, {"own-binary": 1})
    for said in (advice, machine.cli("export", "a").stdout, machine.cli("stats").stdout):
        assert said.splitlines()[-1].endswith(
            "special loaded 1 program from binaries of its own; "
            "to store them, run it once with its own cache empty or off"
        )


@pytest.mark.parametrize("command", [("-m", "progcache", "run", "--require-hits"), ()])
def test_pyopencls_own_binaries_are_counted_once(machine, command):
    plain_program = f"""
import progcache, pyopencl as cl
context = cl.create_some_context(interactive=False)
program = cl._cl._Program(context, {KERNEL!r})
from progcache.opencl.capi import past_the_layer
with past_the_layer():
    program._build(b"-DV=1")
progcache.install()
cl.Program(context, context.devices, program.get_info(cl.program_info.BINARIES)).build()
"""
    machine.python(*command, machine.write("app.py", plain_program))
    assert machine.stats("hits", "misses", "reasons") == (0, 0, {"own-binary": 1})


def test_builds_that_fail_or_cannot_be_followed_are_counted(on, program):
    machine, special = on("pocl"), program("special")
    done = machine.cli("run", "--require-hits", "--summary", special, "failing")
    assert "0 compiles, 2 failed builds" in done.stderr
    done = machine.cli("run", "--require-hits", special, "listing_a_device_twice", status=3)
    assert values(done.stdout) == [28] and "lists a device twice" in done.stderr
    assert machine.stats("reasons") == ({"build-failed": 2, "unseen": 1},)
    explained = [event["reason"] for event in machine.json("explain")["events"]]
    assert explained == ["unseen", "build-failed", "build-failed"]


@pytest.mark.parametrize("wrapper", ['PYTHONPATH="$PWD/first:$PYTHONPATH"', "PYTHONPATH=first"])
def test_a_wrapper_that_hides_our_sitecustomize(on, wrapper):
    """If ours is gone from the path too, pyopencl's own cache stays on, so we empty that."""
    machine = on("intel")
    machine.write("first/sitecustomize.py", "")
    command = ("sh", "-c", f'{wrapper} exec "$0" "$1"', sys.executable)
    for flag in ("--wait", "--require-hits"):
        assert machine.cli("run", flag, *command, machine.write("app.py", PYOPENCL)).stdout == "7\n"
        if "$" not in wrapper:
            machine.empty_driver_caches()
    assert machine.cli("run", "--require-hits", "app.py").stdout == "7\n"
    assert counts(machine) == (2, 1, 0)


def test_a_users_module_hides_no_standard_one_from_the_helper(machine, program):
    folder = machine.write("modules/socket.py", "").parent
    variables = {"PYTHONPATH": f"{folder}:{machine.env['PYTHONPATH']}"}
    machine.cli("run", program("special"), "starting_a_child", env=variables)
    assert counts(machine) == (0, 1, 0)


@pytest.mark.parametrize("is_around_run", [False, True])
@pytest.mark.slow
def test_a_launchers_sqlite_reaches_neither_helper_nor_worker(on, make, program, is_around_run):
    """With two devices, the worker builds the entry."""
    machine = on("pocl", POCL_DEVICES="pthread pthread")
    flags = ("-shared", "-fPIC", "-Wl,-soname,libsqlite3.so.0", "-xc", "/dev/null")
    path = f"LD_LIBRARY_PATH={make('launcher/libsqlite3.so.0', *flags).parent}"
    assert machine.python("-c", "import sqlite3", prefix=("env", path), status=1)
    outside, inside = (("env", path), ()) if is_around_run else ((), ("env", path))
    command = (*inside, program("special"), "starting_a_child")
    assert values(machine.cli("run", *command, prefix=outside).stdout) == [24]
    machine.finish_entries()
    assert values(machine.cli("run", "--require-hits", *command, prefix=outside).stdout) == [24]
    assert counts(machine) == (1, 1, 0)
