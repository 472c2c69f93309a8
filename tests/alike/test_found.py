"""Short sequences that once differed. Each is played plain, cold, warm and on a new machine."""

import json

import pytest

from tools.alike.sequences import COLD_RUN_ENDS, DOORS, Sequence
from tools.alike.trial import Trial

through_both_doors = pytest.mark.parametrize("door", DOORS)


def built(name, options="-DV=1", text="plain"):
    return [["source", name, text], ["build", name, options, False]]


def compiled(name, text="plain", options="-DV=1"):
    return [["source", name, text], ["compile", name, options, False, None]]


def used(program, kernel="k1", goes_on=False):
    return [["kernel", kernel, program, "k"], ["launch", kernel, 4, 4, goes_on]]


def played(machine, door, steps, ending="return"):
    """Returns the trial, whose `expected` is what every run saw."""
    trial = Trial(machine.driver)
    sequence, found = trial.differences(Sequence(door, steps, ending))
    assert not found, "\n".join(map(str, [*found, trial.last_words]))
    assert sequence.steps == steps and trial.counts["hits"]
    return trial


def first_values(trial):
    return [value[0] for where, value in trial.expected.items() if where.endswith("/values")]


def seen_at(trial, place):
    return str([value for where, value in trial.expected.items() if where.startswith(f"{place}/")])


@pytest.mark.core
@through_both_doors
@pytest.mark.one_case
def test_a_build_and_a_compile_while_a_kernel_lives(each, door):
    again = [["build", "p0", "-DV=3", True], *used("p0", "k2"), ["compile", "p0", "", True, None]]
    trial = played(each, door, [*built("p0"), *used("p0"), *again, ["query", "p0"]])
    assert first_values(trial) == ([1, 3] if each.driver.name == "oclgrind" else [1, 1])


@through_both_doors
@pytest.mark.slow
def test_rusticl_builds_again_while_only_a_clone_lives(on, door):
    clone = [["kernel", "k0", "p0", "k"], ["clone", "k2", "k0"], ["release", "k0"]]
    steps = [*built("p0"), *clone, ["build", "p0", "-DV=3", False], *used("p0")]
    assert first_values(played(on("rusticl"), door, steps)) == [3]


@through_both_doors
def test_each_build_of_a_handle_is_cached_where_the_driver_keeps_nothing(on, door):
    steps = [["source", "p0", "plain"]]
    for number in (1, 3, 1):
        steps += [["build", "p0", f"-DV={number}", False], *used("p0"), ["release", "k1"]]
    trial = played(on("oclgrind"), door, [*steps, ["query", "p0"]])
    assert first_values(trial) == [1, 3, 1]
    assert [trial.counts[name] for name in ("hits", "misses", "bypasses")] == [7, 2, 0]


@through_both_doors
def test_an_error_that_intel_keeps_is_not_hidden_by_a_hit(on, door):
    steps = [*built("p0"), *built("p1", "-no-such-option"), ["build", "p1", "-DV=nonsense", True]]
    steps += [["query", "p1"], ["build", "p1", "-DV=1", False], *used("p1")]
    assert first_values(played(on("intel"), door, steps)) == []


@through_both_doors
def test_a_second_name_for_a_program_sees_its_next_build(machine, door):
    steps = [*built("p0"), ["retain", "p1", "p0"], ["build", "p0", "-DV=3", False], *used("p1")]
    assert first_values(played(machine, door, steps)) == [3]


@through_both_doors
def test_a_refused_build_leaves_the_programs_variables(on, door):
    steps = [*built("p0", "-cl-std=CL2.0", "counting"), *used("p0")]
    steps += [["build", "p0", "-DV=1 -cl-std=CL2.0", False], *used("p0", "k2")]
    assert first_values(played(on("intel"), door, steps)) == [10, 11]


BUILD, COMPILE = ["build", "p0", "", False], ["compile", "p0", "", False, None]
LINKED_AND_USED = [["link", "p2", ["p0"], "", False], *used("p2")]


@pytest.mark.parametrize("driver", ["intel", "intel2024"])
@pytest.mark.parametrize(
    ("first", "then"),
    [
        pytest.param([BUILD], [BUILD, *used("p0")], id="build"),
        pytest.param([COMPILE, ["query", "p0"]], [COMPILE, *LINKED_AND_USED], id="compile"),
    ],
)
@through_both_doors
@pytest.mark.one_case
def test_a_new_constant_between_two_equal_builds(on, driver, first, then, door):
    """Intel's runtime 2026.3 takes the new value, and 2024 keeps the old one."""
    steps = [["il", "p0", False], ["constant", "p0", 43], *first, ["constant", "p0", 42], *then]
    assert first_values(played(on(driver), door, steps)) in ([42], [43])


@pytest.mark.parametrize("first", [[], [["build", "p0", "-DV=1", False]]], ids=["new", "built"])
def test_a_constant_that_is_set_through_a_second_name(on, first):
    setting = [["retain", "p1", "p0"], ["constant", "p1", 42], ["release", "p1"]]
    steps = [["il", "p0", False], *first, *setting, BUILD, *used("p0")]
    assert first_values(played(on("intel"), "pyopencl", steps)) == [42]


