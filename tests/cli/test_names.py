"""Telling builds apart: an entry's module and name, who asked for it, and what is compared."""

import fcntl
import os
import pty
import re
import struct
import sys
import termios
from contextlib import suppress

import pyopencl.array
import pytest
from pyopencl.elementwise import ElementwiseKernel
from rich.cells import cell_len

import progcache
from benchmarks.programs import variables_on
from progcache.values.request import ANY_CALLER, NO_KERNEL, BuildRequest
from tests.cli.test_any_command import environment_without
from tests.inside import KERNEL, build, context, hooked, kernel_of, seen, status, value
from tools.machine import ROOT, finish

BY_MACRO = """#define NAME(model) model##_Iq
__kernel void NAME(%s)(__global int *out) { *out = %d; }"""
UNRELATED = """__kernel void k(__global int *result) {
    int total = 0;
    for (uint step = 0; step < get_global_size(0); step++) total += clamp((int)step, 3, 5);
    result[0] = total;
}"""
PACKAGE = """import numpy as np, pyopencl as cl, pyopencl.array
queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()[:1]))
print((pyopencl.array.to_device(queue, np.ones(2, np.int32)) * 3).get())
"""


def labels(machine):
    return sorted(f"{each['module']}/{each['name']}" for each in machine.json("list")["entries"])


@pytest.mark.core
@pytest.mark.slow
def test_kernels_named_by_a_macro_give_their_real_names_and_are_not_compared(major):
    def app(*models):
        programs = {name: hooked(BY_MACRO % (name, number)) for name, number in models}
        return [(value(each, name=f"{n}_Iq"), status(each)) for n, each in programs.items()]

    first = major.call(app, ("sphere", 1), ("cylinder", 2))
    assert first == [(1, "miss first-seen"), (2, "miss first-seen")]
    assert labels(major) == ["tests/cylinder_Iq", "tests/sphere_Iq"]
    assert major.call(app, ("sphere", 3), ("cylinder", 2)) == [
        (3, "miss source-changed"),
        (2, "hit"),
    ]
    latest = major.json("explain")["events"][0]
    assert latest["program"] == "tests/sphere_Iq" and "sphere" in latest["diff"][1]


def test_only_versions_of_one_program_are_compared(machine):
    assert machine.build(kernel_of(1), door="hooked") == (1, "miss first-seen")
    assert machine.build(UNRELATED, door="hooked") == (3, "miss first-seen")
    assert machine.build(kernel_of(2), door="hooked") == (2, "miss source-changed")
    assert machine.build(UNRELATED, "-DX", door="hooked") == (3, "miss options-changed")
    # A user who gives two sources one name says that they are versions.
    machine.build(kernel_of(1))
    assert machine.build(UNRELATED) == (3, "miss source-changed")


def test_a_generators_programs_from_different_lines_are_not_versions(machine):
    def app():
        progcache.install()
        numbers = pyopencl.array.zeros(pyopencl.CommandQueue(context()), 1, "i4")
        ElementwiseKernel(context(), "int *x", "x[i] += 2")(numbers)
        ElementwiseKernel(context(), "int *x", "x[i] *= 5")(numbers)
        return int(numbers.get()[0]), set(progcache.default_cache().counts().reasons)

    assert machine.call(app) == (10, {"first-seen"})


@pytest.mark.parametrize(
    ("guess", "kernels", "name"),
    [
        ("second", b"first;second", "second"),
        ("in_a_comment", b"first;second", "first"),
        ("an_object", b"", "an_object"),
        (NO_KERNEL, b"", "by_macro"),
        ("x", b"_ZTSN5dpctl6tensor7kernels11sum_kernel2IiN4sycl3_V14plusEEE", "sum_kernel2"),
        ("x", b"_ZTSZZ4mainENKUlRN4sycl3_V17handlerEE_clES2_EUlvE_", "main"),
        ("x", b"_ZTSN4sycl3_V16detail19__pf_kernel_wrapperI3FooEE;_ZTS3Foo", "Foo"),
        ("x", b"_Z99", "_Z99"),
        ("_at_least_one_kernel", b"_at_least_one_kernel;_kernel_blur_s0", "_kernel_blur_s0"),
    ],
)
def test_the_shown_name(guess, kernels, name):
    request = BuildRequest(
        ANY_CALLER, guess, "build", "text", b"KERNEL_FQ void by_macro (", b"", caller="app"
    )
    assert request.shown_name(kernels) == name


