"""The first run after a change of driver, with and without running ahead."""

import sqlite3
from contextlib import closing

from benchmarks.common import middle, run_workload


def measure(bench):
    runs = {"ahead": [], "plain": []}
    for _ in range(bench.options.cold_repeats):
        machine = _outdated(bench)
        runs["ahead"].append(run_workload(machine, "progcache", "algorithms"))
        machine.remove()
        runs["plain"].append(run_workload(bench.machine(), "plain", "algorithms"))
    counts = {name: runs["ahead"][-1][name] for name in ("builds", "compiled")}
    for figure in ("build", "script"):
        figures = (middle(each, figure, 1000) for each in runs.values())
        bench.add(f"algorithms after a driver upgrade, {figure}", "ms", *figures, **counts)


def _outdated(bench):
    """Returns a machine whose store looks as if an older version of the driver had filled it."""
    machine = bench.copy_of(bench.filled("algorithms"))
    with closing(sqlite3.connect(machine.store / "store.sqlite")) as database, database:
        for table in ("entries", "binaries", "recipes"):
            database.execute(f"UPDATE {table} SET key = 'old' || key")
        older = "json_set(ingredients, '$.driver', 'an older one')"
        database.execute(f"UPDATE entries SET driver = 'older', ingredients = {older}")
    return machine
