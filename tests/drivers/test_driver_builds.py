"""An entry serves only the build of the driver that made it. The tests change copies of drivers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from progcache.system.libraries import Elf
from tests.drivers import trace
from tests.harness import need
from tests.inside import KERNEL, SEES_NAN, build, context, kernel_of, seen, status
from tests.layer.native import counts, run, start, values
from tests.release import history
from tools.machine import finish

CHANGED = "miss driver-changed"


def files_of(machine):
    return list(map(Path, trace.Covered(*machine.call(trace.covered)).build_files))


def use_copy(machine, files, root):
    """Switches the machine to a copy of its driver under `root`. Returns the copied library."""
    for path in files:
        (copy := root / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    library = root / files[0].relative_to("/")
    machine.env |= machine.driver._replace(library=str(library)).environment(root)
    return library


@pytest.fixture
def pocl_copy(on):
    """A machine on a copy of PoCL, and the header that every build there includes."""
    machine = on("pocl")
    use_copy(machine, [p for p in files_of(machine) if "pocl" in str(p)], machine.home / "copy")
    return machine, next(machine.home.glob("copy/**/_kernel.h"))


@pytest.fixture
def intel_copy(on):
    machine = on("intel", PROGCACHE_BACKGROUND=0)
    files = files_of(machine)
    library = use_copy(machine, files, machine.home / "copy")
    for path in files[0].parent.glob("lib*.so*"):
        if not library.with_name(path.name).exists():
            library.with_name(path.name).symlink_to(path)
    return machine, library


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


@pytest.mark.slow
def test_a_mended_header_of_the_driver_is_a_miss_at_home_and_in_the_fleet(pocl_copy, on, tmp_path):
    machine, header = pocl_copy
    machine.env["PROGCACHE_REMOTE"] = tmp_path
    code = "#ifndef V\n#define V 1\n#endif\n" + KERNEL
    assert machine.build(code) == (1, "miss first-seen")
    usual = on("pocl", PROGCACHE_REMOTE=tmp_path)
    assert usual.build(code) == (1, "hit")  # the same packages at other paths
    assert usual.sql("SELECT origin, signer FROM binaries") == [("fetched", None)]

    append(header, "#define V 2\n")
    assert [machine.build(code) for _ in range(2)] == [(2, CHANGED), (2, "hit")]
    assert on("pocl", PROGCACHE_REMOTE=tmp_path).build(code) == (1, CHANGED)
    assert machine.json("remote", "push")["uploaded"] == 1
    machine.cli("export", "app.bundle")
    assert usual.json("import", machine.work / "app.bundle")["added"] == 1
    assert usual.build(code)[0] == 1


def test_a_driver_that_changes_under_a_running_program_is_a_bypass(pocl_copy):
    machine, header = pocl_copy
    code = "#ifndef V\n#define V 1\n#endif\n" + KERNEL
    machine.build(code)

    def app():
        os.utime(header)  # which changes nothing
        first = seen(build(code))
        append(header, "#define V 2\n")
        return first, seen(build(code))

    assert machine.call(app) == ((1, "hit"), (2, "bypass unknown-driver"))


def test_a_library_that_is_replaced_between_two_native_builds_is_recorded_as_loaded(
    pocl_copy, program
):
    machine, _ = pocl_copy
    library = next(machine.home.glob("copy/**/libpocl.so*"))
    original, build_id = library.read_bytes(), Elf(str(library)).build_id
    running = start(machine, program("late"), "releasing", "pause_here", "setting", "linking")
    assert "== pause_here\n" in running.stdout
    os.replace(machine.write("new", original.replace(build_id, build_id[::-1])), library)
    finish(running, stdin="\n")
    made_with = machine.sql("SELECT DISTINCT substr(facts, 1, 37) FROM binaries")
    assert len(made_with) == 1 and machine.stats("entries") == (3,)


def test_a_library_that_is_replaced_after_it_was_loaded_is_a_bypass(pocl_copy):
    machine, _ = pocl_copy
    library = str(next(machine.home.glob("copy/**/libpocl.so*")))

    def app():
        context()
        os.replace(shutil.copy(library, "new"), library)
        return seen(build(kernel_of(1)))

    assert machine.call(app) == (1, "bypass unknown-driver")


@pytest.mark.slow
def test_a_compiler_without_a_build_id_counts_by_every_byte_at_both_doors(intel_copy, on, program):
    machine, library = intel_copy
    compiler = next(p for p in library.parent.glob("libcommon_clang.so.*") if not p.is_symlink())
    assert not Elf(str(compiler)).build_id
    usual, same = on("intel", PROGCACHE_DIR=machine.store), program("same")
    usual.build(kernel_of(1))
    run(usual, same, "saving")
    assert machine.build(kernel_of(1)) == (1, "hit")

    before = compiler.stat()
    with compiler.open("r+b") as file:
        file.seek(file.read().index(b"expected expression"))
        file.write(b"E")
    os.utime(compiler, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [machine.build(kernel_of(1)) for _ in range(2)] == [(1, CHANGED), (1, "hit")]
    run(machine, same, "saving")
    assert counts(machine) == (2, 4, 0)


@pytest.mark.slow
def test_settings_beside_the_driver_also_outdate_a_releases_entry(intel_copy, releases, program):
    machine, library = intel_copy
    old = history.importing_from(releases[history.LAST], machine)
    assert machine.build(SEES_NAN, env=old) == (1, "miss first-seen")
    settings = library.with_name("cl.cfg")
    shipped = settings.read_text()
    settings.write_text(shipped.replace("RELAXED_MATH = False", "RELAXED_MATH = True"))
    assert machine.build(SEES_NAN) == (0, "miss variable-changed")
    assert values(run(machine, program("same"), "header_on_the_path", SOURCE=SEES_NAN)) == [0]
    settings.write_text(shipped)
    assert machine.build(SEES_NAN) == (1, "hit")


def test_intels_compiler_is_upgraded_without_its_runtime(on):
    machine = on("intel-gpu", PROGCACHE_BACKGROUND=0)
    compiler = next(path for path in files_of(machine) if path.name.startswith("libigc."))
    content, build_id = compiler.read_bytes(), Elf(str(compiler)).build_id
    assert f"Build ID: {build_id.hex()}\n" in subprocess.check_output(
        ["readelf", "-n", compiler], text=True
    )

    def built():
        return machine.call(lambda: status(build(kernel_of(1))))

    assert built() == "miss first-seen"
    machine.env["LD_LIBRARY_PATH"] = machine.write("new/libigc.so.1", content).parent
    assert built() == "hit"
    machine.write("new/libigc.so.1", content.replace(build_id, build_id[::-1]))
    assert [built(), built()] == [CHANGED, "hit"]


@pytest.mark.slow
def test_condas_pocl_in_another_environment_hits(on):
    """conda writes each environment's path into the library, which has no build id."""
    machine, micromamba = on("pocl7"), need(shutil.which("micromamba"), "micromamba")
    machine.build(kernel_of(1))
    first, second = Path(machine.driver.library).parents[1], machine.home / "another-environment"
    listed = subprocess.check_output([micromamba, "env", "export", "--explicit", "-p", first])
    packages = machine.write("packages.txt", listed)
    subprocess.run(
        [micromamba, "create", "-qy", "-p", second, "-f", packages], check=True, stdout=sys.stderr
    )
    library = second / "lib" / "libpocl.so.2"
    assert library.read_bytes() != Path(machine.driver.library).read_bytes()
    machine.env |= machine.driver._replace(library=str(library)).environment(second)
    assert machine.build(kernel_of(1)) == (1, "hit")