@pytest.mark.parametrize("driver", ["intel", "intel2024"])
@through_both_doors
def test_an_object_is_built_after_it_was_linked(on, driver, door):
    steps = [*compiled("p0"), ["link", "p1", ["p0"], "", False], ["build", "p0", "", False]]
    assert ("-59" in seen_at(played(on(driver), door, steps), 3)) == (driver == "intel2024")


@pytest.mark.parametrize("driver", ["intel2024"])
@through_both_doors
def test_an_object_that_hit_is_built_after_a_link_that_missed(on, driver, door):
    steps = [*compiled("p0"), COLD_RUN_ENDS, ["link", "p1", ["p0"], "", False]]
    assert "-59" in seen_at(played(on(driver), door, [*steps, ["build", "p0", "", False]]), 4)


def test_a_link_that_misses_compiles_the_objects_and_libraries_that_hit(on):
    steps = [*compiled("p0", "calling"), *compiled("p1", "function")]
    steps += [["link", "p2", ["p1"], "-create-library", False], COLD_RUN_ENDS]
    steps += [["link", "p3", ["p0", "p2"], "", False], *used("p3"), ["about", "k1"]]
    trial = played(on("intel"), "layer", steps)
    assert first_values(trial) == [1] and "out" in seen_at(trial, 9)


@pytest.mark.slow
@through_both_doors
def test_pocl_gives_an_objects_binary_and_builds_a_library(on, door):
    steps = [
        *compiled("p0"),
        ["binary", "p2", "p0"],
        ["link", "p1", ["p0"], "-create-library", False],
    ]
    trial = played(on("pocl"), door, [*steps, ["build", "p1", "", False]])
    assert trial.expected["2/result"] == 0


def test_the_options_of_a_released_program_that_its_kernel_gives_back(pocl):
    steps = [
        *built("p0"),
        ["kernel", "k0", "p0", "k"],
        ["release", "p0"],
        ["program_of", "p1", "k0"],
    ]
    assert "'-DV=1\\x00'" in seen_at(played(pocl, "layer", [*steps, ["query", "p1"]]), 5)


@pytest.mark.slow
def test_a_context_goes_although_it_was_released_before_its_last_launch_ended(pocl):
    trial = played(pocl, "layer", [*built("p0"), *used("p0", goes_on=True)], "release_all")
    assert trial.expected["end/result/context gone"] and trial.counts["hits"] == 2


@pytest.mark.parametrize("driver", ["pocl5"])
def test_an_exit_after_a_link_of_hits_whose_binary_was_taken(on, driver):
    steps = [*compiled("p0"), COLD_RUN_ENDS, ["link", "p1", ["p0"], "", False]]
    steps += [["binary", "p2", "p1"], *used("p1"), *compiled("p3", "function")]
    assert played(on(driver), "layer", steps, "exit").expected["exit/status"] == 0


@pytest.mark.parametrize("driver", ["clover"])
@through_both_doors
def test_clovers_log_lacks_our_option(on, driver, door):
    trial = played(on(driver), door, [*built("p0"), ["query", "p0"]])
    assert "Ignoring the following link options: '-DV=1'" in seen_at(trial, 2)


def test_mesa_is_not_asked_about_a_program_with_variables(on):
    """It aborts as their kernels are created."""
    steps = [*built("p0"), *built("p1", "-cl-std=CL2.0", "counting")]
    assert played(on("rusticl"), "layer", steps).counts["bypasses"] == 3


def test_a_link_that_prints_is_not_examined_on_nvidia(major):
    """It crashes as such a kernel is created."""
    steps = [*compiled("p0", "printing"), ["link", "p1", ["p0"], "", False]]
    assert played(major, "layer", steps).expected["2/result"] == 0


@pytest.mark.parametrize("driver", ["pocl-wheel"])
@through_both_doors
def test_an_object_in_the_drivers_own_cache_is_not_stored_as_an_executable(on, driver, door):
    machine = on(driver)
    ours = machine.layered() if door == "layer" else {}
    for steps in (compiled("p0"), [*built("p0"), *used("p0")]):
        machine.write("steps", json.dumps([door, steps, "return"]))
        machine.python("-m", "tools.alike.player", "steps", "seen", "cached", "pocl", env=ours)
    assert '"values": [1, 101, 201, 301]' in (machine.work / "seen").read_text()


@pytest.mark.parametrize("driver", ["pocl-wheel"])
def test_a_second_build_that_fails_leaves_what_the_first_has_left(on, driver):
    steps = [*built("p0"), ["build", "p0", "-DV=nonsense", False], ["query", "p0"]]
    assert played(on(driver), "pyopencl", steps).expected["3/result/binary_type/0"] == "4"


@pytest.mark.parametrize("driver", ["clover"])
@through_both_doors
def test_clover_keeps_argument_info_in_a_link_and_makes_kernels_from_an_object(on, driver, door):
    steps = [*compiled("p0"), COLD_RUN_ENDS, ["link", "p1", ["p0"], "", False], *used("p1")]
    steps += [["about", "k1"], ["kernel", "k2", "p0", "k"], ["compile", "p0", "", False, None]]
    assert "-59" in seen_at(played(on(driver), door, steps), 8)
