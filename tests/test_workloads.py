"""Real libraries under `run`. Each workload checks its own result, and prints a digest of it."""

import signal
from importlib.util import find_spec

import pytest

from benchmarks.common import WORKLOADS
from tests.harness import need


@pytest.mark.parametrize("workload", WORKLOADS)
def test_plain_results_and_no_second_compile(major, workload):
    need(workload == "algorithms" or find_spec(workload), workload)
    script = WORKLOADS[workload]
    done = major.python(script, status=None)
    if done.returncode == -signal.SIGABRT:
        pytest.skip("the driver aborts under plain pyopencl, as PoCL 5.0 does for silx")
    plain = done.stdout
    if workload == "pyFAI" and major.driver.is_pocl:  # its binary cannot be got: see test_worker
        first = major.cli("run", script, env={"PROGCACHE_BACKGROUND": 0}).stdout
        assert major.stats("entries", "pending") == (0, major.stats("misses")[0])
    else:
        first = major.cli("run", "--wait", script).stdout
    assert first == plain and "digest" in plain
    if major.stats("pending") == (0,):
        major.empty_driver_caches()
        assert major.cli("run", "--require-hits", script).stdout == plain
        assert major.stats("hits") >= major.stats("entries") > (0,)
    else:
        assert workload == "pyFAI"
