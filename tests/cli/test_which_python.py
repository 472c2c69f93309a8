"""The Python that `run` gives a script. `make test-dist` tries the real uv, pipx and conda."""

import os
import shutil
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.cli.test_any_command import BUILD, WHO, environment_without, executable
from tests.layer.test_reach import loader_path
from tools.machine import ROOT

COMMAND = "import sys; from progcache.cli import main; sys.exit(main())"


class Setup:
    """progcache in one environment, with its command on PATH, and an empty one that is active."""

    def __init__(self, machine, mark):
        self.machine, self.ours, self.active = machine, machine.home / "ours", machine.home / "act"
        python, site = environment_without(self.ours)
        (site / "progcache").symlink_to(ROOT / "progcache")
        if mark:
            (self.ours / mark).touch()
        venv.create(self.active, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", vars={"base": self.active}))
        (self.site / "theirs.py").write_text(WHO)
        self.command = executable(machine, "bin/progcache", f"#!{python}\n{COMMAND}")
        machine.env["PYTHONPATH"] = None
        machine.env["PATH"] = f"{self.active}/bin:{self.command.parent}:{os.defpath}"

    def run(self, *words, **options):
        self.done = self.machine.python("run", *words, python=self.command, **options)
        return Path(self.done.stdout.partition(" [")[0])


@pytest.mark.parametrize("mark", ["uv-receipt.toml", "pipx_metadata.json", ""])
def test_the_active_python_runs_a_script_unless_only_ours_can(on, mark):
    setup = Setup(machine := on(), mark)
    optional = "try:\n    import rich\nexcept ImportError:\n    pass\n"
    for script in (WHO, "import theirs", optional + WHO):
        assert setup.run(machine.write("app.py", script)) == setup.active
        assert setup.done.stderr == ""
    assert setup.run("-m", "theirs") == setup.active
    machine.write("beside.py", "def later():\n    from xxhash import xxh3_64")
    assert setup.run(machine.write("app.py", "import beside\n" + WHO)) == setup.ours
    assert f"{setup.active}/bin/python3 lacks xxhash" in setup.done.stderr
    setup.run(machine.write("app.py", "import theirs, xxhash"), status=1)
    assert setup.done.stdout.startswith(str(setup.active))


def test_a_progcache_that_is_named_by_its_path_prefers_its_own_python(on):
    setup = Setup(machine := on(), "")
    machine.env["PATH"] = f"{setup.active}/bin:{os.defpath}"
    assert setup.run(machine.write("app.py", WHO)) == setup.ours
    assert setup.run(machine.write("app.py", "import theirs")) == setup.active


@pytest.mark.parametrize("has_python", [False, True])
@pytest.mark.slow
def test_a_tool_sees_the_driver_that_only_the_active_environment_finds(on, has_python):
    machine, conda = on("oclgrind", "intel"), on("pocl7")
    setup, expected = Setup(machine, "pipx_metadata.json"), conda.json("devices", "--fingerprint")
    (setup.active / "lib" / "libOpenCL.so.1").symlink_to(loader_path("conda's"))
    variables = {"CONDA_PREFIX": setup.active, "VIRTUAL_ENV": None, "OCL_ICD_VENDORS": None}
    if not has_python:
        shutil.rmtree(setup.active / "bin")
    words = ("devices", "--fingerprint")
    said = machine.python(*words, python=setup.command, env=variables).stdout
    assert said.strip() == expected["fingerprint"]
    without = machine.python(*words, python=setup.command, env=variables | {"CONDA_PREFIX": None})
    assert without.stdout != said


def test_a_tool_caches_the_active_pythons_builds_and_enable_says_what_it_changed(machine):
    setup = Setup(machine, "uv-receipt.toml")
    python, _ = environment_without(machine.home / "full", "xxhash")
    machine.env["PATH"] = f"{python.parent}:{os.defpath}"
    for flag in ("--wait", "--require-hits"):
        assert setup.run(flag, machine.write("app.py", WHO + BUILD)) == python.parents[1]
    assert machine.stats("hits", "misses") == (1, 1)
    said = machine.python("enable", python=setup.command)
    assert str(setup.ours) in said.stdout and f"does not cover {python}" in said.stderr


def test_a_python_that_gets_neither_hook_nor_layer_says_so(machine):
    python, _ = environment_without(machine.home / "other", "xxhash")
    hook = {"PYTHONPATH": machine.json("env")["PYTHONPATH"].partition(":")[0]}
    done = machine.python("-c", BUILD, python=python, env=hook)
    assert done.stdout == "7 False\n" and f"nothing is cached in {python}" in done.stderr


@pytest.mark.parametrize("name", ["who.py", "who-is-it"])
def test_an_executable_script_here_runs_in_the_python_that_it_names(on, name):
    venv.create(folder := (machine := on()).home / "its own", symlinks=True)
    link = machine.home / "own"
    link.symlink_to(folder)
    executable(machine, name, f"#!{link}/bin/python\n{WHO}")
    assert machine.cli("run", name, "x").stdout == f"{link} ['x']\n"
