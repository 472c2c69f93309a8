"""What drivers find in this process: variables, settings files, OpenCL layers and the CPU's name.

Drivers read variables and settings files once and keep the values. So we take a snapshot as soon as
pyopencl and progcache are both imported, and compare with it later.
"""

from __future__ import annotations

import sys

from progcache.system.files import content_of
from progcache.unpatched import copy_of, current_variables, os

# Drivers look for these in the working directory. layer/c/steering.c has the same list.
SETTINGS_FILES = ("cl.cfg", "igdrcl.config", "neo.config")


class Start:
    """The variables and settings files at the snapshot, and which of them have changed."""

    def __init__(self, variables: dict[str, str], settings: dict[str, bytes]) -> None:
        self.variables = variables
        self.settings = settings  # the content of each settings file that was there
        self.changed: set[str] = set()  # names that differed from the snapshot at a driver call
        # Names that changed between the start of the process and the snapshot. A driver that was
        # loaded before the snapshot may have read their earlier values.
        self.earlier: set[str] = set()
        self.memory_map = b""  # shows which drivers were loaded; empty if `earlier` is empty
        self._changed_before: dict[str, set[str]] = {}  # by platform

    def note_start_of(self, platform: str) -> None:
        """Call this once the platform's driver has listed its devices, and so has started."""
        self._changed_before.setdefault(platform, self.changed.copy())

    def changed_before_start_of(self, platform: str) -> set[str]:
        return self._changed_before.get(platform, self.changed)

    def assume_changes(self) -> None:
        self.changed |= {*SETTINGS_FILES, *self.variables}

    def differences(self, variables: dict[str, str], settings: dict[str, bytes]) -> set[str]:
        """The names of the variables and files that differ from the snapshot."""
        pairs = variables.items() ^ self.variables.items(), settings.items() ^ self.settings.items()
        return {name for each in pairs for name, _ in each}


at_start = Start({}, {})


def settings_in(directory: str) -> dict[str, bytes]:
    found = {}
    for name in SETTINGS_FILES:
        path = f"{directory or os.curdir}/{name}"
        # This runs for every build, and `access` reports a missing file without a costly exception.
        if os.access(path, os.F_OK) and os.path.isfile(path):
            try:
                found[name] = content_of(path)
            except OSError:  # with random content it counts as changed, so builds are bypasses
                found[name] = os.urandom(16)
    return found


def variables_in(block: bytes) -> dict[str, str]:
    """Parses NUL-terminated NAME=VALUE strings. As in getenv, a name's first value wins."""
    pairs = [variable.partition("=") for variable in os.fsdecode(block).split("\0")]
    return {name: value for name, equals, value in reversed(pairs) if equals}


def of_this_process(name: str) -> bytes:
    """Reads a file in /proc/self, on Linux only. Under Wine that path leads to another process."""
    return content_of(f"/proc/self/{name}") if sys.platform == "linux" else b""


def take_snapshot() -> None:
    at_start.variables, at_start.settings = current_variables(), settings_in("")
    try:
        _compare_with_the_processes_start()
    except OSError:  # out of descriptors or memory, so assume that everything has changed
        at_start.assume_changes()


def _compare_with_the_processes_start() -> None:
    if first := variables_in(of_this_process("environ")):
        # Python and pyopencl set these themselves, and no driver reads them.
        first |= {n: os.environ[n] for n in ("LC_CTYPE", "PYOPENCL_HOME") if n in os.environ}
        at_start.earlier = at_start.differences(first, settings_in(first.get("PWD", "")))
        if at_start.earlier:
            at_start.memory_map = of_this_process("maps")


LAYER_LIBRARY = "libprogcache_layer.so"
LAYERS_VARIABLE = "OPENCL_LAYERS"
LAYER_FOLDER_VARIABLE = "OPENCL_LAYER_PATH"
# Loaders load the libraries in these lists: some read the first, some the second, and some both.
LOADERS_LISTS = (LAYERS_VARIABLE, "OCL_ICD_FILENAMES")
LOADER_LINKS = "progcache-loaders"  # a folder of the user's caches; see layer/loaders.py
# `enable --system` writes these. The first names the layer, and the second its helper's Python.
MACHINE_ICD = "/etc/OpenCL/vendors/progcache.icd"
MACHINE_FILE = "/etc/OpenCL/progcache-helper"


def machine_wide_layer() -> str:
    """The path that `enable --system` has given the loaders, or ""."""
    is_there = os.access(MACHINE_ICD, os.F_OK)  # quicker than an exception, and every hit asks
    return os.fsdecode(content_of(MACHINE_ICD)).strip() if is_there else ""


def hiding_the_machines_icd() -> str:
    """The variable that makes loaders read a folder without `MACHINE_ICD`, or ""."""
    for name in filter(os.getenv, ("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH")):
        if not os.path.exists(os.path.join(os.environ[name], os.path.basename(MACHINE_ICD))):
            return name
    return ""


def users_libraries(environment: dict[str, str]) -> str:
    """LD_LIBRARY_PATH, less the links to a loader that an earlier `run` or `env` added."""
    folders = environment.get("LD_LIBRARY_PATH", "").split(":")
    return ":".join(each for each in folders if f"/{LOADER_LINKS}/" not in each)


def listed_in(environment: dict[str, str], name: str, *, ours: bool) -> list[str]:
    """Our layer, or all else, in one of the `LOADERS_LISTS`."""
    paths = filter(None, environment.get(name, "").split(os.pathsep))
    return [path for path in paths if (os.path.basename(path) == LAYER_LIBRARY) == ours]


def is_boot_folder(path: str) -> bool:
    """Whether `run` or `env` of some installation has put this folder on PYTHONPATH."""
    return path.endswith(os.path.join(os.sep, "progcache", "hook", "boot"))


def is_layer_on(environment: dict[str, str]) -> bool:
    return bool(listed_in(environment, LAYERS_VARIABLE, ours=True))


def without_our_layer(environment: dict[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if name not in LOADERS_LISTS}
    for name in LOADERS_LISTS:
        if others := listed_in(environment, name, ours=False):
            kept[name] = os.pathsep.join(others)
    return kept


def other_layers(environment: dict[str, str]) -> list[str]:
    """The layers that a loader may load besides ours: libraries, and files that name one."""
    found = listed_in(environment, LAYERS_VARIABLE, ours=False)
    folder = environment.get(LAYER_FOLDER_VARIABLE) or "/etc/OpenCL/layers"
    if os.access(folder, os.R_OK) and os.path.isdir(folder):
        found += [os.path.join(folder, n) for n in sorted(os.listdir(folder)) if n.endswith(".lay")]
    return found


def cpu_name() -> str:
    """A name that tells CPU generations apart, for systems without /proc."""
    if sys.platform == "darwin":  # on macOS, `platform.processor` is only ever "arm" or "i386"
        subprocess = copy_of("subprocess")
        ask = ["/usr/sbin/sysctl", "-n", "hw.machine", "machdep.cpu.brand_string"]
        answer = subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return " ".join(os.fsdecode(answer.stdout).split())
    import platform

    return f"{platform.machine()} {platform.processor()}"
