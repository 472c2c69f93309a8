"""Every command and every door, on a small and on a large input."""

import os
import subprocess
from itertools import count
from time import perf_counter

from benchmarks.common import middle, run_probe
from benchmarks.native import RUN

ENTRIES = (100, 100_000)
DOORS = ("hook", "API", "layer")


def commands(bench):
    for entries in ENTRIES:
        machine = _filled(bench, entries)
        other, bundle = bench.machine(), machine.home / "all.bundle"
        machine.env["PROGCACHE_REMOTE"] = str(machine.home / "shared")
        key = machine.json("list", "*/k")["entries"][0]["key"][:12]
        for who, *words in (
            *((machine, word) for word in ("config", "devices", "doctor", "env", "wait")),
            *((machine, word) for word in ("stats", "list", "explain", "verify")),
            (machine, "run", "true"),
            (machine, "keygen", machine.home / "key"),
            (machine, "list", "--json"),
            (machine, "list", "*/p99"),
            (machine, "show", key),
            (machine, "warm", "*/k"),
            (machine, "export", bundle),
            (machine, "export", "--recipes", bundle),
            (other, "import", bundle),
            *((machine, "remote", word) for word in ("init", "push", "stats", "list")),
            (machine, "remote", "purge", "--all"),
            (machine, "purge", "--stale"),
            (machine, "purge"),
        ):
            seconds, memory = _cost(who, *words)
            name = " ".join(word for word in words if isinstance(word, str) and word != key)
            bench.add(f"{name}, {entries} entries", "ms", seconds * 1000, peak_mb=round(memory))
        machine.remove()
        other.remove()


def _filled(bench, entries):
    machine = bench.machine()
    for door in DOORS:
        _builds(machine, door, "small", 0)
    machine.cli("wait")
    machine.wait_for_worker()
    run_probe(machine, "pad", entries)
    return machine


def _cost(machine, *words):
    """The seconds and the peak megabytes of one command."""
    start = perf_counter()
    with machine.start(*RUN[1:-1], *words, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            raise SystemExit(f"{words}: {process.stderr.read()}")
    return perf_counter() - start, usage.ru_maxrss / 1024


def _builds(machine, door, size, seed):
    switched_on = machine.json("env") if door != "API" else {}
    return run_probe(machine, "builds", door, size, seed, env=switched_on)


def doors(bench):
    """Each miss is of a new source, so the driver's own cache helps neither side."""
    seeds, plain = count(1), bench.machine()
    stores = {entries: _filled(bench, entries) for entries in ENTRIES}
    cases = [("small", entries) for entries in ENTRIES] + [("large", ENTRIES[0])]
    for door in DOORS:
        runs = {(case, kind): [] for case in cases for kind in ("plain", "miss", "hit")}
        for _ in range(bench.options.cold_repeats):
            for case in cases:
                (size, entries), seed = case, next(seeds)
                runs[case, "plain"].append(run_probe(plain, "builds", "layer", size, seed))
                for kind in ("miss", "hit"):
                    runs[case, kind].append(_builds(stores[entries], door, size, seed))
                    stores[entries].cli("wait")
                    stores[entries].wait_for_worker()
        for (case, kind), found in runs.items():
            for which in ("first", "later") if kind != "plain" else ():
                figures = (middle(each, which, 1000) for each in (found, runs[case, "plain"]))
                what = f"{door}, {which} {kind}, {case[0]} source, {case[1]} entries"
                bench.add(what, "ms", *figures, "a compile")
    for machine in stores.values():
        machine.remove()
