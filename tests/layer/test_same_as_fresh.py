"""Whatever a C program asks, a miss and a hit answer as the driver does without the layer."""

import os
import shutil
import subprocess

import pytest

from progcache import layer
from progcache.layer import loaders
from tests.harness import need
from tests.inside import KERNEL, SEES_NAN
from tests.layer.native import assert_same, compare, counts, plain, run, values

IL_SOURCE = """
int __attribute__((overloadable)) __spirv_SpecConstant(int, int);
__kernel void k(__global int *out) { *out = 40 + __spirv_SpecConstant(1, 0); }
"""


@pytest.mark.core
def test_queries_and_references(each, program):
    assert compare(each, program("same"), "queries", "references")[:5] == [1, 2, 9, 9, 4]


def test_errors_callbacks_and_building_again(each, program):
    situations = ("errors", "callbacks", "building_again", "building_with_a_kernel")
    # Mesa remembers earlier builds, and Oclgrind builds a program that has kernels.
    bypasses = {"rusticl": 2, "oclgrind": 1}.get(each.driver.name, 0)
    found = compare(each, program("same"), *situations, bypasses=bypasses)
    assert found[1] == 7 and found[-2] == 9


def test_compile_and_link(each, program):
    situations = [
        "linking",
        "building_a_link",
        "compiling_without_options",
        "building_a_link_badly",
        "kernels_of_objects",
    ]
    situations += ["libraries"] * (each.driver.name != "rusticl")  # which cannot link two
    found = compare(each, program("same"), *situations, bypasses=1)
    assert found[:2] + found[3:5] == [11, 21, 11, 11]


@pytest.mark.parametrize("driver", ["intel", "pocl7"])
def test_il_and_its_constants(on, program, driver):
    need(shutil.which("clang-15") and shutil.which("llvm-spirv-15"), "clang-15 and llvm-spirv-15")
    machine = on(driver)
    machine.write("k.cl", IL_SOURCE)
    clang = ["clang-15", "-c", "-O1", "-target", "spir64", "-emit-llvm", "-Xclang"]
    subprocess.run([*clang, "-no-opaque-pointers", "k.cl"], check=True, cwd=machine.work)
    subprocess.run(["llvm-spirv-15", "k.bc"], check=True, cwd=machine.work)
    assert compare(machine, program("same"), "il") == [40, 41, 42]
    assert counts(machine) == (3, 3, 0)
    expected = plain(machine, program("same"), "il_again")
    for _ in range(2):
        assert_same(run(machine, program("same"), "il_again"), expected)
        machine.finish_entries()


def test_the_binary_of_a_hit_loads_without_the_layer(each, program):
    compare(each, program("same"), "saving")
    each.empty_driver_caches()
    assert values(plain(each, program("same"), "loading")) == [8]


@pytest.mark.parametrize(("driver", "devices"), [("pocl", "pthread pthread"), ("pocl7", "cpu cpu")])
@pytest.mark.slow
def test_two_devices(on, program, driver, devices):
    machine = on(driver, POCL_DEVICES=devices)
    situations = ("subsets", "one_device_after_another")
    assert compare(machine, program("same"), *situations, bypasses=2) == [11, 12, 12, 13]


@pytest.mark.slow
def test_a_nul_at_the_end_is_cached_and_one_inside_is_not(pocl, program):
    assert compare(pocl, program("same"), "counted_nuls", bypasses=1) == [16, 16]


@pytest.mark.parametrize("driver", ["intel", "pocl", "pocl7"])
@pytest.mark.slow
def test_sub_devices(on, program, driver):
    need(os.cpu_count() > 1, "two cores")
    assert compare(on(driver), program("same"), "sub_devices") == [14, 15]


@pytest.mark.parametrize("driver", ["intel", "pocl", "pocl7"])
@pytest.mark.slow
def test_a_build_for_a_sub_device_that_the_context_does_not_list(on, program, driver):
    need(os.cpu_count() > 1, "two cores")
    machine = on(driver)
    found = compare(machine, program("same"), "building_for_a_sub_device")
    assert found == ([26, -33, -33] if driver == "intel" else [26, 26, 27])
    assert sum(counts(machine)) == (2 if driver == "intel" else 6)


@pytest.mark.core
def test_an_edited_header_is_noticed_and_the_options_read_back(each, program):
    """rusticl's own cache overlooks the edit, so the core adds an option there."""
    outputs = []
    for value in (1, 2):
        each.write("v.h", f"#define V {value}\n")
        outputs.append(run(each, program("same"), "header"))
    assert values("".join(outputs)) == [1, 2]
    assert plain(each, program("same"), "header").split("value")[0] == outputs[1].split("value")[0]


