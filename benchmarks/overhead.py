"""What progcache itself costs."""

import os
from time import perf_counter

from benchmarks.common import middle, run_probe


def measure(bench):
    machine = bench.machine()
    for place, variables in (("default", {"PROGCACHE_DIR": None}), ("given", {})):
        runs = [
            run_probe(machine, "install", env=variables) for _ in range(2 * bench.options.repeats)
        ]
        bench.add(f"import and install, {place} directory", "ms", middle(runs, "seconds", 1000))
    bench.add("import and install", "MB", middle(runs, "memory"))

    run_probe(machine, "own_work")
    machine.wait_for_worker()
    for entries in (100, 100_000):
        run_probe(machine, "pad", entries)
        runs = [run_probe(machine, "own_work") for _ in range(3)]
        bench.add(f"own work per hit, {entries} entries", "ms", middle(runs, "seconds", 1000))
        other = bench.machine()
        for who, command in ((machine, "export"), (other, "import")):
            seconds, memory = _peak(who, command, machine.home / "all.bundle")
            bench.add(f"{command}, {entries} entries", "MB", memory, seconds=round(seconds, 1))
        other.remove()
    machine.remove()

    machine = bench.machine()
    times = run_probe(machine, "long_kernel")
    bench.add("a long kernel", "ms", times["cached"] * 1000, times["fresh"] * 1000, "fresh")
    machine.remove()


def _peak(machine, *command):
    start = perf_counter()
    with machine.start("-m", "progcache", *command) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            raise SystemExit(process.stderr.read())
    return perf_counter() - start, usage.ru_maxrss / 1024
