"""Variables and settings files that steer a driver."""

import os

import pyopencl as cl
import pytest

import progcache
from progcache import drivers
from tests.inside import INCLUDING, SEES_NAN, WITH_DEFAULT, build, context, hooked, kernel_of, seen
from tools.alike.variables import VALUES

FAST_MATH = "CL_CONFIG_USE_FAST_RELAXED_MATH = True\n"


def test_a_settings_file_in_the_working_directory_reaches_no_other_folder_or_machine(on, tmp_path):
    machine, other = (on("intel", PROGCACHE_REMOTE=tmp_path) for _ in range(2))
    fast = machine.write("fast/cl.cfg", FAST_MATH).parent
    assert machine.build(SEES_NAN, cwd=fast) == (0, "miss first-seen")
    assert other.build(SEES_NAN) == (1, "miss first-seen")
    assert machine.build(SEES_NAN) == (1, "hit")
    assert machine.build(SEES_NAN, cwd=fast) == (0, "hit")
    machine.cli("purge", "--stale")
    machine.sql("DELETE FROM binaries")
    assert machine.json("warm", cwd=fast)["failed"] == []
    local = {"PROGCACHE_REMOTE": None}
    assert [machine.build(SEES_NAN, cwd=cwd, env=local) for cwd in (fast, None)] == [
        (0, "hit"),
        (1, "hit"),
    ]


@pytest.mark.parametrize("change", ["write", "enter", "leave"])
def test_a_settings_file_that_comes_or_goes_inside_the_process_is_a_bypass(on, change):
    def app():
        context()
        if change == "write":
            os.link("fast/cl.cfg", "cl.cfg")
        else:
            os.chdir("fast" if change == "enter" else "..")
        return seen(build(SEES_NAN))[1]

    machine = on("intel")
    fast = machine.write("fast/cl.cfg", FAST_MATH).parent
    assert machine.call(app, cwd=fast if change == "leave" else None) == "bypass variable-unsettled"


@pytest.mark.parametrize("call", ["get_platforms", "get_devices", "build", "compile"])
@pytest.mark.slow
def test_a_variable_that_is_set_only_around_a_call_past_the_cache_is_a_bypass(pocl, call):
    def app():
        calls = {
            "get_platforms": cl.get_platforms,
            "get_devices": context().devices[0].platform.get_devices,
            "build": cl.Program(context(), kernel_of(1)).build,
            "compile": cl.Program(context(), kernel_of(1)).compile,
        }
        os.environ["POCL_EXTRA_BUILD_FLAGS"] = "-DV=2"
        calls[call]()
        del os.environ["POCL_EXTRA_BUILD_FLAGS"]
        return seen(build(WITH_DEFAULT))

    pocl.build(WITH_DEFAULT)
    remembered = 2 if call in ("build", "compile") else 1
    assert pocl.call(app) == (remembered, "bypass variable-unsettled")


def test_a_settings_file_that_is_there_only_while_a_binary_is_built_is_a_bypass(on):
    def app():
        loaded = cl.Program(context(), context().devices, [binary])
        os.chdir("fast")
        loaded.build()
        os.chdir("..")
        return seen(hooked(SEES_NAN))

    machine = on("intel")
    machine.write("fast/cl.cfg", FAST_MATH)
    binary = machine.call(lambda: build(kernel_of(1)).binaries[0])
    assert machine.call(app) == (0, "bypass variable-unsettled")
    assert machine.build(SEES_NAN)[0] == 1


def test_options_in_intels_variable(on):
    machine = on("intel", PROGCACHE_BACKGROUND=0)
    two = {"OPENCL_PROGRAM_COMPILE_OPTIONS": "-DV=2"}
    runs = [machine.build(WITH_DEFAULT, env=each) for each in (two, {}, two)]
    assert runs == [(2, "miss first-seen"), (1, "miss variable-changed"), (2, "hit")]
    for number in (3, 4):
        machine.write("inc/v.h", f"#define V {number}\n")
        assert (
            machine.build(INCLUDING, env={"OPENCL_PROGRAM_COMPILE_OPTIONS": "-I inc"})[0] == number
        )


@pytest.mark.parametrize("variable", ["OCLGRIND_PCH_DIR", "OCLGRIND_INVENTED_NEXT_YEAR"])
def test_a_variable_that_names_a_file_is_a_bypass(on, variable):
    machine = on("oclgrind")
    assert machine.build(kernel_of(1), env={variable: "/a/secret"}) == (1, "bypass opaque-setting")
    detail = machine.json("explain")["events"][0]["detail"]
    assert variable in detail and "secret" not in detail


BEFORE_PROGCACHE = f"""
import os, sys, pyopencl as cl
if sys.argv[1] == "loaded":
    cl.Program(cl.create_some_context(False), {WITH_DEFAULT!r}).build()
del os.environ["POCL_EXTRA_BUILD_FLAGS"]
from tests.inside import build, seen
print(*seen(build({WITH_DEFAULT!r})))
"""


