"""The layer in a wheel, without a compiler, and in a checkout that changes."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from progcache.system.environment import LAYER_LIBRARY
from tests.layer.native import counts, values
from tools.machine import ROOT

ASK = "import json, progcache.layer as layer; print(json.dumps(layer.variables({})))"


@pytest.fixture
def checkout(tmp_path):
    copy = tmp_path / "a checkout é"
    for folder in ("progcache", "migrations"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("*.so*"))
    for file in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, copy)
    return copy


def installed(checkout, machine, **variables):
    """The wheel's name, and the layer's variables as its content gives them."""
    command = [sys.executable, "-m", "pip", "-q", "wheel", "--no-deps", "-w", machine.home]
    subprocess.run([*command, checkout], check=True, env=os.environ | variables)
    (wheel,) = machine.home.glob("*.whl")
    with zipfile.ZipFile(wheel) as content:
        content.extractall(machine.home / "site é")
    asked = machine.python("-c", ASK, env={"PYTHONPATH": machine.home / "site é", "PATH": ""})
    return wheel.name, json.loads(asked.stdout)


@pytest.mark.slow
def test_the_wheel_carries_a_layer_that_works(checkout, machine, program):
    name, variables = installed(checkout, machine)
    assert "-py3-none-linux_" in name
    assert variables["OPENCL_LAYERS"].startswith(str(machine.home / "site é"))
    del machine.env["PYTHONPATH"]
    for _ in range(2):
        assert values(machine.python("one", python=program("habits"), env=variables).stdout) == [1]
    assert counts(machine) == (1, 1, 0)


@pytest.mark.slow
def test_without_a_compiler_the_rest_is_installed(checkout, machine):
    name, variables = installed(checkout, machine, CC="no-such-compiler")
    assert name.endswith("-py3-none-any.whl") and variables == {}


def test_a_checkout_never_offers_a_layer_that_is_older_than_its_c(checkout, machine):
    def offered(**variables):
        asked = machine.python("-c", ASK, env={"PYTHONPATH": checkout, **variables})
        return json.loads(asked.stdout).get("OPENCL_LAYERS")

    library = checkout / "progcache" / "layer" / LAYER_LIBRARY
    library.write_bytes(b"up to date")
    assert offered(CC="false") == str(library)
    os.utime(library.with_name("c") / "calls" / "late.h", (library.stat().st_mtime + 1,) * 2)
    assert offered(CC="false") is None
    assert offered() == str(library) and library.read_bytes().startswith(b"\x7fELF")
