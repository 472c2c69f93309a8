"""`enable --system`, in a mount namespace, for root and for another user."""

import os
import shutil
from pathlib import Path

import pytest

from progcache.system.environment import LAYER_LIBRARY, MACHINE_FILE, MACHINE_ICD
from tests.harness import need
from tests.layer.native import values, wheel_with_old_loader
from tests.layer.test_reach import LOADERS, PYOPENCL, link_loader, loader_path
from tools import drivers, whole_machine
from tools.machine import ROOT
from tools.prepare import LOADER_PACKAGES
from tools.whole_machine import HOME, PREFIX, USER, VENDORS, WholeMachine

REACH = ("/mnt/reach", "every_platform")
WORKLOADS = ROOT / "benchmarks" / "workloads"


@pytest.fixture
def bare(tmp_path, program):
    """It has no driver yet."""
    if not whole_machine.is_possible():
        pytest.skip("only root can make a mount namespace with two users")
    with WholeMachine(tmp_path) as machine:
        machine.put(program("reach"), REACH[0])
        yield machine


def present(*names):
    found = [drivers.present()[name] for name in names if name in drivers.present()]
    return need(found, f"the driver {' or '.join(names)}")


@pytest.fixture
def enabled(bare):
    bare.add_driver(present("oclgrind", "nvidia", "intel")[0])
    assert bare.cli("enable", "--system").stderr == ""
    return bare


def problems(machine, **options):
    findings = machine.json("doctor", status=1, **options)["findings"]
    return [each["detail"] for each in findings if each["status"] == "problem"]


def put_ours(machine, place):
    """Loaders read the files in the folder's order, which on this disk follows their age."""
    names = [name for name in os.listdir(machine.path(VENDORS)) if name != "progcache.icd"]
    position = {"first": 0, "between": 1, "last": len(names)}[place]
    names.insert(position, "progcache.icd")
    for _ in range(2):
        for name in names:
            text = (file := machine.path(f"{VENDORS}/{name}")).read_text()
            file.unlink()
            file.write_text(text)
        names = names if os.listdir(machine.path(VENDORS)) == names else names[::-1]
    assert os.listdir(machine.path(VENDORS)).index("progcache.icd") == position


OTHER_LOADERS = [pytest.param(name, marks=pytest.mark.long) for name in LOADER_PACKAGES]


@pytest.mark.parametrize("loader", [*LOADERS[:3], *OTHER_LOADERS])
@pytest.mark.slow
def test_every_loader_keeps_its_platforms_and_each_user_has_a_store(bare, loader):
    pocl = "pocl" if loader == "conda's 2.3.3" else "pocl7"  # that pair crashes without us too
    here = present("nvidia", "intel", "oclgrind", pocl, "pocl")[:3]
    for driver in here:
        bare.add_driver(driver)
    link_loader(loader, bare.path("/mnt/loader"))
    variables = {"LD_LIBRARY_PATH": "/mnt/loader", "PATH": os.defpath}  # PoCL 7 looks for ld
    if loader.startswith("conda's"):  # it reads a folder of its environment, which links to ours
        variables["OCL_ICD_VENDORS"] = VENDORS
    expected = bare.run(*REACH, env=variables)
    assert values(expected.stdout) == [31] * len(here)
    bare.cli("enable", "--system")
    for place, user in (("first", USER), ("last", USER), ("between", 0), ("last", 0)):
        put_ours(bare, place)
        done = bare.run(*REACH, env=variables, user=user)
        assert (done.stdout, done.stderr) == (expected.stdout, expected.stderr), place
    assert bare.counts() == bare.counts(USER) == (len(here), len(here), 0)
    assert bare.path(f"{HOME}/.cache/progcache/store.sqlite").stat().st_uid == USER


def test_disable_leaves_nothing_and_only_root_may_switch(enabled):
    for command in ("enable", "disable"):
        assert "with sudo" in enabled.cli(command, "--system", user=USER, status=1).stderr
    assert "still on for every program of this machine" in enabled.cli("disable").stdout
    for _ in range(2):
        assert not enabled.json("disable", "--system")["enabled"]
    assert not list(enabled.path("/etc/OpenCL").rglob("*progcache*"))
    assert values(enabled.run(*REACH, user=USER).stdout) == [31]
    assert enabled.counts(USER) == (0, 0, 0)


