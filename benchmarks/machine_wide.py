"""What `enable --system` costs a program that lists devices, and gains one that builds."""

import json
import os

from benchmarks.common import middle
from benchmarks.native import STARTS
from benchmarks.programs import PROGRAMS, compiled
from progcache.system.environment import MACHINE_ICD
from tools import drivers, whole_machine
from tools.whole_machine import PREFIX, WholeMachine

# PoCL looks for ld on the PATH, and NVIDIA's driver has no cache without a HOME.
_USUAL = {"PATH": os.defpath, "HOME": "/root"}
# It runs inside that machine, and hides the .icd file for every other run.
_IN_TURNS = """
import json, os, subprocess, sys, time
icd, repeats, program = sys.argv[1:]
def timed():
    start = time.perf_counter()
    subprocess.run(program, stdout=subprocess.DEVNULL, check=True)
    return {"process": time.perf_counter() - start}
def pair():
    ours = timed()
    os.rename(icd, icd + ".off")
    plain = timed()
    os.rename(icd + ".off", icd)
    return ours, plain
pair(), subprocess.run([sys.executable, "-m", "progcache", "wait"], capture_output=True)
print(json.dumps([pair() for _ in range(int(repeats))]))
"""


def measure(bench):
    if not whole_machine.is_possible():
        print("`enable --system` is not measured: that needs root, and a mount namespace.")
        return
    with WholeMachine(bench.scratch) as machine:
        machine.add_driver(bench.driver)
        machine.cli("enable", "--system")

        def add(what, command, repeats):
            words = (MACHINE_ICD, repeats, machine.put(command[0], "/mnt/program"))
            said = machine.run(f"{PREFIX}/bin/python", "-c", _IN_TURNS, *words, env=_USUAL).stdout
            figures = [
                middle(runs, "process", 1000) for runs in zip(*json.loads(said), strict=True)
            ]
            extra = round(figures[0] - figures[1], 2)
            bench.add(f"enable --system: {what}", "ms", *figures, "plain", extra_ms=extra)

        listing = compiled("cc", "list_devices.c")(bench.scratch)
        add("listing the devices", listing, STARTS * bench.options.repeats)
        if clblast := PROGRAMS["CLBlast"](bench.scratch):
            add("CLBlast, second run", clblast, bench.options.repeats)
        # Two versions of PoCL crash in one process.
        by_family = {each.family: each for each in reversed(drivers.present().values())}
        others = [by_family[name] for name in by_family.keys() - {bench.driver.family}]
        for driver in others:
            machine.add_driver(driver)
        if others:
            what = f"listing the devices of {len(others) + 1} drivers"
            add(what, listing, STARTS * bench.options.repeats)
