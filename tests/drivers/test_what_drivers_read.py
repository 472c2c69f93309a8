"""Whatever a driver reads is in the key, or in its build's digest, or is listed as harmless."""

import re
import shutil
from pathlib import Path

import pytest

from progcache import drivers
from progcache.layer import compiling
from progcache.system.environment import SETTINGS_FILES
from tests.conftest import EVERY_DRIVER, OTHER_VERSIONS, WITHOUT_GPU
from tests.drivers import trace
from tests.harness import need


@pytest.fixture
def watched(on, make, program):
    def watch(driver):
        need(shutil.which("strace"), "strace")
        machine = on(driver, TMPDIR="/tmp")  # which the lists of harmless files name
        show_getenv = make("show_getenv.so", "-D_GNU_SOURCE", "-shared", "-fPIC", "show_getenv.c")
        found = trace.watch(machine, program("searching"), show_getenv)
        return found, machine, trace.Covered(*machine.call(trace.covered))

    return watch


@pytest.mark.core
@pytest.mark.parametrize("driver", [*EVERY_DRIVER, *OTHER_VERSIONS, *WITHOUT_GPU])
def test_all_that_a_driver_reads_is_accounted_for(watched, driver):
    found, machine, covers = watched(driver)
    assert any(path.endswith("angled.h") for path in found.files) and len(found.variables) > 20
    unexplained = trace.unexplained(
        found, machine, covers, drivers.driver_in(covers.library, covers.platform)
    )
    assert not unexplained, "\n".join(unexplained)


def test_the_trace_shows_what_a_row_leaves_out(watched):
    found, machine, covers = watched("intel")
    row = drivers.INTEL_CPU._replace(option_variables="", settings_files=())
    covers = covers._replace(
        build_files=[path for path in covers.build_files if not path.endswith("cllibrary.rtl")],
        include_dirs=[path for path in covers.include_dirs if path != "include"],
    )
    assert set(trace.unexplained(found, machine, covers, row)) == {
        *("variable OPENCL_PROGRAM_COMPILE_OPTIONS", "file ./cl.cfg"),
        *(f"file ./include/{name}" for name in ("quoted.h", "angled.h")),
        f"file {Path(covers.library).with_name('cllibrary.rtl')}",
    }


def test_both_doors_note_every_settings_file():
    in_rows = {name for row in drivers.ROWS for name in row.settings_files}
    in_c = re.search(r"files\[\] = \{(.*)\}", Path(compiling.SOURCES, "steering.c").read_text())
    assert in_rows == set(SETTINGS_FILES) == set(re.findall(r'"(.*?)"', in_c[1]))
