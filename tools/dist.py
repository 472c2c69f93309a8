"""`make dist`: builds and checks the sdist and the wheels in dist/. It publishes nothing."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tools.machine import ROOT

DIST = ROOT / "dist"
PROCESSORS = ("x86_64", "aarch64")


def compiler_for(processor):
    """Zig's C compiler links for any processor and any glibc, on any machine."""
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{processor}-linux-gnu.2.17", "-s"]


def python(*words, **variables):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # for patchelf
    command = [sys.executable, "-m", *map(str, words)]
    environment = os.environ | {"PATH": path} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")


def main():
    for old in DIST.glob("progcache-*"):
        old.unlink()
    python("build", "--sdist", "--outdir", DIST, ROOT)
    (sdist,) = DIST.glob("progcache-*.tar.gz")
    with tempfile.TemporaryDirectory() as scratch:
        # The wheels are built from the sdist, which shows that it is whole.
        with tarfile.open(sdist) as archive:
            archive.extractall(scratch, filter="data")
        (source,) = Path(scratch).iterdir()
        python("build", "--wheel", "--outdir", DIST, source, CC=shutil.which("false"))
        for processor in PROCESSORS:
            target = {"_PYTHON_HOST_PLATFORM": f"linux-{processor}"}
            folder, compiler = Path(scratch, processor), shlex.join(compiler_for(processor))
            python("build", "--wheel", "--outdir", folder, source, CC=compiler, **target)
            (wheel,) = folder.iterdir()
            python("auditwheel", "repair", "--wheel-dir", DIST, wheel)  # fails without the library
            if not any(DIST.glob(f"progcache-*manylinux_2_17_{processor}*.whl")):
                sys.exit(f"The library for {processor} needs a later glibc than 2.17.")
    files = sorted(DIST.glob("progcache-*"))
    python("twine", "check", "--strict", *files)
    print(*(file.relative_to(ROOT) for file in files), sep="\n")


if __name__ == "__main__":
    main()
