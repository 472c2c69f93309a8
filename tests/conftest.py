"""Tests use real drivers, SQLite and servers, in separate processes.

Faked are a wrong clock, a full server (by a trigger), a server's passing faults (by a relay),
another machine (by an odd name for loopback), a driver that refuses its own binaries, other CPUs,
network mounts, an old SQLite, a driver of OpenCL 1.1, a PoCL with another memory layout, a driver's
table that cannot be written, a GPU in exclusive mode, and a driver without a row.
A container is a real PID namespace, without a container engine. A full disk is a small tmpfs, where
one may be mounted. `sudo` is root with SUDO_UID set.
"""

import compileall
import os
import shutil
import signal
import subprocess
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from progcache.layer import compiling
from progcache.system.environment import LAYER_LIBRARY
from tests.harness import WINDOWS, Computer, need
from tests.layer.native import PROGRAMS, WARNINGS
from tests.release import history
from tools import drivers, postgres, servers
from tools.machine import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

LESSER = ("rusticl", "oclgrind")
EVERY_DRIVER = list(dict.fromkeys(["intel", *["pocl"] * (not WINDOWS), *drivers.present()]))
# On these, `make test` repeats only the core tests. PoCL is the first driver where Intel is absent.
FURTHER = (*LESSER, "pocl") if "intel" in drivers.present() else LESSER
OTHER_VERSIONS = list(drivers.OTHER_VERSIONS)
# These are tested even if they are absent, so that `make test-gpu-drivers` then fails.
ASKED_FOR = {"rocm", "radeon"}.intersection(os.getenv("PROGCACHE_TEST_DRIVERS", "").split(","))
WITHOUT_GPU = list(dict.fromkeys(["intel-gpu", *drivers.without_gpu(), *sorted(ASKED_FOR)]))
# pytest would reuse a removed folder's name, where the last test's worker may still look.
_HOMES = count()


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "progcache", quiet=1)
        # A background job ignores Ctrl-C, and would pass that on to the programs under test.
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption(
        "--brief",
        action="store_true",
        help="for CI: no slow tests, fewer cases, and fewer tests on the slow and lesser drivers",
    )
    parser.addoption(
        "--part",
        choices=("main", "repeats", "long", "all"),
        default="main",
        help="`make alike` runs the repeats on further drivers, and `make test-long` the long ones",
    )


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def is_brief(item):
    given = parameters_of(item)
    if item.get_closest_marker("slow"):
        return False
    repeats_on_pocl = "pocl" in (given.get("each"), given.get("major"))
    if repeats_on_pocl or any(value in LESSER for value in given.values()):
        return item.get_closest_marker("core")
    return True


def without_further_cases(items):
    seen = set()
    for item in items:
        test = item.path, item.originalname
        if test not in seen or not item.get_closest_marker("one_case"):
            yield item
        seen.add(test)


def part_of(item):
    given = parameters_of(item)
    driver = given.get("major" if "workload" in given else "each")
    if (
        item.get_closest_marker("repeat")
        or any(value in ("pocl7", *OTHER_VERSIONS) for value in given.values())
        or (driver in FURTHER and not item.get_closest_marker("core"))
    ):
        return "repeats"
    is_long = item.get_closest_marker("long") or given.get("workload", "loopy") != "loopy"
    return "long" if is_long else "main"


def pytest_collection_modifyitems(config, items):
    wanted = [item for item in items if config.getoption("part") in ("all", part_of(item))]
    if config.getoption("brief"):
        wanted = list(without_further_cases(filter(is_brief, wanted)))
    config.hook.pytest_deselected(items=list(set(items) - set(wanted)))
    items[:] = wanted
    items.sort(key=lambda item: item.path.name != "test_workloads.py")  # the longest go first


@pytest.fixture
def on(tmp_path_factory):
    """Makes a machine with the first of these drivers that is present, or with none."""
    machines = []

    def make(*names, **variables):
        known = drivers.present() | drivers.other_versions() | drivers.without_gpu()
        here = [known[name] for name in names if name in known]
        need(here or not names, f"the driver {' or '.join(names)}")
        home = tmp_path_factory.mktemp(f"m{next(_HOMES)}", numbered=False)
        quiet = {
            "PYTHONWARNINGS": "ignore::UserWarning",  # pyopencl warns about any build log
            "OPENBLAS_NUM_THREADS": "1",  # NumPy's idle threads cost each process 0.2 s of CPU
        }
        machines.append(Computer(home, next(iter(here), None), **(quiet | variables)))
        return machines[-1]

    yield make
    for machine in machines:
        machine.remove()


@pytest.fixture
def another(on):
    """Makes machines for tests that any driver would pass. The driver's binary is free to get."""
    return lambda **variables: on("oclgrind", "intel", "nvidia", **variables)


@pytest.fixture
def machine(another):
    return another()


@pytest.fixture
def shared_caches(request, tmp_path_factory):
    """Under --brief, tests share PoCL's own cache, as most compile the same few kernels.

    A machine stops sharing it after `empty_driver_caches`.
    """
    if not request.config.getoption("brief"):
        return lambda driver: {}
    run = tmp_path_factory.getbasetemp()
    return lambda driver: {"POCL_CACHE_DIR": str(run / driver)}


@pytest.fixture(params=EVERY_DRIVER)
def each(request, on, shared_caches):
    return on(request.param, **shared_caches(request.param))


@pytest.fixture(params=[name for name in EVERY_DRIVER if name in drivers.MAJOR])
def major(request, on):
    """Intel's binary is free, PoCL's comes from the worker, and the worker improves NVIDIA's."""
    return on(request.param)


@pytest.fixture
def pocl(on, shared_caches):
    return on("pocl", "pocl7", **shared_caches("pocl"))


@pytest.fixture(scope="session")
def releases(tmp_path_factory):
    """Unpacks each earlier release, and returns the folders by the release's name."""
    return {
        name: history.unpack(tmp_path_factory.mktemp("release"), name) for name in history.COMMITS
    }


@pytest.fixture(scope="session")
def server():
    need(postgres.programs_directory(), "PostgreSQL")
    with closing(postgres.Server()) as started:
        yield started


@pytest.fixture(scope="session")
def minio():
    need(servers.minio_program(), "MinIO")
    with closing(servers.Minio()) as started:
        yield started


@pytest.fixture(scope="session")
def make(tmp_path_factory):
    """Compiles C once for all of pytest's processes, and returns the output's path."""
    from filelock import FileLock  # only the tests of the layer need it

    need(shutil.which("cc") and Path("/usr/include/CL/cl_layer.h").exists(), "OpenCL's headers")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if base.name.startswith("popen-") else base) / "native"

    def compiled(name, *arguments):
        target = folder / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():
                command = ["cc", "-g", "-O1", *WARNINGS, *arguments, "-o", target]
                subprocess.run(command, check=True, cwd=PROGRAMS)
        return target

    return compiled


@pytest.fixture(scope="session")
def program(make):
    def compiled(name, sanitizer=""):
        flags = [f"-fsanitize={sanitizer}"] * bool(sanitizer)
        sources = (f"{name}.c", "common.c", "-lOpenCL")
        return make(f"with-{sanitizer}/{name}", *compiling.flags(), *flags, *sources)

    return compiled


@pytest.fixture(scope="session")
def variant(make):
    """Builds the layer with other compiler flags or limits."""

    def compiled(name, *flags, **limits):
        arguments = (*compiling.flags(**limits), *compiling.LIBRARY_FLAGS, *compiling.files(".c"))
        return make(f"{name}/{LAYER_LIBRARY}", *flags, *arguments)

    return compiled
