"""Another device, driver or driver variable is another key."""

import os

import pytest

from progcache.key.identity import instruction_sets
from progcache.values.recipe import Recipe
from tests.inside import KERNEL, build, flush, kernel_of, seen

OPTION_VARIABLES = {
    "pocl": "POCL_EXTRA_BUILD_FLAGS",
    "pocl7": "POCL_EXTRA_BUILD_FLAGS",
    "oclgrind": "OCLGRIND_BUILD_OPTIONS",
}


@pytest.mark.parametrize("driver", OPTION_VARIABLES)
def test_options_in_a_driver_variable_are_in_the_key(on, driver):
    machine = on(driver)
    runs = [machine.build(KERNEL, env={OPTION_VARIABLES[driver]: f"-DV={n}"}) for n in (1, 2, 1, 2)]
    assert runs == [(1, "miss first-seen"), (2, "miss variable-changed"), (1, "hit"), (2, "hit")]


def test_another_target_architecture_is_a_miss_and_both_stay(on):
    machine = on("intel")
    targets = [{}, {"CL_CONFIG_CPU_TARGET_ARCH": "corei7"}] * 2
    runs = [machine.build(kernel_of(1), env=target) for target in targets]
    assert runs == [(1, "miss first-seen"), (1, "miss variable-changed"), (1, "hit"), (1, "hit")]


def test_other_cpu_flags_are_a_miss_and_both_stay(on):
    def app(flags):
        from progcache.key import device

        if flags:  # there is only one CPU here
            device.host_cpu = lambda: flags
        return seen(build(kernel_of(1)))

    machine = on("intel")
    runs = [machine.call(app, flags) for flags in ("", "older", "", "older")]
    assert runs == [(1, "miss first-seen"), (1, "miss driver-changed"), (1, "hit"), (1, "hit")]


def test_instruction_sets_count_and_the_hypervisors_flags_do_not():
    assert instruction_sets(b"sse2 avx2") != instruction_sets(b"sse2 avx2 avx512f")
    assert instruction_sets(b"sse2 avx2") == instruction_sets(b"avx2 hypervisor sse2 md_clear")


def test_a_harmless_variable_is_not_in_the_key(pocl):
    pocl.build(kernel_of(1))
    harmless = {"POCL_MAX_PTHREAD_COUNT": 1, "POCL_CACHE_DIR": pocl.home / "elsewhere"}
    assert pocl.build(kernel_of(1), env=harmless) == (1, "hit")


@pytest.mark.parametrize("driver", OPTION_VARIABLES)
def test_a_variable_changed_inside_the_process_stores_nothing(on, driver):
    machine, variable = on(driver), OPTION_VARIABLES[driver]

    def app():
        first = seen(build(KERNEL))
        os.environ[variable] = "-DV=2"
        second = seen(build(KERNEL))
        flush()
        return first, second[1]

    first_run = machine.call(app, env={variable: "-DV=1"})
    assert first_run == ((1, "miss first-seen"), "bypass variable-unsettled")
    assert machine.build(KERNEL, env={variable: "-DV=2"}) == (2, "miss variable-changed")
    assert machine.build(KERNEL, env={variable: "-DV=1"}) == (1, "hit")


def test_a_recipe_holds_only_the_drivers_own_variables(pocl):
    pocl.build(kernel_of(1), env={"API_TOKEN": "hunter2", "POCL_WORK_GROUP_METHOD": "loops"})
    ((stored,),) = pocl.sql("SELECT recipe FROM recipes")
    recipe = Recipe.decode(stored)
    assert recipe.code_variables == {"POCL_WORK_GROUP_METHOD": "loops"}
    assert "POCL_CACHE_DIR" in recipe.loader_variables
    assert all(
        name.startswith(("POCL_", "OCL_ICD_", "LD_LIBRARY", "_PROGCACHE_DRIVER"))
        for name in recipe.loader_variables
    )
    assert "hunter2" not in repr(recipe)