def test_a_variable_that_the_driver_read_before_progcache_came(pocl):
    pocl.build(WITH_DEFAULT)
    two = {"POCL_EXTRA_BUILD_FLAGS": "-DV=2"}
    said = [
        pocl.python("-c", BEFORE_PROGCACHE, how, env=two).stdout for how in ("loaded", "not yet")
    ]
    assert said == ["2 bypass variable-unsettled\n", "1 hit\n"]


def test_a_variable_that_is_set_only_while_a_context_is_made(on):
    def app():
        devices = cl.get_platforms()[0].get_devices()
        os.environ["CL_CONFIG_USE_FAST_RELAXED_MATH"] = "True"
        made = cl.Context(devices)
        del os.environ["CL_CONFIG_USE_FAST_RELAXED_MATH"]
        return seen(progcache.build(made, progcache.ProgramSource("test", "k", SEES_NAN)))

    machine = on("intel")
    first = machine.call(app)
    assert machine.build(SEES_NAN) == (1, "miss first-seen")
    assert first[1] == "bypass variable-unsettled"


def test_a_variable_that_only_c_knows_of(on):
    def app():
        os.putenv("OCLGRIND_BUILD_OPTIONS", "-DV=2")
        return seen(build(WITH_DEFAULT))

    machine = on("oclgrind")
    machine.build(WITH_DEFAULT)
    assert machine.call(app) == (2, "bypass variable-unsettled")


def test_a_platform_under_another_drivers_name_keeps_its_own_variables(on):
    machine = on("pocl7", POCL_PLATFORM_NAME_OVERRIDE="Intel(R) OpenCL Graphics")
    flags = [{"POCL_EXTRA_BUILD_FLAGS": f"-DV={number}"} for number in (1, 2, 1, 2)]
    runs = [machine.build(WITH_DEFAULT, env=each) for each in flags]
    assert runs == [(1, "miss first-seen"), (2, "miss variable-changed"), (1, "hit"), (2, "hit")]


def test_strangers_are_no_part_of_any_key():
    strangers = (
        "NEO4J_PASSWORD NEO_API_KEY GPU_COUNT HSA_TOKEN CUDA_PKG_VERSION CUDA_HOME CUDA_NVCC_FLAGS "
        "MESA_DIR LP_COLOR NIR_BAND ACO_ANTS UseSharedCompilation PATH"
    )
    for row in drivers.ROWS:
        assert row.code_variables(dict.fromkeys(strangers.split(), "1")) == {}
    assert drivers.NVIDIA.code_variables({"CUDA_e0c6d9c5": "1"})


@pytest.mark.slow
def test_a_platform_with_a_new_name_keeps_its_row(on, program):
    machine = on("pocl7", POCL_PLATFORM_NAME_OVERRIDE="Acme (integrated)")
    assert [machine.build(kernel_of(1))[1] for _ in range(2)] == ["miss first-seen", "hit"]
    for flag in ("--wait", "--require-hits"):
        machine.cli("run", flag, program("special"), "starting_a_child")
    for name in ("Intel(R) OpenCL Graphics (integrated)", "Intel(R) OpenCL Graphics (discrete)"):
        assert drivers.driver_in("/usr/lib/libigdrcl.so", name) is drivers.INTEL_GPU
    assert drivers.driver_in("/opt/libacme.so", "Intel(R) OpenCL") is drivers.UNKNOWN


def test_the_address_of_a_server_is_no_file_but_a_device_on_it_is_not_cached(pocl):
    address = {"POCL_REMOTE0_PARAMETERS": "localhost:1/0"}
    assert [pocl.build(kernel_of(1), env=address)[1] for _ in range(2)] == [
        "miss first-seen",
        "hit",
    ]
    # These builds of PoCL have no remote devices, and so pass over the word.
    in_use = address | {"POCL_DEVICES": "pthread cpu remote"}
    assert pocl.build(kernel_of(1), env=in_use)[1] == "bypass opaque-setting"


def test_every_harmless_variable_of_a_driver_that_computes_is_tried():
    rows = (drivers.POCL, drivers.INTEL_CPU, drivers.NVIDIA, drivers.MESA, drivers.OCLGRIND)
    assert [set(row.harmless.split()) for row in rows] == list(map(set, VALUES.values()))
    assert all(row.tried == ("il",) for row in drivers.ROWS if row not in rows)


@pytest.mark.slow
def test_a_mistake_of_pocls_own_cache_is_not_spread(on):
    machine, clean = on("pocl7"), on("pocl7")
    codes = ["\n" * lines + kernel_of("__builtin_LINE()") for lines in (20, 40)]
    assert [machine.build(code)[0] for code in codes] == [21, 41]
    machine.cli("export", "app.bundle")
    clean.env["PROGCACHE_BUNDLES"] = machine.work / "app.bundle"
    assert [clean.build(code) for code in codes] == [(21, "hit"), (41, "hit")]
