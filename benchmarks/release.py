"""Today's code beside the last release's, each with its own probes."""

import json
import subprocess
from statistics import median

from benchmarks import native
from benchmarks.common import HERE, WORKLOADS, middle
from benchmarks.programs import PROGRAMS
from tests.release.history import COMMITS, LAST
from tools.machine import ROOT


def measure(bench):
    if not (root := bench.options.release):
        (root := bench.scratch / "release").mkdir()
        archive = subprocess.run(["git", "-C", ROOT, "archive", COMMITS[LAST]], capture_output=True)
        if archive.returncode:
            return print("No history here, and no --release: the comparison is left out.")
        subprocess.run(["tar", "-x", "-C", root], input=archive.stdout, check=True)
    old, new = bench.machine(), bench.machine()
    old.env["PYTHONPATH"] = f"{old.home}:{root}:{old.env['PYTHONPATH']}"
    old.python("-m", "compileall", "-q", root / "progcache")
    sides = ((new, HERE), (old, root / "benchmarks"))

    def alternately(script, *arguments):
        runs = ([], [])
        for _ in range(bench.options.repeats):
            for (machine, folder), found in zip(sides, runs, strict=True):
                done = machine.python(folder / script, *arguments)
                found.append(json.loads(done.stdout.splitlines()[-1]))
        return runs

    def add(what, runs, figure):
        ours, theirs = (middle(each, figure, 1000) for each in runs)
        extra = median(one - other for one, other in zip(ours.values, theirs.values, strict=True))
        bench.add(what, "ms", ours, theirs, "the release", extra_ms=round(extra, 2))

    workload = ("progcache", WORKLOADS["algorithms"])
    for machine, folder in sides:
        machine.cli("run", "--wait", folder / "timed.py", *workload)
        machine.python(folder / "probes.py", "own_work")
        machine.wait_for_worker()
    add("import and install", alternately("probes.py", "install"), "seconds")
    add("own work per hit", alternately("probes.py", "own_work"), "seconds")
    # The release lacks this probe. Its path is absolute, so both sides run today's.
    add("kernels() again", alternately(HERE / "probes.py", "repeated_kernels"), "seconds")
    runs = alternately("timed.py", *workload)
    for figure in ("build", "script"):
        add(f"algorithms, warm, {figure}", runs, figure)
    if command := PROGRAMS["CLBlast"](bench.scratch):
        switched_on = [machine.json("env") for machine, _ in sides]
        for machine, _ in sides:
            machine.cli("run", "--wait", *command)
            machine.wait_for_worker()
        pairs = [
            [
                native.timed(machine, command, env)
                for (machine, _), env in zip(sides, switched_on, strict=True)
            ]
            for _ in range(bench.options.repeats)
        ]
        add("CLBlast, warm, after `env`", list(zip(*pairs, strict=True)), "process")
    return None
