"""`make demo`: unchanged programs, in separate processes, with and without the cache."""

import os
import shutil
import subprocess
import sys
import tempfile

from progcache.layer import loaders
from tools import drivers
from tools.machine import ROOT, Machine
from tools.prepare import sees_a_device

NATIVE, SCRIPT = ROOT / "examples" / "primes.c", ROOT / "examples" / "image_filter.py"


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


def measure(file, command, machine):
    print(f"\n{file.relative_to(ROOT)}, timed by `progcache measure`:", flush=True)
    words = [sys.executable, "-m", "progcache", "measure", "--rounds", "1", command]
    variables = {name: value for name, value in machine.env.items() if value is not None}
    if status := subprocess.call(words, env=variables, cwd=machine.work):
        sys.exit(status)


def main():
    own = {k: v for k, v in os.environ.items() if k.startswith(("OCL_ICD_", "PYOPENCL_CTX"))}
    driver = None if sees_a_device() else drivers.present()["intel"]
    variables = {} if driver else {"OCL_ICD_VENDORS": None} | own
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        machine = Machine(scratch, driver, **variables)
        if program := compiled(machine.work):
            measure(NATIVE, "./" + os.path.basename(program), machine)
        else:
            print(f"{NATIVE.relative_to(ROOT)} is left out: it needs Linux and a C compiler.")
        measure(SCRIPT, SCRIPT, machine)


if __name__ == "__main__":
    main()
