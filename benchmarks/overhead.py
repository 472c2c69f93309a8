"""What progcache itself costs."""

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
    runs = [run_probe(machine, "own_work") for _ in range(3)]
    bench.add("own work per hit", "ms", middle(runs, "seconds", 1000))
    machine.remove()

    machine = bench.machine()
    times = run_probe(machine, "long_kernel")
    bench.add("a long kernel", "ms", times["cached"] * 1000, times["fresh"] * 1000, "fresh")
    machine.remove()