def test_a_program_that_only_lists_devices_starts_no_process_and_makes_no_file(enabled):
    need(shutil.which("strace") and shutil.which("clinfo"), "strace and clinfo")
    tracing = ("strace", "-f", "-e", "trace=execve,openat")
    traced = enabled.run(*tracing, shutil.which("clinfo"), "--list", user=USER)
    assert "Device #0" in traced.stdout and MACHINE_FILE in traced.stderr
    assert traced.stderr.count("execve(") == 1
    assert not enabled.path(f"{HOME}/.cache/progcache").exists()


@pytest.mark.parametrize("loader", LOADERS[:3])
@pytest.mark.one_case
def test_beside_run_and_env_of_the_same_installation_each_build_counts_once(enabled, loader):
    link_loader(loader, enabled.path("/mnt/loader"))
    variables = {"LD_LIBRARY_PATH": "/mnt/loader"}
    done = enabled.cli("run", "--summary", *REACH, env=variables, user=USER)
    assert done.stderr == "progcache: 0 hits, 1 compile\n"
    variables |= enabled.json("env", env=variables, user=USER)
    assert values(enabled.run(*REACH, env=variables, user=USER).stdout) == [31]
    assert enabled.counts(USER) == (1, 1, 0)


@pytest.mark.parametrize("loader", LOADERS[:3])
@pytest.mark.one_case
def test_run_and_env_of_another_installation_win_and_each_build_counts_once(enabled, loader):
    other = enabled.install("/mnt/other")
    link_loader(loader, enabled.path("/mnt/loader"))
    variables = {"LD_LIBRARY_PATH": "/mnt/loader"}
    # If the machine's own installation started a helper, that would now fail and warn.
    helper = enabled.path(f"{enabled.site}/layer/helper.py")
    helper.rename(helper.with_suffix(".gone"))
    done = enabled.cli("run", "--summary", *REACH, prefix="/mnt/other", env=variables, user=USER)
    assert done.stderr == "progcache: 0 hits, 1 compile\n"
    variables |= enabled.json("env", prefix="/mnt/other", env=variables, user=USER)
    assert enabled.run(*REACH, env=variables, user=USER).stderr == ""
    assert enabled.counts(USER) == (1, 1, 0)

    helper.with_suffix(".gone").rename(helper)
    shutil.rmtree(enabled.path(other))  # the variables are stale, so the machine's serves
    assert enabled.run(*REACH, env=variables, user=USER).stderr == ""
    assert enabled.counts(USER) == (2, 1, 0)


@pytest.mark.slow
def test_it_reaches_a_wheels_old_loader_also_for_run(enabled, make):
    for file in wheel_with_old_loader(make):
        enabled.put(file, f"/mnt/wheel/{file.name}")
    enabled.path("/mnt/app.py").write_text(
        "import ctypes; ctypes.CDLL('/mnt/wheel/libprimes.so').enter()"
    )
    enabled.run(f"{PREFIX}/bin/python", "/mnt/app.py", user=USER)
    enabled.install("/mnt/other")
    for prefix in (PREFIX, "/mnt/other"):
        done = enabled.cli("run", "--require-hits", "/mnt/app.py", prefix=prefix, user=USER)
        assert "1229 primes" in done.stdout
    assert enabled.counts(USER) == (8, 4, 0)
    enabled.run("sh", "-c", f"cp -r {VENDORS} /mnt/vendors; rm /mnt/vendors/progcache.icd")
    hidden = {"env": {"OCL_ICD_VENDORS": "/mnt/vendors"}, "user": USER}
    assert "OCL_ICD_VENDORS hides that" in enabled.cli("doctor", **hidden).stdout
    enabled.path("/mnt/both.py").write_text(PYOPENCL + "import app")
    enabled.cli("run", "/mnt/both.py", **hidden)
    done = enabled.cli("run", "--require-hits", "/mnt/both.py", status=3, **hidden)
    assert "/mnt/wheel/libOpenCL-0a1b.so.1 are not seen" in done.stderr


