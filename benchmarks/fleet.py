"""New machines that have only a bundle, or only the shared store."""

import json
from contextlib import closing

from benchmarks.common import HERE, WORKLOADS, middle, run_probe, run_workload
from tools import postgres
from tools.machine import finish


def measure(bench):
    filled = bench.filled("algorithms")
    bundle = filled.home / "algorithms.bundle"
    size = filled.json("export", bundle)["size_bytes"]
    repeats = range(bench.options.cold_repeats)
    plain = [run_workload(bench.machine(), "plain", "algorithms") for _ in repeats]
    bundled = _new_machines(bench, PROGCACHE_BUNDLES=bundle)
    for figure in ("script", "process"):
        figures = (middle(runs, figure, 1000) for runs in (bundled, plain))
        bench.add(f"only a bundle, {figure}", "ms", *figures, bundle_bytes=size)
    if not postgres.programs_directory():
        print("No PostgreSQL here: the shared store is not measured.")
        return
    with closing(postgres.Server()) as server:
        remote = {"PROGCACHE_REMOTE": server.url(server.new_database())}
        filled.cli("remote", "init", env=remote)
        filled.cli("remote", "push", env=remote)
        figures = (
            middle(runs, "process", 1000) for runs in (_new_machines(bench, **remote), bundled)
        )
        bench.add("only the shared store, process", "ms", *figures, "a bundle")
        rates = {k: round(v) for k, v in run_probe(filled, "remote_rate", env=remote).items()}
        bench.add("fetches a second, one client", "", rates.pop("rate"), **rates)
        if not bench.driver.is_pocl:
            _together(bench, server.url(server.new_database()))


def _new_machines(bench, **variables):
    repeats = range(bench.options.repeats)
    runs = [run_workload(bench.machine(**variables), "progcache", "algorithms") for _ in repeats]
    if any(run["compiled"] for run in runs):
        raise SystemExit(f"a new machine with {', '.join(variables)} compiled something")
    return runs


def _together(bench, url):
    machines = [bench.machine(PROGCACHE_REMOTE=url) for _ in range(16)]
    machines[0].cli("remote", "init")
    command = (HERE / "timed.py", "progcache", WORKLOADS["algorithms"])
    processes = [machine.start(*command) for machine in machines]
    runs = [json.loads(finish(process).stdout.splitlines()[-1]) for process in processes]
    for machine in machines:
        machine.wait_for_worker()
    programs = machines[0].json("remote", "stats")["entries"]
    compiles = sum(run["compiled"] for run in runs)
    bench.add("16 empty machines together, compiles", "", compiles, programs=programs)
