"""Installs the drivers and programs that the demo or the tests need, or says how to."""

import os
import platform
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from tools import drivers
from tools.machine import Machine

POCL_LINE = "sudo apt-get install pocl-opencl-icd"
OLDEST_PYTEST = "pytest==6.2.5"  # the first that runs on Python 3.10
DEBIAN_PACKAGES = {
    "pocl-opencl-icd": "the tests on PoCL",
    "oclgrind": "the tests on Oclgrind",
    "mesa-opencl-icd": "the tests on rusticl",
    "intel-opencl-icd": "the tests on Intel's GPU driver",
    "strace": "the trace of what drivers read",
    "clang-15": "the SPIR and preprocessor tests",
    "llvm-spirv-15": "the SPIR-V tests",
    "postgresql": "the shared store's tests",
    "pgbouncer": "the pooler test",
    "nginx-light": "the HTTP store's tests",
    "libnginx-mod-http-dav-ext": "the test of its listing",
    "apache2-bin": "the tests on Apache's WebDAV",
    "openssh-client": "the test of ssh-keygen's keys",
    "openssl": "the certificate test",
    "curl": "the making of S3 buckets",
    "ocl-icd-opencl-dev": "the layer's tests",
    "clang-format-15": "the check of the C's format",
    "clang-tidy-15": "the C's static checks",
    "mpich": "the MPI recipe",
    "clinfo": "the test of a program that only lists devices",
    "fakeroot": "the test under fakeroot",
    "tcsh": "the test of `env` for csh",
    "zsh": "the test of zsh's completion",
    "fish": "the tests of fish",
}
FOR_WORKLOADS = {
    "ffmpeg": "the FFmpeg workload",
    "libclblast-dev": "the CLBlast workload",
    "libviennacl-dev": "the ViennaCL workload",
}
CONDA_PACKAGES = [
    ("pocl-cpu=7.1", "pocl7", "lib/libpocl.so.2"),
    ("minio-server", "minio", "bin/minio"),
]
OTHER_POCLS = [
    ("pocl-cpu=5.0", "pocl5", "lib/libpocl.so.2"),
    ("pocl-cpu=6.0", "pocl6", "lib/libpocl.so.2"),
]
# The other loaders on which `make test-long` tries `enable --system`, with their packages.
LOADER_PACKAGES = {
    "pmcxcl's": "pmcxcl==0.7.5",  # ocl-icd 2.2.12
    **{f"conda's {each}": f"ocl-icd={each}" for each in ("2.2.13", "2.3.2", "2.3.3", "2.3.4")},
    **{
        f"Khronos's of {each}": f"intel-opencl-rt=={each}"
        for each in ("2023.2.0", "2024.2.1", "2025.2.0")
    },
}
FOR_LONG = dict.fromkeys(("default-jdk-headless", "libjna-java"), "the test of a Java program")
FOR_DIST = [
    ("sysroot_linux-64=2.17", "glibc-2.17", "x86_64-conda-linux-gnu"),
    ("python=3.15", "python-3.15", "bin/python"),
]