@pytest.mark.slow
def test_pyopencl_is_cached_once_and_named_with_the_hook_and_without(enabled):
    enabled.path("/mnt/mypkg").mkdir()
    enabled.path("/mnt/mypkg/work.py").write_text(
        PYOPENCL.replace('"-DV=7"', '"-DV=7", cache_dir=False')
    )
    enabled.path("/mnt/mypkg/hooked.py").write_text(
        "import progcache; progcache.install()" + PYOPENCL
    )
    for module in ("mypkg.work", "mypkg.hooked"):
        words = (f"{PREFIX}/bin/python", "-c", f"import {module}")
        assert enabled.run(*words, env={"PYTHONPATH": "/mnt"}, user=USER).stdout == "7\n"
    (event,) = enabled.json("explain", user=USER)["events"]
    assert (event["program"], event["where"]) == ("mypkg/k", "/mnt/mypkg/work.py:6")
    row = enabled.json("stats", user=USER)["modules"]["mypkg"]
    assert (row["hits"], row["misses"], row["bypasses"]) == enabled.counts(USER) == (1, 1, 0)


@pytest.mark.slow
def test_a_user_can_turn_it_off_and_measure_compares_with_no_cache(enabled):
    enabled.run(*REACH, env={"PROGCACHE_DISABLE": 1}, user=USER)
    done = enabled.cli("measure", "--rounds", 1, *REACH, user=USER)
    assert "a second run" in done.stdout and "same output" in done.stdout
    assert not enabled.path(f"{HOME}/.cache/progcache").exists()


@pytest.mark.slow
def test_a_warm_store_serves_under_fakeroot(enabled):
    need(shutil.which("fakeroot"), "fakeroot")
    for before in ((), ("fakeroot",)):
        done = enabled.run(*before, *REACH, env={"HOME": HOME, "PATH": os.defpath}, user=USER)
        assert values(done.stdout) == [31]
    assert enabled.counts(USER) == (1, 1, 0)


def test_a_setuid_program_gets_no_helper(enabled):
    enabled.path(REACH[0]).chmod(0o4755)
    variables = enabled.json("env", user=USER)
    for given in ({}, variables):
        assert values(enabled.run(*REACH, env=given, user=USER).stdout) == [31]
    assert enabled.counts() == enabled.counts(USER) == (0, 0, 0)


@pytest.mark.slow
def test_an_installation_that_others_may_write_is_refused(bare):
    bare.path("/mnt/anyones").mkdir()
    bare.path("/mnt/anyones").chmod(0o1777)
    bare.path("/mnt/anyones/extra.py").write_text("")
    module, link = f"{bare.site}/core/flow.py", f"{bare.site}/../extra.py"
    for path, spoil, mend in (
        (module, f"chown {USER} {module}", f"chown 0 {module}"),
        (f"{PREFIX}/pyvenv.cfg", f"chmod o+w {PREFIX}/pyvenv.cfg", f"chmod o-w {PREFIX}/*.cfg"),
        (
            f"{PREFIX}/bin",
            f"chgrp {USER} {PREFIX}/bin; chmod g+w {PREFIX}/bin",
            f"chmod g-w {PREFIX}/bin",
        ),
        ("/mnt/anyones", f"ln -s /mnt/anyones/extra.py {link}", f"rm {link}"),
    ):
        bare.run("sh", "-c", spoil)
        assert f"may write {path}," in bare.cli("enable", "--system", status=1).stderr
        assert not bare.path(MACHINE_ICD).exists()
        bare.run("sh", "-c", mend)
    bare.path(PREFIX).chmod(0o700)
    bare.add_driver(present("oclgrind", "nvidia", "intel")[0])
    assert f"other users cannot read {PREFIX}," in bare.cli("enable", "--system").stderr
    assert "on only for root" in bare.cli("doctor").stdout.splitlines()[-1]
    done = bare.run(*REACH, user=USER)
    assert (values(done.stdout), done.stderr) == ([31], "")


def test_the_folder_in_which_root_ran_enable_is_not_on_the_helpers_path(bare):
    bare.run("sh", "-c", f"umask 077; cd /home/*; {PREFIX}/bin/python -m progcache enable --system")
    assert "/home" not in bare.path(MACHINE_FILE).read_text()
    assert bare.path(MACHINE_FILE).stat().st_mode & bare.path(MACHINE_ICD).stat().st_mode & 0o004


