"""`make demo`: one unchanged program, in separate processes, with and without the cache."""

import os
import tempfile
import time

from tools import drivers
from tools.machine import ROOT, Machine
from tools.prepare import sees_a_device

SCRIPT = ROOT / "examples" / "image_filter.py"


def timed(machine, *arguments):
    start = time.perf_counter()
    output = machine.python(*arguments, SCRIPT).stdout
    return time.perf_counter() - start, output


def main():
    own = {k: v for k, v in os.environ.items() if k.startswith(("OCL_ICD_", "PYOPENCL_CTX"))}
    driver = None if sees_a_device() else drivers.present()["intel"]
    variables = {} if driver else {"OCL_ICD_VENDORS": None} | own
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        plain, cached = (Machine(f"{scratch}/{name}", driver, **variables) for name in "ab")
        print(f"Running {SCRIPT.relative_to(ROOT)}; the times are for whole processes.\n")
        print(f"{'':32}{'pyopencl':>10}{'progcache':>11}")
        for title in ("cold", "warm", "warm, driver's cache emptied"):
            if "emptied" in title:
                plain.empty_driver_caches()
                cached.empty_driver_caches()
            before, expected = timed(plain)
            after, output = timed(cached, "-m", "progcache", "run")
            if output != expected:
                raise SystemExit(f"The results differ:\n{expected}\n{output}")
            print(f"{title:32}{before:9.2f}s{after:10.2f}s  {before / after:5.1f}x", flush=True)
            if title == "cold":
                cached.cli("warm", status=None)  # what the worker would do in the background
        stats = cached.json("stats")
        print(f"\n{output}{stats['entries']} programs stored, {stats['hits']} hits.")


if __name__ == "__main__":
    main()