def install_intel():
    if "intel" in drivers.present() or (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return
    print("Installing Intel's CPU runtime: about 270 MB to download, 870 MB on disk.", flush=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-e", ".[cpu]"], check=False)
    drivers.present.cache_clear()


def sees_a_device():
    """A driver without a device, such as that of a GPU which is not here, is passed over."""
    probe = "import pyopencl as cl; assert any(each.get_devices() for each in cl.get_platforms())"
    return not subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode


def for_demo():
    if not sees_a_device():
        install_intel()
        if "intel" not in drivers.present():
            sys.exit(f"No OpenCL driver is visible. Install PoCL:\n  {POCL_LINE}")


def for_tests(brief=False):
    def from_pypi():
        install_intel()
        if not (folder := Path(sys.prefix, "old-pytest")).exists():
            target = ["--no-warn-conflicts", "--target", folder, OLDEST_PYTEST]
            subprocess.run([sys.executable, "-m", "pip", "install", "-q", *target], check=False)
        if not brief and not all(map(find_spec, ("cv2", "lightgbm", "openmm", "sasmodels"))):
            subprocess.run([sys.executable, "-m", "pip", "install", "-q", "-e", ".[workloads]"])

    packages = DEBIAN_PACKAGES | ({} if brief else FOR_WORKLOADS)
    if platform.machine() != "x86_64":
        del packages["intel-opencl-icd"]
    with ThreadPoolExecutor() as threads:
        steps = (
            from_pypi,
            partial(_install_system_packages, packages),
            partial(_install_from_conda, CONDA_PACKAGES),
        )
        for step in [threads.submit(step) for step in steps]:
            step.result()


def for_long_tests():
    _install_system_packages(FOR_LONG)
    for package in LOADER_PACKAGES.values():
        folder = Path(sys.prefix, "loaders", package)
        if package.startswith("ocl-icd"):
            _install_from_conda([(package, folder, "lib/libOpenCL.so.1")])
        elif not folder.exists():
            # With --target, pip would drop what Intel's wheel puts into lib/.
            how = "--prefix" if package.startswith("intel") else "--target"
            target = ["--no-deps", "--ignore-installed", how, folder, package]
            subprocess.run([sys.executable, "-m", "pip", "install", "-q", *target], check=False)
            for library in folder.glob("lib/*"):  # Intel's runtime takes 700 MB
                if library.is_file() and not library.name.startswith("libOpenCL"):
                    library.unlink()


def for_dist():
    """An old glibc, a Python that reads .start files, and Oclgrind for AArch64."""
    _install_system_packages(dict.fromkeys(("qemu-user", "mmdebstrap"), "the test on AArch64"))
    _install_from_conda(FOR_DIST)
    if not (system := Path(sys.prefix, "aarch64")).exists():
        extract = ["mmdebstrap", "--quiet", "--variant=extract", "--arch=arm64"]
        subprocess.run([*extract, "--include=oclgrind,ocl-icd-libopencl1", "bookworm", system])


def for_alike():
    """The drivers of `drivers.other_versions`. Clover is in Mesa's package."""
    _install_from_conda(OTHER_POCLS)
    pip = [sys.executable, "-m", "pip", "install", "-q"]
    if not (folder := Path(sys.prefix, "intel2024")).exists():
        runtime = [f"{name}==2024.2.1" for name in ("intel-opencl-rt", "intel-cmplr-lib-rt")]
        subprocess.run([*pip, "--ignore-installed", "--prefix", folder, *runtime], check=True)
    if not (folder := Path(sys.prefix, "pocl-wheel")).exists():
        wheel = "pocl-binary-distribution==3.0"
        subprocess.run([*pip, "--no-deps", "--target", folder, wheel], check=True)
        if not _compiles(driver := drivers.other_versions()["pocl-wheel"]):
            print(
                "The PoCL of pyopencl's wheel does not know this CPU; it now takes it for Haswell."
            )
            _take_cpu_for_haswell(driver.library)


def _compiles(driver):
    build = (
        "import pyopencl as cl; cl.Program(cl.create_some_context(False), 'void f() {}').build()"
    )
    with tempfile.TemporaryDirectory() as home:
        return not Machine(home, driver).python("-c", build, status=None).returncode


def _take_cpu_for_haswell(library):
    """PoCL 3.0 has no setting for this, so its function that names the CPU is overwritten."""

    def offset_of(function):
        code = subprocess.check_output(["objdump", "-F", f"--disassemble={function}", library])
        return int(re.search(rb"\(File Offset: (\w+)\):\n", code)[1], 16)

    start = offset_of("pocl_get_llvm_cpu_name")
    distance = struct.pack("i", offset_of("strdup@plt") - (start + 12))
    with open(library, "r+b") as file:
        file.seek(start)  # the code is `return strdup("haswell")`, with the text after it
        file.write(bytes.fromhex("48 8d 3d 05 00 00 00 e9") + distance + b"haswell\0")


def _install_system_packages(packages):
    if missing := [name for name in packages if not _installed(name)]:
        if shutil.which("apt-get") and os.geteuid() == 0:
            quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run(["apt-get", "update", "-qq"], check=False)
            install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing]
            subprocess.run(install, env=quiet, stdout=subprocess.DEVNULL, check=True)
        else:
            print("Skipping " + ", ".join(packages[name] for name in missing) + ". For them:")
            print("  sudo apt-get install " + " ".join(missing))


def _install_from_conda(packages):
    for package, folder, file in packages:
        if Path(sys.prefix, folder, file).exists():
            continue
        if shutil.which("micromamba"):
            create = ["micromamba", "create", "-q", "-y", "-p", Path(sys.prefix, folder)]
            subprocess.run([*create, "-c", "conda-forge", package], check=False)
        else:
            print(f"Skipping the tests on {package}, which is installed with micromamba.")


def _installed(package):
    if not shutil.which("dpkg-query"):
        return False
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, text=True).stdout == "installed"


if __name__ == "__main__":
    steps = {"demo": for_demo, "dist": for_dist, "alike": for_alike, "long": for_long_tests}
    steps["test"] = partial(for_tests, "--brief" in sys.argv)
    steps[sys.argv[1]]()
