"""An entry serves only the build of the driver that made it. The tests change copies of drivers."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyopencl as cl
import pytest

import progcache
from progcache.system.libraries import Elf
from tests.drivers import trace
from tests.harness import need
from tests.inside import INCLUDING, KERNEL, SEES_NAN, build, context, kernel_of, seen, status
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
    assert on("pocl", PROGCACHE_REMOTE=tmp_path).build(code) == (1, "hit")
    assert usual.build(code) == (1, "hit")


@pytest.fixture
def two_builds(on):
    """Makes machines with two builds of Oclgrind. The second has another build id."""
    first = on("oclgrind")
    files = files_of(first)
    library = use_copy(first, files[:1], first.home / "copy")
    build_id = Elf(str(library)).build_id
    library.write_bytes(library.read_bytes().replace(build_id, build_id[::-1]))
    shutil.copytree(
        files[0].parent,
        library.parent,
        dirs_exist_ok=True,
        symlinks=True,
        ignore=shutil.ignore_patterns(library.name),
    )
    other = {"OCL_ICD_VENDORS": first.env["OCL_ICD_VENDORS"]}
    return lambda **variables: (on("oclgrind", **variables), on("oclgrind", **variables | other))


def linked():
    progcache.install()
    compiled = cl.Program(context(), INCLUDING).compile()
    return [status(compiled), *seen(cl.link_program(context(), [compiled]))]


def outcomes(*machines, **options):
    return [each.build(kernel_of(1), **options)[1] for each in machines]


def test_two_builds_of_a_driver_share_a_store(two_builds, tmp_path, program):
    a, b = two_builds(PROGCACHE_DIR=tmp_path / "store")
    assert outcomes(a, b, a, b) == ["miss first-seen", CHANGED, "hit", "hit"]
    for machine in (a, b):
        machine.write("v.h", "#define V 4\n")
    found = [machine.call(linked) for machine in (b, a, b, a)]
    assert found[1:] == [[CHANGED, 4, CHANGED], *[["hit", 4, "hit"]] * 2]
    for machine in (a, b):
        machine.cli("run", program("special"), "starting_a_child")
    for machine in (a, b):
        machine.cli("run", "--require-hits", program("special"), "starting_a_child")
    assert len(a.json("list")["entries"]) == 8


def test_the_second_build_hits_after_the_first_ones_entry_has_gone(two_builds):
    a, b = two_builds()
    b.env["PROGCACHE_DIR"] = a.store
    outcomes(a)
    ((first,),) = a.sql("SELECT key FROM entries")
    outcomes(b)
    a.sql("DELETE FROM binaries WHERE key = ?", first)
    assert outcomes(b) == ["hit"]


def test_warm_adds_the_second_builds_entry(two_builds):
    a, b = two_builds()
    b.env["PROGCACHE_DIR"] = a.store
    outcomes(a)
    assert [b.json("warm")["stored"] for _ in range(2)] == [1, 0]
    assert outcomes(a, b) == ["hit", "hit"]


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.slow
def test_two_builds_of_a_driver_share_a_bundle_and_an_import(two_builds, tmp_path, is_signed):
    bundle, key, trust = tmp_path / "app.bundle", tmp_path / "key", {}
    makers = two_builds()
    if is_signed:
        makers[0].cli("keygen", key)
        trust = {"PROGCACHE_TRUSTED_KEYS": Path(f"{key}.pub").read_text().strip()}
    signing = {"PROGCACHE_SIGNING_KEY": key} if is_signed else {}
    outcomes(*makers)
    assert [each.json("export", bundle, env=signing)["entries"] for each in makers * 2] == [
        1,
        2,
        2,
        2,
    ]
    assert outcomes(*two_builds(PROGCACHE_BUNDLES=bundle, **trust)) == ["hit", "hit"]

    own = [each.work / "own.bundle" for each in makers]
    for machine, path in zip(makers, own, strict=True):
        machine.cli("export", path, env=signing)
    users = two_builds(PROGCACHE_DIR=tmp_path / "store", **trust)
    assert [users[0].json("import", *own)["added"] for _ in range(2)] == [2, 0]
    assert outcomes(*users) == ["hit", "hit"]


@pytest.mark.parametrize("kind", ["folder", "postgres"])
@pytest.mark.parametrize("how", ["upload", "push"])
@pytest.mark.slow
def test_two_builds_of_a_driver_share_a_shared_store(two_builds, tmp_path, request, kind, how):
    remote = {"PROGCACHE_REMOTE": tmp_path}
    if kind == "postgres":
        server = request.getfixturevalue("server")
        remote = {"PROGCACHE_REMOTE": server.url(server.new_database())}
    makers = two_builds()
    makers[0].cli("remote", "init", env=remote)
    if how == "push":
        outcomes(*makers)
        pushed = [each.json("remote", "push", env=remote)["uploaded"] for each in makers * 2]
        assert pushed == [1, 1, 0, 0]
    else:
        assert outcomes(*makers, env=remote) == ["miss first-seen", CHANGED]
    # In one store, the entries come in the other order than in the shared store.
    a, b = two_builds(PROGCACHE_DIR=tmp_path / "local")
    assert outcomes(b, a, env=remote) + outcomes(a, b) == ["hit"] * 4
    assert a.json("verify")["damaged"] == []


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
    usual, special = on("intel", PROGCACHE_DIR=machine.store), program("special")
    usual.build(kernel_of(1))
    run(usual, special, "saving")
    assert machine.build(kernel_of(1)) == (1, "hit")

    before = compiler.stat()
    with compiler.open("r+b") as file:
        file.seek(file.read().index(b"expected expression"))
        file.write(b"E")
    os.utime(compiler, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [machine.build(kernel_of(1)) for _ in range(2)] == [(1, CHANGED), (1, "hit")]
    run(machine, special, "saving")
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
    assert values(run(machine, program("special"), "header_on_the_path", SOURCE=SEES_NAN)) == [0]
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
