"""The OpenCL drivers on this machine, and how to make a process see just one."""

import ctypes
import glob
import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
PREFIX = glob.escape(os.environ.get("PROGCACHE_TEST_PREFIX", sys.prefix))  # where drivers are
MAJOR = ("intel", "pocl", "nvidia")
COMPUTES_NOTHING = ("PROGCACHE_TEST_COMPUTES_NOTHING", "1")  # tells the test programs
# The libraries of the drivers that only `make alike` uses.
OTHER_VERSIONS = {
    "pocl5": os.path.join(PREFIX, "pocl5", "lib", "libpocl.so.2"),
    "pocl6": os.path.join(PREFIX, "pocl6", "lib", "libpocl.so.2"),
    "pocl-wheel": os.path.join(PREFIX, "pocl-wheel", "pyopencl", ".libs", "libpocl*.so"),
    "intel2024": os.path.join(PREFIX, "intel2024", "lib", "libintelocl.so"),
    "clover": "/usr/lib/*/libMesaOpenCL.so.1",
}


class Driver(NamedTuple):
    name: str
    library: str
    variables: tuple = ()

    @property
    def is_pocl(self):
        return self.name.startswith("pocl")

    @property
    def family(self):
        """The name without its version."""
        same = {"intel2024": "intel", "radeon": "rusticl"}
        return "pocl" if self.is_pocl else same.get(self.name, self.name)

    @property
    def computes(self):
        return COMPUTES_NOTHING not in self.variables

    def environment(self, scratch):
        if sys.platform == "win32":
            return {}
        vendors = Path(scratch, f"vendors-{self.name}")
        vendors.mkdir(parents=True, exist_ok=True)
        (vendors / "driver.icd").write_text(self.library + "\n")
        # The CUDA toolkit's loader needs the slash.
        return {"OCL_ICD_VENDORS": f"{vendors}/", **dict(self.variables)}


@cache
def present():
    """Returns the drivers by name. PROGCACHE_TEST_DRIVERS, a list with commas, narrows them."""
    if sys.platform == "win32":  # the one that tools/wine-setup registers
        return {"intel": Driver("intel", "")}
    found = {}

    def add(name, pattern, variables=()):
        for library in glob.glob(pattern)[:1]:
            found[name] = Driver(name, library, variables)

    if _loads("libnvidia-opencl.so.1"):
        found["nvidia"] = Driver("nvidia", "libnvidia-opencl.so.1")
    # The .icd file in Intel's wheel names a path on the machine that built it.
    add("intel", os.path.join(PREFIX, "lib", "libintelocl.so"))
    for icd in sorted(SYSTEM_VENDORS.glob("*.icd")):
        mesa = (("LP_CL", "1"), ("RUSTICL_ENABLE", "llvmpipe")) if icd.stem == "rusticl" else ()
        library = icd.read_text().strip()
        # Go by the library's name: Intel's CPU runtime and GPU driver both bring an intel.icd.
        for name, file in (
            ("intel", "libintelocl"),
            ("pocl", "libpocl"),
            ("rusticl", "libRusticl"),
        ):
            if os.path.basename(library).startswith(file):
                found.setdefault(name, Driver(name, library, mesa))
    add("pocl7", os.path.join(PREFIX, "pocl7", "lib", "libpocl.so.2"))
    add("oclgrind", "/usr/lib/oclgrind/liboclgrind-rt-icd.so")
    return _wanted(found)


@cache
def other_versions():
    """Those of OTHER_VERSIONS that are here, by name."""
    found = {
        name: Driver(name, library, (("LP_CL", "1"),) if name == "clover" else ())
        for name, pattern in OTHER_VERSIONS.items()
        for library in glob.glob(pattern)[:1]
    }
    return _wanted(found)


@cache
def without_gpu():
    """The drivers of GPUs that are not here, by name. They compute nothing."""
    # With these variables, Intel's driver writes the GPU's commands to a file.
    intel = {"NEOReadDebugKeys": "1", "SetCommandStreamReceiver": "1"}
    radeon = {"RUSTICL_ENABLE": "radeonsi", "LD_PRELOAD": "libamdgpu_noop_drm_shim.so"}
    ways = [
        ("intel-gpu", "libigdrcl.so", intel | {"ProductFamilyOverride": "tgllp"}),
        ("rocm", "libamdocl64.so", {"PROGCACHE_TEST_OFFLINE_DEVICE": "gfx1030"}),
    ]
    if glob.glob(f"/usr/lib/*/{radeon['LD_PRELOAD']}"):
        ways.append(("radeon", "libRusticlOpenCL.so.1", radeon | {"AMDGPU_GPU_ID": "navi21"}))
    libraries = [icd.read_text().strip() for icd in sorted(SYSTEM_VENDORS.glob("*.icd"))]
    found = {
        name: Driver(name, library, (*variables.items(), COMPUTES_NOTHING))
        for name, file, variables in ways
        for library in libraries
        if os.path.basename(library) == file
    }
    return _wanted(found)


def _wanted(found):
    only = os.environ.get("PROGCACHE_TEST_DRIVERS")
    return {name: driver for name, driver in found.items() if not only or name in only.split(",")}


def _loads(library):
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