@pytest.mark.slow
def test_after_an_upgrade_or_an_uninstall_programs_run_and_doctor_says_what_is_stale(enabled):
    def stderr_of_a_run():
        done = enabled.run(*REACH, user=USER)
        assert values(done.stdout) == [31]
        return done.stderr

    assert stderr_of_a_run() == ""
    shutil.rmtree(enabled.path(PREFIX))
    enabled.install(PREFIX)
    assert stderr_of_a_run() == "" and enabled.counts(USER) == (1, 1, 0)
    said = enabled.cli("doctor", user=USER).stdout.splitlines()[-1]
    assert said.endswith("on for every program of this machine, through `enable --system`")

    enabled.install("/mnt/other")
    asking = {"prefix": "/mnt/other", "user": USER}
    enabled.path(f"{PREFIX}/bin/python").unlink()
    (warning,) = stderr_of_a_run().splitlines()
    assert f"nothing is cached, because the Python that {MACHINE_FILE} names" in warning
    assert problems(enabled, **asking) == [
        f"{MACHINE_FILE} is stale: {PREFIX}/bin/python cannot be run: No such file or directory"
    ]

    shutil.rmtree(enabled.path(PREFIX))
    assert stderr_of_a_run() == ""
    (problem,) = problems(enabled, **asking)
    assert f"{MACHINE_ICD} is stale: it names {enabled.site}/layer/{LAYER_LIBRARY}" in problem
    after_env = enabled.json("env", **asking)
    assert enabled.json("doctor", env=after_env, status=1, **asking)["turned_on"] == (
        "what `enable --system` has set up needs repair; "
        "on for the programs that are started from here, through `env` or `run`"
    )
    enabled.cli("enable", "--system", prefix="/mnt/other")
    assert stderr_of_a_run() == "" and enabled.json("stats", **asking)["hits"] == 2


@pytest.mark.slow
def test_the_layer_ignores_a_helpers_file_that_is_not_roots_alone(enabled):
    enabled.path(MACHINE_FILE).chmod(0o666)
    assert values(enabled.run(*REACH).stdout) == [31] and enabled.counts() == (0, 0, 0)
    assert f"may write {MACHINE_FILE}," in problems(enabled)[0]


def twice(machine, *words, **variables):
    """Runs a program as on a new machine, and again. Returns the row of the one application."""
    outputs = []
    for _ in range(2):
        outputs.append(machine.run(*words, env={"HOME": HOME} | variables, user=USER).stdout)
        for own_cache in (".boost_compute", ".cache/darktable", ".cache/pocl", ".nv"):
            shutil.rmtree(machine.path(f"{HOME}/{own_cache}"), ignore_errors=True)
    ((module, row),) = machine.json("stats", user=USER)["modules"].items()
    assert row["hits"] >= row["misses"] > 0 == row["bypasses"]
    return module, outputs


@pytest.fixture
def with_a_real_driver(bare):
    bare.add_driver(present("nvidia", "intel")[0])
    bare.cli("enable", "--system")
    return bare


@pytest.mark.long
def test_lightgbm(with_a_real_driver):
    pytest.importorskip("lightgbm")
    script = with_a_real_driver.put(WORKLOADS / "lightgbm_work.py", "/mnt/work.py")
    module, (first, second) = twice(with_a_real_driver, f"{PREFIX}/bin/python", script)
    assert module == "lightgbm" and first == second


@pytest.mark.long
def test_pmcxcl(with_a_real_driver):
    """Without `enable --system`, `run` cannot reach its loader, and says so."""
    machine, loader = with_a_real_driver, Path(loader_path("pmcxcl's"))
    script = machine.put(Path(__file__).with_name("pmcxcl_work.py"), "/mnt/work.py")
    variables = {"PYTHONPATH": loader.parents[1]}
    module, outputs = twice(machine, f"{PREFIX}/bin/python", script, **variables)
    assert module == "_pmcxcl" and all("absorbed 0.3" in each for each in outputs)
    machine.cli("run", "--require-hits", script, env=variables, user=USER)
    machine.cli("disable", "--system")
    done = machine.cli("run", "--require-hits", script, env=variables, user=USER, status=3)
    assert f"builds through {loader} are not seen" in done.stderr


@pytest.mark.long
def test_a_java_program(with_a_real_driver):
    jna = "/usr/share/java/jna.jar"
    need(shutil.which("java") and os.path.exists(jna), "Java and JNA")
    source = with_a_real_driver.put(Path(__file__).with_name("Build.java"), "/mnt/Build.java")
    _, outputs = twice(with_a_real_driver, shutil.which("java"), "-cp", jna, source)
    assert outputs == ["value: 42\n"] * 2
