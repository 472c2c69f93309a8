"""Real workloads under plain pyopencl, the floor and progcache: first run, warm, new machine."""

from benchmarks.common import middle, run_workload
from benchmarks.native import RUN


def measure(bench):
    for workload in bench.options.workloads:
        _workload(bench, workload)


def _workload(bench, workload):
    cold_plain, cold_ours, moved = [], [], []
    for _ in range(bench.options.cold_repeats):
        plain, ours = bench.machine(), bench.machine()
        cold_plain.append(run_workload(plain, "plain", workload))
        launcher = (*RUN[1:], "--wait")
        cold_ours.append(run_workload(ours, "progcache", workload, launcher=launcher))
        ours.wait_for_worker()
        moved.append(run_workload(bench.copy_of(ours), "progcache", workload))
    recorded = ours.home / "binaries.json"
    modes = {"plain": (plain,), "progcache": (ours,)}
    if not run_workload(ours, "record", workload, recorded)["compiled"]:
        modes["floor"] = (ours, recorded)
    warm = {mode: [] for mode in modes}
    for _ in range(bench.options.repeats):
        for mode, (machine, *more) in modes.items():
            warm[mode].append(run_workload(machine, mode, workload, *more))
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
    add("first run with --wait, process", "process", cold_ours, cold_plain)
    add("warm, in build", "build", warm["progcache"], warm["plain"], **counts)
    if "floor" in warm:
        add("warm, in build", "build", warm["progcache"], warm["floor"], "floor")
    for figure in ("script", "process", "memory"):
        add(f"warm, {figure}", figure, warm["progcache"], warm["plain"])
    add("new machine, in build", "build", moved, cold_plain, compiled=moved[-1]["compiled"])
    for figure in ("script", "process"):
        add(f"new machine, {figure}", figure, moved, cold_plain)
    add("kernels' own time", "kernels", watched["progcache"], watched["plain"])
