"""Real workloads under plain pyopencl, the floor and progcache: first run, warm, new machine."""

import shutil

from benchmarks.common import middle, run_workload


def measure(bench):
    for workload in bench.options.workloads:
        _workload(bench, workload)


def _workload(bench, workload):
    cold_plain, cold_ours = [], []
    for _ in range(bench.options.cold_repeats):
        plain, ours = bench.machine(), bench.machine()
        cold_plain.append(run_workload(plain, "plain", workload))
        launcher = ("-m", "progcache", "run")
        cold_ours.append(run_workload(ours, "progcache", workload, launcher=launcher))
        ours.remove()  # and with it the worker, which would slow the next measurement
    ours = bench.filled(workload)
    recorded = ours.home / "binaries.json"
    modes = {"plain": (plain,), "progcache": (ours,)}
    if not run_workload(ours, "record", workload, recorded)["compiled"]:
        modes["floor"] = (ours, recorded)
    warm = {mode: [] for mode in modes}
    for _ in range(bench.options.repeats):
        for mode, (machine, *more) in modes.items():
            warm[mode].append(run_workload(machine, mode, workload, *more))
    moved = [
        run_workload(bench.copy_of(ours), "progcache", workload)
        for _ in range(bench.options.cold_repeats)
    ]
    watched = {"plain": [], "progcache": []}
    for _ in range(bench.options.cold_repeats):
        for mode, runs in watched.items():
            runs.append(run_workload(modes[mode][0], mode, workload, env={"BENCH_KERNELS": 1}))

    every_run = (*cold_plain, *cold_ours, *warm["progcache"], *moved)
    if len({str(run["digest"]) for run in every_run}) != 1:
        raise SystemExit(f"{workload} on {bench.driver.name}: the results differ")

    def add(what, figure, runs, baseline, against="pyopencl", **more):
        scale, unit = (1, "MB") if figure == "memory" else (1000, "ms")
        figures = middle(runs, figure, scale), middle(baseline, figure, scale)
        bench.add(f"{workload}, {what}", unit, *figures, against, **more)

    counts = {name: warm["progcache"][-1][name] for name in ("builds", "compiled")}
    add("first run, process", "process", cold_ours, cold_plain)
    add("warm, in build", "build", warm["progcache"], warm["plain"], **counts)
    if "floor" in warm:
        add("warm, in build", "build", warm["progcache"], warm["floor"], "floor")
    for figure in ("script", "process", "memory"):
        add(f"warm, {figure}", figure, warm["progcache"], warm["plain"])
    add("new machine, in build", "build", moved, cold_plain, compiled=moved[-1]["compiled"])
    for figure in ("script", "process"):
        add(f"new machine, {figure}", figure, moved, cold_plain)
    # If PoCL cannot deliver a binary, the advice is to copy PoCL's own cache too.
    if bench.driver.is_pocl and counts["compiled"]:
        carried = []
        for _ in range(bench.options.cold_repeats):
            machine = bench.copy_of(ours)
            shutil.copytree(ours.home / "caches" / "pocl", machine.home / "caches" / "pocl")
            carried.append(run_workload(machine, "progcache", workload))
        add("new machine with PoCL's cache too, script", "script", carried, cold_plain)
    add("kernels' own time", "kernels", watched["progcache"], watched["plain"])
