"""pyopencl and native code in one process, with the layer on."""

import ctypes
import sys

import pytest

from progcache.layer import variables
from progcache.settings import Settings, for_child
from progcache.system import processes
from tests.layer.native import counts
from tools.machine import helpers_of

SOURCE = "__kernel void k(__global int *out) { *out = V; }"


def hooked_and_native(library):
    """The native code has the system's loader, and pyopencl its own."""
    import progcache

    progcache.install()
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    program = cl.Program(context, SOURCE).build("-DV=1")
    linked = cl.link_program(context, [cl.Program(context, SOURCE).compile("-DV=2")])
    native = ctypes.CDLL(library).value_of(b"-DV=3")
    return [progcache.outcome(each).status for each in (program, linked)], native


def test_each_build_is_cached_and_counted_once(on, make):
    machine = on("intel")
    library = make("common.so", "-shared", "-fPIC", "common.c", "-lOpenCL")
    env = machine.layered()
    assert machine.call(hooked_and_native, library, env=env) == (["miss", "miss"], 3)
    assert counts(machine) == (0, 4, 0)
    assert machine.call(hooked_and_native, library, env=env) == (["hit", "hit"], 3)
    assert counts(machine) == (4, 4, 0)


def hooked_and_waiting():
    import progcache

    progcache.install()
    import pyopencl as cl

    cl.Program(cl.create_some_context(interactive=False), SOURCE).build("-DV=1")
    print("built", flush=True)
    return input()


def test_under_the_hook_pyopencl_alone_starts_no_helper(machine):
    process = machine.begin(hooked_and_waiting, env=machine.layered())
    assert process.stdout.readline() == "built\n"
    assert not helpers_of(machine)
    process.communicate("\n")


def through(door):
    import progcache

    if door == "hook":
        progcache.install()
    import pyopencl as cl

    context = cl.create_some_context(interactive=False)
    cl.Program(context, SOURCE).build("-DV=1", cache_dir=False if door == "layer" else None)


@pytest.mark.core
def test_a_program_has_one_key_at_both_doors(each):
    each.env["PROGCACHE_BACKGROUND"] = "0"
    each.call(through, "hook")
    each.call(through, "layer", env=each.layered())
    assert len(each.sql("SELECT key FROM entries")) == 1
    assert each.stats("hits", "misses") == (1, 1)


def test_our_own_processes_keep_the_users_layers_and_drivers_and_lose_our_layer(monkeypatch):
    environment = {"OPENCL_LAYERS": "/opt/trace.so", "OCL_ICD_FILENAMES": "libintelocl.so"}
    once = environment | variables(environment)
    assert variables(once) == variables(environment) != {}
    ours = for_child(Settings(), {}) | {"PROGCACHE_DISABLE": "0", "_PROGCACHE_PYTHON": ""}
    for given, kept in ((once, environment), (variables({}), {})):
        monkeypatch.setattr(processes, "variables", given.copy)
        assert processes.own_environment(Settings()) == kept | ours


def test_the_layer_survives_a_program_without_kernels(major):
    """NVIDIA's driver crashes when asked for the names of no kernels."""
    app = major.write(
        "app.py",
        "import pyopencl as cl\ncontext = cl.Context(cl.get_platforms()[0].get_devices()[:1])\n"
        "cl.Program(context, 'int f(void) { return 1; }').build(cache_dir=False)",
    )
    for _ in range(2):
        major.cli("run", "--wait", sys.executable, "-E", app)
    assert sum(major.stats("hits", "misses", "bypasses")) == 2
