"""The situations of c/special.c: a miss and a hit answer as the driver does without the layer."""

import os

import pytest

from progcache import layer
from progcache.layer import loaders
from progcache.opencl import capi
from progcache.values.answers import BUILD_INFO, BUILD_OPTIONS, Question
from tests.harness import need
from tests.inside import KERNEL, SEES_NAN, build, context, kernel_of
from tests.layer.native import assert_same, compare, counts, plain, run, values


def test_the_binary_of_a_hit_loads_without_the_layer(each, program):
    compare(each, program("special"), "saving")
    each.empty_driver_caches()
    assert values(plain(each, program("special"), "loading")) == [8]


@pytest.mark.parametrize(("driver", "devices"), [("pocl", "pthread pthread"), ("pocl7", "cpu cpu")])
@pytest.mark.slow
def test_two_devices(on, program, driver, devices):
    machine = on(driver, POCL_DEVICES=devices)
    situations = ("subsets", "one_device_after_another")
    assert compare(machine, program("special"), *situations, bypasses=2) == [11, 12, 12, 13]


@pytest.mark.slow
def test_a_nul_at_the_end_is_cached_and_one_inside_is_not(pocl, program):
    assert compare(pocl, program("special"), "counted_nuls", bypasses=1) == [16, 16]


@pytest.mark.parametrize("driver", ["intel", "pocl", "pocl7"])
@pytest.mark.slow
def test_sub_devices(on, program, driver):
    need(os.cpu_count() > 1, "two cores")
    assert compare(on(driver), program("special"), "sub_devices") == [14, 15]


@pytest.mark.parametrize("driver", ["intel", "pocl", "pocl7"])
@pytest.mark.slow
def test_a_build_for_a_sub_device_that_the_context_does_not_list(on, program, driver):
    need(os.cpu_count() > 1, "two cores")
    machine = on(driver)
    found = compare(machine, program("special"), "building_for_a_sub_device")
    assert found == ([26, -33, -33] if driver == "intel" else [26, 26, 27])
    assert sum(counts(machine)) == (2 if driver == "intel" else 6)


@pytest.mark.core
def test_a_header_that_the_drivers_own_cache_overlooks(each, program):
    """rusticl's does so if the options have no -I."""
    for number in (1, 2):
        each.write("v.h", f"#define V {number}\n")
        assert values(run(each, program("special"), "header_on_the_path", OPTIONS="")) == [number]


@pytest.mark.core
def test_a_miss_gets_our_option_unless_the_driver_keeps_no_cache(each, program):
    def options_in_the_driver():
        made = build(kernel_of(1))
        question = Question(BUILD_INFO, BUILD_OPTIONS)
        return capi.ask(context().devices, made.int_ptr, [question])[0]

    each.empty_driver_caches()
    assert values(plain(each, program("special"), "saving", "loading")) == [8]
    has_cache = any(path.is_file() for path in each.home.glob("caches/**/*"))
    assert (b"-DPROGCACHE_HEADERS=" in each.call(options_in_the_driver)) == has_cache


def test_extension_functions_reach_the_code_of_a_hit(on, program):
    assert compare(on("intel"), program("special"), "global_variables") == [42]


@pytest.mark.parametrize("driver", ["intel", "pocl"])
def test_building_again_after_the_header_was_edited_or_removed(on, program, driver):
    machine, special = on(driver), program("special")
    expected = plain(machine, special, "building_after_an_edit")
    for _ in range(2):
        assert_same(run(machine, special, "building_after_an_edit"), expected)
        machine.write("again.h", "#define V 18\n")
        machine.cli("warm")
    assert counts(machine)[0] >= 2
    assert values(expected) == {"intel": [18, 18], "pocl": [19, -45]}[driver]


@pytest.mark.parametrize("options", ["-I . ", " -I .", "-I  .", "-I."])
def test_options_that_differ_only_in_blanks_store_no_old_code(on, program, options):
    """Intel's driver does nothing if the options are the same, though a header has changed."""
    machine, special = on("intel", OPTIONS=options), program("special")
    expected = plain(machine, special, "building_after_an_edit")
    for _ in range(2):
        assert_same(run(machine, special, "building_after_an_edit"), expected)
    assert values(expected)[0] == 19


def test_a_header_that_has_gone_since_a_hit_does_not_fail_the_handles_next_build(on, program):
    machine, special = on("intel"), program("special")
    for number in (1, 2):
        said = run(machine, special, "building_with_other_headers", OPTIONS=f"-DV={number}")
        assert values(said) == [number]
    assert counts(machine) == (1, 3, 0)


def test_a_link_whose_object_cannot_be_compiled_again_has_its_code_and_is_not_stored(on, program):
    machine, special = on("intel"), program("special")
    run(machine, special, "linking_after_an_edit")
    assert values(
        run(machine, special, "linking_after_an_edit", LINK_OPTION="-cl-denorms-are-zero")
    ) == [20]
    assert machine.stats("entries", "hits", "reasons") == (
        2,
        1,
        {"first-seen": 2, "input-changed": 1},
    )


def test_a_driver_that_cannot_list_kernels(on, program, make):
    """No driver of OpenCL 1.1 is here, so another layer makes the driver hide the list."""
    machine, special = on("intel", OTHER_LAYER_HIDES_KERNELS=1), program("special")
    other = make("other.so", "-shared", "-fPIC", "other_layer.c")
    both = {"OPENCL_LAYERS": f"{other}:{layer.library()}"}
    assert [values(run(machine, special, "all_kernels", **both)) for _ in range(2)] == [[2], [2]]
    assert machine.stats("hits", "reasons") == (0, {"unrestorable": 2})


def test_a_second_loader_may_come_and_go(machine, program):
    second = need(loaders.of_pyopencl(), "the loader in pyopencl's wheel")[0]
    assert compare(machine, program("special"), "second_loader", SECOND_LOADER=second) == [23]


def test_a_child_has_the_users_layer(machine, program, make):
    other = make("other.so", "-shared", "-fPIC", "other_layer.c")
    machine.env |= {"OPENCL_LAYERS": str(other), "OTHER_LAYER_OPTION": "-DV=25"}
    said = run(machine, program("special"), "starting_a_child")
    assert values(said) == [25] and f"child: {layer.library()}:{other}\n" in said
    del machine.env["OPENCL_LAYERS"]
    assert f"child: {layer.library()}\n" in run(machine, program("special"), "starting_a_child")


def test_a_path_of_the_programs_own_process_is_a_bypass(on, program):
    machine, special = on("intel"), program("special")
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
        command = ("-c", f'exec "$0" change_directory header_on_the_path 50<"{header}"', special)
        for case in cases:
            assert values(run(machine, "bash", *command, **case)) == [number]
    assert machine.stats("reasons") == ({"unreadable-header": 8},)


def test_a_settings_file_where_the_program_started_counts(on, program):
    machine, special = on("intel", OPTIONS="", SOURCE=SEES_NAN), program("special")
    settings = machine.write("cl.cfg", "CL_CONFIG_USE_FAST_RELAXED_MATH = True\n")
    (machine.work / "moved").mkdir()
    situations = ("change_directory", "header_on_the_path")
    assert run(machine, special, *situations) == plain(machine, special, *situations)
    assert values(run(machine, special, "header_on_the_path")) == [0]
    settings.unlink()
    assert values(run(machine, special, "header_on_the_path")) == [1]
    assert counts(machine) == (0, 2, 1)
