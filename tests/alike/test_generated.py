"""A few seeds of `make alike`, and the proof that it can fail."""

import subprocess
import sys

import pytest

from tools.alike import sequences
from tools.alike.trial import Trial
from tools.machine import ROOT


@pytest.mark.parametrize("door", sequences.DOORS)
def test_generated_programs_behave_alike(each, door):
    trial = Trial(each.driver)
    for seed in range(sequences.DOORS.index(door), 2 if each.driver.is_pocl else 6, 2):
        sequence, found = trial.differences(sequences.drawn(seed))
        assert not found, "\n".join(map(str, [sequence, *found]))
    assert trial.counts["hits"] and trial.counts["launches"]


def failure_without(safeguard, driver, seed, *more):
    command = ["-m", "tools.alike", "--without", safeguard, "--drivers", driver.name, "--seeds"]
    done = subprocess.run(
        [sys.executable, *command, str(seed), *more], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 1 and "failures: 1," in done.stdout, done.stdout + done.stderr
    return done.stdout


def test_the_comparison_fails_without_the_header_scan(on):
    assert "/values" in failure_without("header-scan", on("oclgrind").driver, 16, "--no-shrink")


def test_the_comparison_fails_without_the_stored_answers(on):
    assert "/result/" in failure_without("answers", on("intel").driver, 2, "--no-shrink")


@pytest.mark.slow
def test_a_failure_is_shrunk_to_the_steps_that_it_needs(on):
    said = failure_without("answers", on("intel").driver, 2)
    assert 4 <= said.count("\n    ['") <= 6 < len(sequences.drawn(2).steps)


def make_kernels_in_threads():
    import sys
    from concurrent.futures import ThreadPoolExecutor

    from tools.alike.hooked import Door

    sys.setswitchinterval(1e-5)
    door = Door()
    _, program = door.from_source(["kernel void k(global int *out) { *out = 1; }"])
    door.build(program, "", False)
    door.take_callbacks()

    def make_kernels(count):
        return {door.kernel(program, "k")[0] for _ in range(count)}, door.take_callbacks()

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(make_kernels, [200] * 3))


def test_a_race_inside_pytools_is_no_difference(on):
    seen = on("intel", PYOPENCL_NO_CACHE=1).call(make_kernels_in_threads)
    assert seen == [({0}, [])] * 3
