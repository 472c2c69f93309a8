"""`Cache.warm`, the example service, and `progcache warm`."""

import os
from time import perf_counter, sleep
from urllib.error import HTTPError
from urllib.request import urlopen

from benchmarks.common import WORKLOADS, middle, run_probe, run_workload
from tools import drivers
from tools.machine import ROOT


def measure(bench):
    machine = bench.machine()
    run_probe(machine, "preloaded", "no")
    machine.wait_for_worker()
    runs = {"yes": [], "no": []}
    for _ in range(bench.options.repeats):
        for warm, found in runs.items():
            found.append(run_probe(machine, "preloaded", warm))
    after, hit = (middle(found, "seconds", 1000) for found in runs.values())
    bench.add("in build after warm, per program", "ms", after, hit, "a plain hit")
    bench.add("warm returns in", "ms", middle(runs["yes"], "returned", 1000))
    _service(bench)
    if bench.driver.name == "pocl" and "pocl7" in drivers.present():
        _upgrade(bench)


def measure_jobs(bench):
    seconds = {}
    for jobs in (min(os.cpu_count(), 8), 1):
        start = perf_counter()
        registry = ("--registry", "benchmarks.many_programs:registry")
        summary = bench.machine().json("warm", "--jobs", jobs, *registry)
        seconds[jobs] = perf_counter() - start
    what = f"warm --jobs {max(seconds)}, {summary['stored']} programs"
    bench.add(what, "s", seconds[max(seconds)], seconds[1], "--jobs 1")


def _service(bench):
    filled = bench.machine()
    _first_request(filled, wait=False)
    filled.cli("warm")
    filled.wait_for_worker()
    repeats = range(bench.options.cold_repeats)
    plain = [_first_request(bench.machine(), "--plain", wait=False) for _ in repeats]
    for wait, when in ((True, "once ready"), (False, "at once")):
        ours = [_first_request(bench.copy_of(filled), wait=wait) for _ in repeats]
        figures = (middle(runs, "request", 1000) for runs in (ours, plain))
        bench.add(f"service, first request sent {when}", "ms", *figures)
    bench.add(
        "service, launch to first answer", "ms", *(middle(r, "all", 1000) for r in (ours, plain))
    )


def _first_request(machine, *flags, wait):
    launched = perf_counter()
    with machine.start(ROOT / "examples" / "service.py", "--port", 0, *flags) as service:
        try:
            url = service.stdout.readline().strip()
            while wait and not _is_ready(url):
                sleep(0.02)
            sent = perf_counter()
            urlopen(f"{url}/median,blur,edges?width=256&height=256", bytes(1 << 16)).read()
            return {"request": perf_counter() - sent, "all": perf_counter() - launched}
        finally:
            service.terminate()


def _is_ready(url):
    try:
        return urlopen(f"{url}/ready").status == 200
    except HTTPError:
        return False


def _upgrade(bench):
    machine = bench.copy_of(bench.filled("algorithms"))
    machine.env |= drivers.present()["pocl7"].environment(machine.home)
    machine.cli("warm", status=None)
    run = run_workload(machine, "progcache", "algorithms")
    what = f"{WORKLOADS['algorithms'].name} after `warm` under PoCL 7.1, compiled"
    bench.add(what, "", run["compiled"], builds=run["builds"])
    machine.remove()