def test_a_package_that_builds_through_pyopencls_algorithms_is_the_module(machine):
    machine.write("shop/__init__.py", "")
    file = machine.write("shop/work.py", PACKAGE)
    assert machine.cli("run", "--wait", "-m", "shop.work").stdout == "[3 3]\n"
    assert [label.partition("/")[0] for label in labels(machine)] == ["shop"]
    (entry,), (event,) = machine.json("list")["entries"], machine.json("explain")["events"]
    assert event["where"] == machine.json("show", entry["key"])["where"] == f"{file}:3"
    assert f"asked for at {file}:3" in machine.cli("explain").stdout


@pytest.mark.parametrize("isolated", [(), ("-I",)])
def test_so_it_is_in_a_python_that_only_the_layer_serves(machine, isolated):
    python, site = environment_without(machine.home / "other", "xxhash")
    (site / "shop").mkdir()
    (file := site / "shop" / "work.py").write_text(PACKAGE)
    command = ("run", "--wait", python, *isolated, "-m", "shop.work")
    assert machine.cli(*command, env={"PROGCACHE_EXCLUDE": "shop"}).stdout == "[3 3]\n"
    assert machine.stats("reasons") == ({"excluded": 1},)
    machine.empty_driver_caches()  # pyopencl's own cache stays on under -I
    machine.cli(*command)
    assert [label.partition("/")[0] for label in labels(machine)] == ["shop"]
    assert {event["where"] for event in machine.json("explain")["events"]} == {f"{file}:3"}


@pytest.mark.parametrize(
    ("place", "module"), [("site-packages/shop/lib/libfast.so", "shop"), ("libfast.so.1", "fast")]
)
def test_under_python_a_native_librarys_builds_have_its_name(machine, make, place, module):
    source = ROOT / "examples" / "primes.c"
    built = make("libprimes.so", "-shared", "-fPIC", "-w", source, "-l:libOpenCL.so.1")
    library = machine.write(place, built.read_bytes())
    script = f"import ctypes; ctypes.CDLL({str(library)!r}).main(1, None)"
    machine.cli("run", "--wait", sys.executable, "-c", script)
    assert {label.partition("/")[0] for label in labels(machine)} == {module}
    assert {event["where"] for event in machine.json("explain")["events"]} == {str(library)}
    machine.cli("run", "--require-hits", make("primes", "-w", source, "-l:libOpenCL.so.1"))


@pytest.mark.slow
def test_opencv_under_python_is_named_after_its_package(on):
    pytest.importorskip("cv2")
    machine = on("nvidia", "intel")
    machine.env |= variables_on(machine)
    script = "import cv2, numpy; cv2.blur(cv2.UMat(numpy.ones((64, 64), 'u1')), (9, 9)).get()"
    machine.cli("run", "--wait", sys.executable, "-c", script)
    assert {label.partition("/")[0] for label in labels(machine)} == {"cv2"}


def on_a_terminal(machine, columns, command):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    words, shown = ("-m", "progcache", *command.split()), b""
    process = machine.start(*words, stdout=terminal, env={"COLUMNS": None, "LINES": None})
    os.close(terminal)
    with suppress(OSError):  # this is how a terminal ends
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    finish(process)
    return re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).splitlines()


@pytest.mark.parametrize("columns", [40, pytest.param(80, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_every_line_fits_the_terminal(machine, columns):
    def app():
        code = KERNEL.replace("V", "%d" + " + 0" * 80)
        options = " ".join(f"-DOPTION_{n}=%d" for n in range(40))
        return [seen(build(code % n, options % ((n,) * 40), name="长名" * 40))[0] for n in (1, 2)]

    assert machine.call(app) == [1, 2]
    key = machine.json("list")["entries"][0]["key"]
    assert "-DOPTION_20" not in machine.cli("list").stdout  # cut even for a pipe
    piped = machine.cli("list", env={"COLUMNS": columns}).stdout.splitlines()[1:]
    assert max(map(cell_len, piped)) <= columns
    for command in ("list", "explain", "stats", f"show {key}", "--help", "list --help"):
        assert max(map(cell_len, on_a_terminal(machine, columns, command))) <= columns, command
