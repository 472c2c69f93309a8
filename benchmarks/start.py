"""What `run`, its flags and the layer's helper add to a short command."""

import shutil
import subprocess
import sys

from benchmarks.common import HERE, middle
from benchmarks.native import RUN, timed

ROUNDS = 8  # for each repeat
# The least that a helper in Python could cost: the interpreter and the imports that it needs.
REFERENCE = (sys.executable, "-I", "-S", "-c", "import hashlib, socket, sqlite3")

# Prints the seconds that a process spends on config.toml, as it resolves its settings.
FINDING = (
    "import time; from progcache import settings; start = time.perf_counter(); "
    "settings._find_files(settings.Settings()); print(time.perf_counter() - start)"
)


def measure(bench):
    program = bench.scratch / "one_build"
    build = ["cc", HERE / "workloads" / "one_build.c", "-o", program, "-lOpenCL"]
    if not shutil.which("cc") or subprocess.run(build, capture_output=True).returncode:
        return print("There is no C compiler, or no OpenCL headers: the start is not measured.")
    machine, sleep = bench.machine(), (shutil.which("sleep"), "0.2")
    del machine.env["PROGCACHE_DIR"]  # most users have the default folder, which must be found
    machine.store = machine.home / "caches" / "progcache"
    floor = (program, machine.home / "binary")
    timed(machine, floor)
    timed(machine, (*RUN, "--wait", program))
    machine.wait_for_worker()
    (config := machine.home / "config.toml").write_text('max_size = "5GB"\n')
    commands = {
        "reference": REFERENCE,
        "finding": (sys.executable, "-c", FINDING),
        "floor": floor,
        "hit": (*RUN, program),
        "hit with flags": (*RUN, "--wait", "--require-hits", "--summary", program),
        "sleep": (*RUN, *sleep),
        "sleep with flags": (*RUN, "--wait", "--summary", *sleep),
    }
    runs = {name: [] for name in (*commands, "configured")}
    for _ in range(ROUNDS * bench.options.repeats):
        for name, command in commands.items():
            runs[name].append(timed(machine, command))
        runs["configured"].append(timed(machine, commands["hit"], {"PROGCACHE_CONFIG": config}))

    added = [
        {"process": hit["process"] - floor["process"]}
        for hit, floor in zip(runs["hit"], runs["floor"], strict=True)
    ]
    finding = [{"process": float(run["output"])} for run in runs["finding"]]
    for what, ours, baseline, against in (
        ("`run` and one hit, over the floor", added, "reference", "the reference"),
        ("`run` and one hit, with flags", runs["hit with flags"], "hit", "no flag"),
        ("`run` and one hit, with a config.toml", runs["configured"], "hit", "none"),
        ("looking for config.toml, where there is none", finding, "hit", "a hit's run"),
        ("`run sleep 0.2`, with flags", runs["sleep with flags"], "sleep", "no flag"),
    ):
        figures = [middle(each, "process", 1000) for each in (ours, runs[baseline])]
        bench.add(what, "ms", *figures, against)
    return None
