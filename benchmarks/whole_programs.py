"""Real workloads under plain pyopencl, the floor and progcache: first run, warm, new machine."""

import sys

from benchmarks.common import HERE, WORKLOADS, figures_in, middle
from benchmarks.native import RUN
from progcache.cli.trial import COLD, FIRST, NEW_MACHINE, SECOND, WARM, Way


def measure(bench):
    for workload in bench.options.workloads:
        _workload(bench, workload)


def _workload(bench, workload):
    def way(mode, *more, launcher=(sys.executable,), **variables):
        return Way((*launcher, HERE / "timed.py", mode, WORKLOADS[workload], *more), variables)

    trial, recorded = bench.trial(way("plain")), bench.scratch / "binaries.json"
    for repeats in bench.warm_repeats():
        trial.first_runs(way("progcache", launcher=(*RUN, "--wait")))
        record = trial.run("record", "cached", way("record", recorded))
        for _ in range(repeats):
            trial.second_runs(way("progcache"))
            if not figures_in(record.output.read_text(), 0)["compiled"]:
                trial.run("floor", "cached", way("floor", recorded))
        trial.run("watched plain", "plain", way("plain", BENCH_KERNELS="1"))
        trial.run("watched", "cached", way("progcache", BENCH_KERNELS="1"))
        trial.on_a_new_machine(way("progcache"))
    if failed := [run for its_runs in trial.runs.values() for run in its_runs if run.status]:
        raise SystemExit(f"{workload} on {bench.driver.name} failed: {failed[0]}")
    runs = {
        name: [figures_in(run.output.read_text(), run.seconds) for run in its_runs]
        for name, its_runs in trial.runs.items()
    }
    # The output also has the times, so only its digest of the results is compared.
    if len({str(run["digest"]) for name in runs for run in runs[name]}) != 1:
        raise SystemExit(f"{workload} on {bench.driver.name}: the results differ")

    def add(what, figure, name, baseline, against="pyopencl", **more):
        scale, unit = (1, "MB") if figure == "memory" else (1000, "ms")
        figures = middle(runs[name], figure, scale), middle(runs[baseline], figure, scale)
        bench.add(f"{workload}, {what}", unit, *figures, against, **more)

    counts = {name: runs[SECOND][-1][name] for name in ("builds", "compiled")}
    add("first run with --wait, process", "process", FIRST, COLD)
    add("warm, in build", "build", SECOND, WARM, **counts)
    if "floor" in runs:
        add("warm, in build", "build", SECOND, "floor", "floor")
    for figure in ("script", "process", "memory"):
        add(f"warm, {figure}", figure, SECOND, WARM)
    compiled = runs[NEW_MACHINE][-1]["compiled"]
    add("new machine, in build", "build", NEW_MACHINE, COLD, compiled=compiled)
    for figure in ("script", "process"):
        add(f"new machine, {figure}", figure, NEW_MACHINE, COLD)
    add("kernels' own time", "kernels", "watched", "watched plain")
