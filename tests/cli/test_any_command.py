"""`progcache run` starts what a shell would, and what Python would."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.cli.test_run import FLAGS
from tools.machine import ROOT, wait_until

WHO = "import sys; print(sys.prefix, sys.argv[1:])\n"
BUILD = """
import sys, numpy, pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, value = cl.CommandQueue(context), numpy.zeros(1, numpy.int32)
buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, 4)
program = cl.Program(context, "__kernel void k(__global int *out) { *out = 7; }").build()
program.k(queue, (1,), None, buffer)
cl.enqueue_copy(queue, value, buffer)
print(value[0], "progcache.hook" in sys.modules)
"""


def executable(machine, name, content):
    path = machine.write(name, content)
    path.chmod(0o755)
    return path


def environment_without(folder, *left_out):
    """Makes a virtual environment without progcache or `left_out`. Returns its Python and site."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    # With one __pycache__ for all, a test could run the module that another's `enable` wrote.
    left_out = ("progcache", "__pycache__", *left_out)
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if package.suffix != ".pth" and not package.name.startswith(left_out):
            (site / package.name).symlink_to(package)
    return folder / "bin" / "python", site


@FLAGS
def test_a_command_sees_what_it_sees_under_a_shell(on, flags):
    machine = on(LC_ALL=None, LC_CTYPE=None, LANG="C")
    # `cut` drops the bits of the signals that the C library uses itself.
    signals = "grep -E '^Sig(Ign|Blk)' /proc/self/status | cut -c18-"
    look = f'echo "$0" "$@" "$LC_CTYPE"; {signals}; cat; exit 9'
    words = ("-c", look, "näme", "a b", "", "--wait")
    plain = machine.python(*words, python="sh", status=9, stdin="typed")
    ours = machine.cli("run", *flags, "sh", *words, status=9, stdin="typed")
    assert (ours.stdout, ours.stderr) == (plain.stdout, "")


@FLAGS
def test_what_cannot_run_exits_as_under_a_shell(on, flags):
    machine = on()
    machine.write("job.sh", "#!/bin/sh\n")
    executable(machine, "orphan", "#!/no/such/shell\n")
    for name, status, cause in (
        ("absent", 127, "command not found"),
        ("orphan", 127, "use ./orphan"),
        ("./orphan", 127, "interpreter is missing"),
        ("./job.sh", 126, "Permission denied"),
        ("/", 126, "Is a directory"),
    ):
        (line,) = machine.cli("run", *flags, name, status=status).stderr.splitlines()
        assert cause in line


def test_scripts_get_our_python_and_shell_scripts_a_shell(on):
    machine = on()
    machine.write("folder/__main__.py", WHO)
    machine.write("plain", WHO)
    executable(machine, "app.py", "#!/bin/false\n" + WHO)
    executable(machine, "tool", "#!/usr/bin/env python3\n" + WHO)
    executable(machine, "bare", WHO)
    with zipfile.ZipFile(machine.work / "packed", "w") as packed:
        packed.writestr("__main__.py", WHO)
    for name in ("folder", "plain", "app.py", "./tool", "bare", "packed"):
        assert machine.cli("run", name, "x").stdout == f"{sys.prefix} ['x']\n"
    executable(machine, "job", 'echo from a shell "$1"\n')
    assert machine.cli("run", "./job", "x").stdout == "from a shell x\n"


@pytest.mark.parametrize("lacks", [(), ("xxhash",)], ids=["hook", "layer"])
def test_a_script_of_another_environment_is_cached(machine, lacks):
    python, _ = environment_without(machine.home / "other", *lacks)
    tool = executable(machine, "bin/tool", f"#!{python}\n{BUILD}\nprint(sys.path)")
    options = {"cwd": ROOT, "env": {"PYTHONPATH": None, "PATH": f"{tool.parent}:{os.defpath}"}}
    first = machine.cli("run", "--wait", "tool", **options)
    second = machine.cli("run", "--require-hits", "tool", **options)
    result, path = first.stdout.splitlines()
    assert result == f"7 {not lacks}" and repr(str(ROOT)) not in path
    assert sysconfig.get_path("purelib") not in path
    assert (second.stdout, first.stderr, second.stderr) == (first.stdout, "", "")
    assert machine.stats("hits", "misses") == (1, 1)


def test_the_hook_and_the_worker_need_no_package_that_only_commands_use(on):
    machine = on("pocl", POCL_DEVICES="pthread pthread")
    on_both = BUILD.replace("[:1]", "")  # only the worker can get the binary for two devices
    lacks = ("alembic", "cryptography", "rich", "sqlalchemy")
    python, _ = environment_without(machine.home / "other", *lacks)
    variables = {"PYTHONPATH": machine.json("env")["PYTHONPATH"].partition(":")[0]}
    first = machine.python("-c", on_both, python=python, env=variables)
    wait_until(lambda: machine.sql("SELECT 1 FROM binaries"))
    second = machine.python("-c", on_both, python=python, env=variables)
    assert (first.stdout, first.stderr) == (second.stdout, second.stderr) == ("7 True\n", "")
    assert machine.stats("hits", "misses") == (1, 1)


def test_every_other_python_here_starts_in_silence(on):
    others = {*Path(sys.base_prefix).parent.glob("*/bin/python"), *Path("/usr/bin").glob("python3")}
    machine = on()
    variables = machine.env | machine.json("env")
    for python in {Path(sys.base_prefix, "bin", "python3"), *others}:  # ours lacks the packages
        done = subprocess.run([python, "-Bc", "print(1)"], env=variables, capture_output=True)
        assert (done.stdout, done.stderr) == (b"1\n", b""), python


@pytest.mark.parametrize("path", ["echo", "echo/__main__.py"])
def test_a_file_in_the_working_directory_does_not_hide_a_command(on, path):
    machine = on()
    machine.write(path, WHO)
    assert machine.cli("run", "echo", "x").stdout == "x\n"
    assert machine.cli("run", "./echo", "x").stdout == f"{sys.prefix} ['x']\n"
