"""`make stress`: crowds, kills, corruptions and faults, in real processes on real drivers."""

import json
import tempfile

from tools.machine import Machine, finish, with_small_disk

FAILURES = ("wrong", "crashed", "hung", "lost", "unmended", "leaked", "littered", "touched")
FAILURES += ("without a hit",)
SECRET = "hunter2"  # in a variable with each driver's prefix


def run(scenario, driver, amount, seed=0, without=""):
    """The scenario's counts. It gets a process of its own, which sees only this driver."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        machine = Machine(home, driver, PYTHONWARNINGS="ignore", PROGCACHE_LOG="error")
        prefixes = ("POCL_", "CL_CONFIG_", "CUDA_", "OCLGRIND_")
        machine.env |= {prefix + "PASSWORD": SECRET for prefix in prefixes}
        arguments = (scenario, amount, seed, without)
        prefix = with_small_disk(machine.store, "16m") if scenario == "shortages" else ()
        if scenario == "shortages" and not prefix:
            print("No disk is filled: a small one cannot be mounted here.")
        module = "tools.stress.scenarios"
        process = machine.start("-m", module, *arguments, prefix=prefix, stderr=None)
        counts = json.loads(finish(process, timeout=3600).stdout.splitlines()[-1])
    return dict.fromkeys(FAILURES, 0) | counts


def failures(counts):
    return {name: counts[name] for name in FAILURES if counts[name]}
