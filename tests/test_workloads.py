"""Real libraries under `run`. Each workload checks its own result, and prints a digest of it."""

import signal
from importlib.util import find_spec

import pytest

from benchmarks.common import WORKLOADS
from benchmarks.programs import PROGRAMS, variables_on
from tests.harness import need


@pytest.mark.parametrize("workload", WORKLOADS)
def test_plain_results_and_no_second_compile(major, workload):
    need(workload == "algorithms" or find_spec(workload), workload)
    script = WORKLOADS[workload]
    done = major.python(script, status=None)
    if done.returncode == -signal.SIGABRT and major.driver.is_pocl:
        pytest.skip("the driver aborts under plain pyopencl, as PoCL 5.0 does for silx")
    plain = done.stdout
    assert done.returncode == 0 and "digest" in plain, done.stderr
    assert major.cli("run", "--wait", script).stdout == plain
    assert major.stats("pending", "failed") == (0, 0)
    major.empty_driver_caches()
    assert major.cli("run", "--require-hits", script).stdout == plain
    assert major.stats("hits") >= major.stats("entries") > (0,)


ENDS = {
    "CLBlast": "right",
    "OpenMM": "right",
    "FFmpeg": "MD5=",
    "ViennaCL": "0.61803",
    "sasmodels": "." * 12,
}


@pytest.mark.parametrize("workload", ENDS)
def test_native_results_and_no_second_compile(major, workload):
    command = need(PROGRAMS[workload](major.home), workload)
    major.env |= variables_on(major)
    plain = major.python(*command[1:], python=command[0]).stdout
    assert any(line.startswith(ENDS[workload]) for line in plain.splitlines())
    assert major.cli("run", "--wait", *command).stdout == plain
    assert major.stats("pending", "failed", "bypasses") == (0, 0, 0)
    major.empty_driver_caches()
    assert major.cli("run", "--require-hits", *command).stdout == plain
    assert major.stats("hits") >= major.stats("entries") > (0,)