def test_extension_functions_reach_the_code_of_a_hit(on, program):
    assert compare(on("intel"), program("same"), "global_variables") == [42]


@pytest.mark.parametrize("driver", ["intel", "pocl"])
def test_building_again_after_the_header_was_edited_or_removed(on, program, driver):
    machine, same = on(driver), program("same")
    expected = plain(machine, same, "building_after_an_edit")
    for _ in range(2):
        assert_same(run(machine, same, "building_after_an_edit"), expected)
        machine.write("again.h", "#define V 18\n")
        machine.cli("warm")
    assert counts(machine)[0] >= 2
    assert values(expected) == {"intel": [18, 18], "pocl": [19, -45]}[driver]


def test_a_link_that_misses_compiles_the_objects_and_libraries_that_hit(on, program):
    machine, same, other = on("intel"), program("same"), {"LINK_OPTION": "-cl-denorms-are-zero"}
    run(machine, same, "libraries")
    expected = plain(machine, same, "libraries", **other)
    for counted in ((3, 5, 0), (7, 5, 0)):
        assert_same(run(machine, same, "libraries", **other), expected)
        assert counts(machine) == counted


def test_a_link_whose_object_cannot_be_compiled_again_has_its_code_and_is_not_stored(on, program):
    machine, same = on("intel"), program("same")
    run(machine, same, "linking_after_an_edit")
    assert values(
        run(machine, same, "linking_after_an_edit", LINK_OPTION="-cl-denorms-are-zero")
    ) == [20]
    assert machine.stats("entries", "hits", "reasons") == (
        2,
        1,
        {"first-seen": 2, "input-changed": 1},
    )


def test_a_driver_that_cannot_list_kernels(on, program, make):
    """No driver of OpenCL 1.1 is here, so another layer makes the driver hide the list."""
    machine, same = on("intel", OTHER_LAYER_HIDES_KERNELS=1), program("same")
    other = make("other.so", "-shared", "-fPIC", "other_layer.c")
    both = {"OPENCL_LAYERS": f"{other}:{layer.library()}"}
    assert [values(run(machine, same, "all_kernels", **both)) for _ in range(2)] == [[2], [2]]
    assert machine.stats("hits", "reasons") == (0, {"unrestorable": 2})


def test_a_second_loader_may_come_and_go(machine, program):
    second = need(loaders.of_pyopencl(), "the loader in pyopencl's wheel")[0]
    assert compare(machine, program("same"), "second_loader", SECOND_LOADER=second) == [23]


def test_a_child_has_the_users_layer(machine, program, make):
    other = make("other.so", "-shared", "-fPIC", "other_layer.c")
    machine.env |= {"OPENCL_LAYERS": str(other), "OTHER_LAYER_OPTION": "-DV=25"}
    said = run(machine, program("same"), "starting_a_child")
    assert values(said) == [25] and f"child: {layer.library()}:{other}\n" in said
    del machine.env["OPENCL_LAYERS"]
    assert f"child: {layer.library()}\n" in run(machine, program("same"), "starting_a_child")


def test_a_path_of_the_programs_own_process_is_a_bypass(on, program):
    machine, same = on("intel"), program("same")
    machine.write("inc/v.h", "#define V 9\n")
    (machine.work / "link").symlink_to("/proc/self/cwd/inc")
    cases = (
        {"OPTIONS": "-I /proc/self/cwd/inc"},
        {"OPTIONS": f"-I {machine.work}/link"},
        {"SOURCE": '#include "/proc/self/fd/50"\n' + KERNEL},
        {"SOURCE": '#include "/dev/fd/50"\n' + KERNEL},
    )
    for number in (1, 2):
        header = machine.write("moved/inc/v.h", f"#define V {number}\n")
        command = ("-c", f'exec "$0" change_directory header_on_the_path 50<"{header}"', same)
        for case in cases:
            assert values(run(machine, "bash", *command, **case)) == [number]
    assert machine.stats("reasons") == ({"unreadable-header": 8},)


def test_a_settings_file_where_the_program_started_counts(on, program):
    machine, same = on("intel", OPTIONS="", SOURCE=SEES_NAN), program("same")
    settings = machine.write("cl.cfg", "CL_CONFIG_USE_FAST_RELAXED_MATH = True\n")
    (machine.work / "moved").mkdir()
    situations = ("change_directory", "header_on_the_path")
    assert run(machine, same, *situations) == plain(machine, same, *situations)
    assert values(run(machine, same, "header_on_the_path")) == [0]
    settings.unlink()
    assert values(run(machine, same, "header_on_the_path")) == [1]
    assert counts(machine) == (0, 2, 1)
