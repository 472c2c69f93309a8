"""Real libraries under `run`. Each workload checks its own result, and prints a digest of it."""

import signal
from importlib.util import find_spec

import pytest

from benchmarks.common import WORKLOADS
from benchmarks.native import NATIVE_WORKLOADS, command_of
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
    if workload == "pyFAI" and major.driver.is_pocl:  # PoCL cannot deliver its binary in time
        assert major.cli("run", script, env={"PROGCACHE_BACKGROUND": 0}).stdout == plain
        entries, pending, misses, bypasses = major.stats("entries", "pending", "misses", "bypasses")
        assert pending == misses > 0 and entries == bypasses == 0
        return
    assert major.cli("run", "--wait", script).stdout == plain
    assert major.stats("pending", "failed") == (0, 0)
    major.empty_driver_caches()
    assert major.cli("run", "--require-hits", script).stdout == plain
    assert major.stats("hits") >= major.stats("entries") > (0,)


@pytest.mark.parametrize("workload", NATIVE_WORKLOADS)
def test_native_results_and_no_second_compile(major, workload):
    command = need(command_of(workload, major.home), workload)
    plain = major.python(*command[1:], python=command[0]).stdout
    assert plain.splitlines()[-1].startswith(("right", "MD5="))
    assert major.cli("run", "--wait", *command).stdout == plain
    assert major.stats("pending", "failed", "bypasses") == (0, 0, 0)
    major.empty_driver_caches()
    assert major.cli("run", "--require-hits", *command).stdout == plain
    assert major.stats("hits") >= major.stats("entries") > (0,)
