"""`make demo`: unchanged programs, in separate processes, with and without the cache."""

import os
import shutil
import subprocess
import sys
import tempfile
import time

from progcache.layer import loaders
from tools import drivers
from tools.machine import ROOT, Machine
from tools.prepare import sees_a_device

NATIVE, SCRIPT = ROOT / "examples" / "primes.c", ROOT / "examples" / "image_filter.py"


def timed(machine, program, *arguments):
    start = time.perf_counter()
    output = machine.python(*arguments, python=program).stdout
    return time.perf_counter() - start, output


def compiled(scratch):
    """The C program, linked to the system's loader or else pyopencl's. None if it cannot be."""
    system = loaders.found(loaders.NAMES[0], os.environ) if sys.platform == "linux" else []
    loader = next(iter(system + loaders.of_pyopencl()), None)
    if not loader or not shutil.which("cc"):
        return None
    program = os.path.join(scratch, "primes")
    search = [] if system else ["-Xlinker", "-rpath", "-Xlinker", os.path.dirname(loader)]
    subprocess.run(["cc", NATIVE, loader, *search, "-o", program], check=True)
    return program


def compare(file, command, plain, cached):
    print(f"\n{file.relative_to(ROOT)!s:32}{'plain':>10}{'progcache':>11}")
    for title in ("cold", "warm", "warm, driver's cache emptied"):
        if "emptied" in title:
            plain.empty_driver_caches()
            cached.empty_driver_caches()
        before, expected = timed(plain, *command)
        after, output = timed(cached, sys.executable, "-m", "progcache", "run", "--wait", *command)
        if output != expected:
            raise SystemExit(f"The results differ:\n{expected}\n{output}")
        print(f"{title:32}{before:9.2f}s{after:10.2f}s  {before / after:5.1f}x", flush=True)
    stats = cached.json("stats")
    print(f"\n{output}{stats['entries']} programs stored, {stats['hits']} hits.")


def main():
    own = {k: v for k, v in os.environ.items() if k.startswith(("OCL_ICD_", "PYOPENCL_CTX"))}
    driver = None if sees_a_device() else drivers.present()["intel"]
    variables = {} if driver else {"OCL_ICD_VENDORS": None} | own
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        a, b, c, d = (Machine(f"{scratch}/{name}", driver, **variables) for name in "abcd")
        print("The times are for whole processes.")
        if program := compiled(scratch):
            compare(NATIVE, [program], a, b)
        else:
            print(f"{NATIVE.relative_to(ROOT)} is left out: it needs Linux and a C compiler.")
        compare(SCRIPT, [sys.executable, SCRIPT], c, d)


if __name__ == "__main__":
    main()
