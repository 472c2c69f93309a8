"""`enable`, `disable` and `env`. Only scratch environments are ever enabled."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import progcache
from tests.cli.test_any_command import BUILD, environment_without
from tests.harness import WITHOUT_PRIVILEGE, need
from tests.layer.native import values
from tools.machine import ROOT


def installed(machine):
    python, site = environment_without(machine.home / "it's an énv")
    shutil.copytree(ROOT / "progcache", site / "progcache")
    shutil.copytree(ROOT / "migrations", site / "progcache" / "migrations")
    del machine.env["PYTHONPATH"]
    return {"python": python}, site


def test_enable_holds_for_an_isolated_python_until_disable(machine):
    there, site = installed(machine)
    assert machine.json("enable", **there)["enabled"]
    assert machine.json("enable", **there)["enabled"]
    for _ in range(2):
        assert machine.python("-I", "-c", BUILD, **there).stdout == "7 True\n"
    assert machine.stats("hits", "misses") == (1, 1)
    loaded = "import sys; print([name for name in sys.modules if 'progcache' in name])"
    assert (
        machine.python("-c", loaded, **there).stdout == "['progcache_enabled', 'progcache_boot']\n"
    )
    assert "not enabled" in machine.cli("disable", **there).stdout
    assert machine.python("-c", BUILD, **there).stdout == "7 False\n"
    assert not list(site.glob("progcache?enabled*"))


def test_enable_names_an_entry_point_for_pythons_whose_pth_files_may_not_import(machine):
    """This does what `site` does from Python 3.15. `make test-dist` has that Python itself."""
    there, site = installed(machine)
    Path(machine.json("enable", **there)["file"]).unlink()
    entry_point = (site / "progcache-enabled.start").read_text().strip()
    start = f"import pkgutil; pkgutil.resolve_name({entry_point!r})()"
    assert machine.python("-c", start + BUILD, **there).stdout == "7 True\n"


def test_with_the_hook_waiting_nothing_of_ours_is_imported_in_a_circle(machine):
    machine.env |= machine.json("env")
    for use in ("DeviceInfo", "Warmed", "outcome", "Cache().purge(stale=True)"):
        code = f"import progcache; progcache.{use}; print(bool(progcache.hook.methods._replaced))"
        done = machine.python("-c", code)
        assert (done.stdout, done.stderr) == ("True\n", ""), use
    others = set(progcache.__all__) - set(progcache._AFTER_PYOPENCL)
    code = (
        f"from progcache import {', '.join(others)}; import sys; print('pyopencl' in sys.modules)"
    )
    assert machine.python("-c", code).stdout == "False\n"
    for command in ("warm", "devices", "purge --stale"):
        assert machine.cli(*command.split()).stderr == ""


def test_the_worker_of_an_enabled_environment_builds_past_the_hook(pocl):
    there, _ = installed(pocl)
    pocl.cli("enable", **there)
    assert pocl.cli("run", "--wait", pocl.write("app.py", BUILD), **there).stdout == "7 True\n"
    assert pocl.stats("entries", "hits", "misses") == (1, 0, 1)
    # A hook in the worker would have made a store in the default folder.
    assert not (pocl.home / "caches" / "progcache").exists()


def test_doctor_shows_it_and_nothing_speaks_once_progcache_is_gone(on):
    machine = on()
    there, site = installed(machine)
    machine.cli("enable", **there)
    assert machine.json("doctor", status=1, **there)["enabled"]
    shutil.rmtree(site / "progcache")
    assert machine.python("-c", "import pyopencl", **there).stderr == ""


def test_an_environment_that_cannot_be_written_is_named(on):
    machine = on()
    there, site = installed(machine)
    site.chmod(0o555)
    done = machine.cli("enable", prefix=WITHOUT_PRIVILEGE, status=1, **there)
    site.chmod(0o755)
    assert f"cannot write {site}" in done.stderr and "progcache env" in done.stderr


EVALUATING = {"sh": 'eval "$({})"', "tcsh": 'eval "`{}`"', "fish": "{} | source"}


@pytest.mark.parametrize("shell", EVALUATING)
def test_a_shell_reads_the_lines_of_env_as_they_were_meant_and_can_undo_them(on, shell):
    odd = '/it\'s $(a)  `b` "é" !c {d,e}*\\'
    machine = on(PYTHONPATH=f"{ROOT}:{odd}", OPENCL_LAYERS="/my layer.so")
    machine.env["HOME"] = machine.home
    env = f"{sys.executable} -m progcache env --shell {'CSH' if shell == 'tcsh' else shell}"
    show = f"{sys.executable} -I -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    turn_on, turn_off = (EVALUATING[shell].format(each) for each in (env, f"{env} --unset"))
    script = machine.write("script", "\n".join([show, turn_on, show, turn_off, show, turn_off, ""]))
    done = machine.python(script, python=need(shutil.which(shell), shell))
    before, found, after = map(json.loads, done.stdout.splitlines())
    assert after == before and done.stderr == ""
    assert machine.json("env").items() <= found.items()
    assert found["OPENCL_LAYERS"].endswith("libprogcache_layer.so:/my layer.so")
    assert found["PYTHONPATH"].endswith("boot:" + machine.env["PYTHONPATH"])


def test_disable_says_that_env_is_still_on(on):
    machine = on()
    there, _ = installed(machine)
    assert "still" not in machine.cli("disable", **there).stdout
    said = machine.cli("disable", env=machine.json("env", **there), **there).stdout
    assert "still on for the programs that are started from here" in said and "--unset" in said


def stale_things(machine, **options):
    findings = machine.json("doctor", status=1, **options)["findings"]
    return [each["detail"] for each in findings if each["subject"] == "environment"]


@pytest.mark.slow
def test_doctor_says_how_it_is_on_and_names_each_stale_variable(on):
    def last_line(**variables):
        return machine.cli("doctor", cwd=ROOT, env=variables, status=1).stdout.splitlines()[-1]

    machine = on()
    there, site = installed(machine)
    variables = machine.json("env", **there)
    assert last_line().startswith("ok      environment: not enabled; use `run`")
    assert last_line(**variables).endswith("through `env` or `run`")
    off = last_line(PROGCACHE_DISABLE="Yes", **variables)
    assert off.endswith("off, because PROGCACHE_DISABLE is set")
    overwritten = variables | {"OPENCL_LAYERS": None, "OCL_ICD_FILENAMES": "libintelocl.so"}
    (detail,) = stale_things(machine, cwd=ROOT, env=overwritten)
    assert "no longer name the layer" in detail

    (site / "xxhash").unlink()
    (detail,) = stale_things(machine, cwd=ROOT, env=variables)
    assert "_PROGCACHE_PYTHON is stale" in detail and "xxhash" in detail
    assert last_line(**variables).endswith("environment: what `env` has set up needs repair")
    shutil.rmtree(site / "progcache")
    stale = {detail.split()[0] for detail in stale_things(machine, cwd=ROOT, env=variables)}
    assert stale == {"OPENCL_LAYERS", "OCL_ICD_FILENAMES", "PYTHONPATH", "_PROGCACHE_PYTHON"}


@pytest.mark.slow
def test_a_native_program_warns_once_if_the_python_of_env_is_gone(machine, program):
    there, _ = installed(machine)
    variables = machine.json("env", **there)
    assert machine.json("doctor", env=variables)["ok"]
    there["python"].unlink()
    assert not machine.json("doctor", env=variables, status=1)["ok"]
    building = {"python": program("habits"), "env": variables}
    done = machine.python("one", "one", **building)
    (warning,) = done.stderr.splitlines()
    assert values(done.stdout) == [1, 1] and "_PROGCACHE_PYTHON" in warning
    variables["PROGCACHE_LOG"] = "Off"
    assert machine.python("one", **building).stderr == ""


def test_doctor_fails_on_the_files_of_an_installation_that_has_moved(on):
    machine = on()
    there, site = installed(machine)
    machine.cli("enable", **there)
    shutil.move(site / "progcache", machine.work)
    (detail,) = stale_things(machine, **there)
    assert "progcache_enabled.py names an installation" in detail


def test_env_leaves_the_working_directory_off_the_helpers_path(on):
    machine = on()
    assert str(machine.work) not in machine.json("env")["_PROGCACHE_IMPORTS"].split(os.pathsep)
    (libraries := machine.work / "libraries").mkdir()
    isolated = {"PYTHONSAFEPATH": "1", "PYTHONPATH": f"{libraries}{os.pathsep}{ROOT}"}
    assert str(libraries) in machine.json("env", env=isolated)["_PROGCACHE_IMPORTS"]


def test_env_anchors_a_relative_store_and_prints_no_password(on):
    machine = on(PROGCACHE_DIR="here", PROGCACHE_REMOTE=" postgresql://me:secret@/db?sslkey=k")
    variables = machine.json("env")
    assert variables["PROGCACHE_DIR"] == str(machine.work / "here")
    assert "secret" not in str(variables)
