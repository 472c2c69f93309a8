"""One handle that is built again and again, as a tuner does."""

import pytest

from tests.layer.native import assert_same, compare, counts, plain, run, values


@pytest.mark.core
def test_each_build_of_a_handle_is_cached(each, program):
    """But not on Mesa, where a later build has the kernels of the earlier ones too."""
    bypasses = 6 * (each.driver.name == "rusticl")
    assert compare(each, program("same"), "tuning", bypasses=bypasses) == [1, 2, 3, 4, 5, 1, 2]
    assert counts(each) == ((1, 1, 12) if bypasses else (9, 5, 0))


def in_steps(machine, same, steps):
    """Checks that the layer changes nothing that the program sees. Returns the kernel's values."""
    expected = plain(machine, same, "building_in_steps", STEPS=steps, CUDA_CACHE_DISABLE=1)
    assert_same(run(machine, same, "building_in_steps", STEPS=steps), expected)
    machine.finish_entries()
    return values(expected)


def test_hits_misses_and_errors_in_any_order_are_the_drivers_own(each, program):
    for steps in (
        "-DV=1,-DV=2",
        "-DV=1,-DV=3,-DV=2,-DV=2,-DV=3",
        "-DV=2,-DV=nonsense,-DV=1",
        "-DV=1,-no-such-option,-DV=2",
    ):
        in_steps(each, program("same"), steps)
    assert each.stats("reasons")[0]["build-failed"] >= 2
    assert counts(each)[1] == (2 if each.driver.name == "rusticl" else 3)


def test_a_driver_that_keeps_an_error_is_not_hidden_by_a_hit(on, program):
    machine = on("intel")
    assert in_steps(machine, program("same"), "-DV=1") == [1]
    assert in_steps(machine, program("same"), "-DV=nonsense,-DV=1") == [-45, -45]


def test_a_log_that_a_driver_keeps_for_the_next_build_gets_into_no_entry(on, program):
    machine = on("intel-gpu")
    for steps in ("-DV=1,-DV=9,-DV=2", "-DV=1,-DV=9,-DV=2", "-DV=2"):
        in_steps(machine, program("same"), steps)
    assert counts(machine) == (2, 3, 2)


@pytest.mark.parametrize("options", ["-I . ", " -I .", "-I  .", "-I."])
def test_options_that_differ_only_in_blanks_store_no_old_code(on, program, options):
    """Intel's driver does nothing if the options are the same, though a header has changed."""
    machine, same = on("intel", OPTIONS=options), program("same")
    expected = plain(machine, same, "building_after_an_edit")
    for _ in range(2):
        assert_same(run(machine, same, "building_after_an_edit"), expected)
    assert values(expected)[0] == 19
