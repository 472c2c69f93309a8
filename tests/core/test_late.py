"""PoCL's quick binary, which a program stores when it has released a build, or exits."""

import multiprocessing
import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import progcache
from tests import inside
from tests.harness import result_of
from tests.inside import build, context, flush, hooked, kernel_of, seen, status, value
from tests.layer import native
from tests.layer.native import counts, values
from tools.machine import wait_until

TWO = """__kernel void k(__global int *out) { *out = V; }
__kernel void other(__global int *out) { *out = V * 10 + get_local_size(0); }"""
LAUNCHED, GENERIC = {"k/1-1-1"}, {"k/0-0-0", "other/0-0-0"}
DOORS = pytest.mark.parametrize("door", ["build", "hooked"])


@pytest.fixture(params=["pocl", "pocl7"])
def alone(request, on):
    """A machine without the worker, so whatever is stored was stored by the program."""
    return on(request.param, PROGCACHE_BACKGROUND="0")


@pytest.fixture
def late(program):
    return program("late")


def code_in(binary):
    """The kernels and work-group sizes that have machine code. 0-0-0 is the generic code."""
    return {each.decode() for each in re.findall(rb"/(\w+/\d+-\d+-\d+)[\w-]*/\w+\.so", binary)}


def stored_code(machine):
    return set().union(
        *(code_in(each) for (each,) in machine.sql("SELECT vendor_binary FROM binaries"))
    )


def launch(program, name, size):
    queue, result = cl.CommandQueue(program.context), np.zeros(1, np.int32)
    buffer = cl.Buffer(program.context, cl.mem_flags.READ_WRITE, 4)
    kernel = cl.Kernel(program, name)
    kernel(queue, (size,), (size,), buffer)
    cl.enqueue_copy(queue, result, buffer)
    # PoCL lets go of the kernel just after the launch has ended.
    wait_until(lambda: kernel.reference_count == 1)
    return int(result[0])


def run_k(door="build"):
    return seen(getattr(inside, door)(TWO, "-DV=1"))


def run_what_never_ran(door="build"):
    program = getattr(inside, door)(TWO, "-DV=1")
    return status(program), launch(program, "other", 4), launch(program, "k", 8)


@DOORS
def test_an_exit_stores_the_launched_code_and_other_kernels_still_run(alone, door):
    assert alone.call(run_k, door) == (1, "miss first-seen")
    assert stored_code(alone) == LAUNCHED and not alone.sql("SELECT 1 FROM tasks")
    alone.empty_driver_caches()
    assert alone.call(run_what_never_ran, door) == ("hit", 14, 1)


@pytest.mark.parametrize(
    "situations",
    [
        "keeping",
        "releasing_before_the_launch vanishing",
        pytest.param("linking", marks=pytest.mark.slow),
    ],
)
def test_the_same_for_a_native_program(alone, late, situations):
    expected = native.plain(alone, late, *situations.split())
    alone.empty_driver_caches()
    native.assert_same(native.run(alone, late, *situations.split()), expected)
    assert stored_code(alone) == LAUNCHED and not alone.sql("SELECT 1 FROM tasks")
    alone.empty_driver_caches()
    assert values(native.run(alone, late, "others", *situations.split())) == [14, 1]
    assert counts(alone)[0] == 2


def test_a_program_that_is_built_again_is_a_hit_and_its_entry_grows(alone, late):
    def app():
        first = launch(build(TWO, "-DV=1"), "k", 1)
        return first, run_what_never_ran()

    assert alone.call(app) == (1, ("hit", 14, 1))
    assert stored_code(alone) == LAUNCHED | {"other/4-1-1", "k/8-1-1"}
    alone.cli("purge")
    assert values(native.run(alone, late, "releasing", "others")) == [1, 14]
    assert stored_code(alone) == LAUNCHED | {"other/4-1-1"}


def test_a_handle_that_is_built_with_other_options_is_not_stored_for_the_first(alone, late):
    def app():
        program = build(TWO, "-DV=1")
        return launch(program, "k", 1), launch(program.build("-DV=2"), "k", 1)

    assert alone.call(app) == (1, 2)
    assert values(native.run(alone, late, "rebuilding")) == [1, 2]
    alone.empty_driver_caches()
    assert alone.call(run_k) == (1, "hit")
    assert values(native.run(alone, late, "keeping")) == [1] and counts(alone)[0] == 2


@pytest.mark.slow
def test_after_flush_the_entry_still_grows_and_the_program_has_its_full_binary(alone):
    def app():
        program = build(TWO, "-DV=1")
        references = program.reference_count
        flush()
        entries = progcache.default_cache().stats().entries
        launch(program, "k", 1)
        return references, entries, program.binaries[0]

    references, entries, binary = alone.call(app)
    assert (references, entries) == (1, 1)
    assert code_in(binary) == stored_code(alone) == LAUNCHED | GENERIC


def test_a_quick_hit_hands_out_the_full_binary_which_is_then_stored(alone):
    def save():
        program = inside.hooked(TWO, "-DV=1")
        return status(program), program.binary_sizes[0], program.binaries[0]

    alone.call(run_k, "hooked")
    alone.empty_driver_caches()
    done = alone.cli("run", "--require-hits", script := alone.script(save), status=3)
    alone.cli("run", "--require-hits", script)
    outcome, size, binary = result_of(done)
    assert (outcome, size) == ("hit", len(binary))
    assert code_in(binary) == stored_code(alone) == LAUNCHED | GENERIC


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("keeping", "saving"),
        ("saving", "saving"),
        pytest.param("linking", "saving_a_link", marks=pytest.mark.slow),
    ],
)
def test_a_native_program_gets_the_full_binary_too(alone, late, first, second):
    native.run(alone, late, first)
    assert stored_code(alone) == LAUNCHED | (GENERIC if first == "saving" else set())
    alone.empty_driver_caches()
    assert values(native.run(alone, late, second)) == [1] and counts(alone)[0]
    assert code_in((alone.work / "saved").read_bytes()) >= GENERIC
    assert stored_code(alone) >= GENERIC


@pytest.mark.parametrize(("how", "origin"), [("REMOTE", "fetched"), ("BUNDLES", "imported")])
def test_a_strangers_code_does_not_come_to_count_as_built_here(on, how, origin):
    stranger, ours = on("pocl"), on("pocl")
    places = {"REMOTE": stranger.home / "shared", "BUNDLES": stranger.home / "bundle"}
    stranger.build(TWO, "-DV=1", env={"PROGCACHE_REMOTE": places["REMOTE"]})
    stranger.cli("export", places["BUNDLES"])
    ours.call(lambda: len(build(TWO, "-DV=1").binaries), env={f"PROGCACHE_{how}": places[how]})
    assert stored_code(ours) >= GENERIC and ours.sql("SELECT origin FROM binaries") == [(origin,)]


def test_the_binary_of_a_hit_has_its_code_though_a_header_was_edited(alone):
    def app():
        program = build('#include "v.h"\n' + TWO)
        Path("v.h").write_text("#define V 2\n")
        loaded = cl.Program(context(), context().devices, program.binaries).build()
        return status(program), value(loaded)

    alone.write("v.h", "#define V 1\n")
    alone.build('#include "v.h"\n' + TWO)
    assert alone.call(app) == ("hit", 1)


def test_headers_may_be_gone_by_the_exit(alone):
    def app():
        result = seen(build(inside.INCLUDING, "-I inc"))
        shutil.rmtree("inc")
        return result

    for outcome in ("miss first-seen", "hit"):
        alone.write("inc/v.h", "#define V 1\n")
        assert alone.call(app) == (1, outcome)


def test_nothing_is_stored_from_a_folder_that_has_left_pocls_cache(alone):
    def app():
        result = run_k()
        shutil.rmtree(os.environ["XDG_CACHE_HOME"])
        return result

    alone.call(app)
    assert alone.stats("entries", "pending") == (0, 1)
    alone.cli("wait")
    alone.empty_driver_caches()
    assert alone.call(run_what_never_ran) == ("hit", 14, 1)


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["POCL_KERNEL_CACHE", "POCL_WORK_GROUP_SPECIALIZATION"])
def test_with_pocls_cache_or_its_specialization_off(alone, variable):
    alone.env[variable] = "0"
    alone.call(run_k)
    alone.empty_driver_caches()
    assert alone.call(run_what_never_ran) == ("hit", 14, 1)


@pytest.mark.parametrize("driver", ["pocl", "pocl7"])
@pytest.mark.parametrize("made_with_cache", [0, 1])
def test_with_pocls_cache_off_one_hit_outlives_the_release_of_another(on, driver, made_with_cache):
    def app(is_set_late):
        if is_set_late:
            os.environ["POCL_KERNEL_CACHE"] = "0"
        first, values = hooked(code), []
        queue = cl.CommandQueue(context())
        out, kernel = cl.Buffer(context(), 0, 4), first.k
        for size in (2, 3, 4):
            hooked(code)  # released at once
            kernel(queue, (size,), (size,), out)
            cl.enqueue_copy(queue, result := bytearray(4), out)
            values.append(result[0])
        return status(first), values

    machine, switch, code = on(driver), "POCL_KERNEL_CACHE", kernel_of("get_local_size(0)")
    machine.build(code, door="hooked", env={switch: made_with_cache})
    crowd = [machine.begin(app, False, env={switch: 0}) for _ in range(3)] + [
        machine.begin(app, True)
    ]
    assert list(map(machine.end, crowd)) == [("hit", [2, 3, 4])] * 4


@pytest.mark.slow
def test_a_variable_of_the_program_gets_its_first_value_though_nothing_ran(on):
    machine = on("pocl7", PROGCACHE_BACKGROUND="0")
    code = "__global int g = 7;" + kernel_of("g")
    machine.call(lambda: status(build(code, "-cl-std=CL3.0")))
    machine.empty_driver_caches()
    assert machine.build(code, "-cl-std=CL3.0") == (7, "hit")


@pytest.mark.slow
def test_a_fork_of_multiprocessing_stores_its_own_programs(alone):
    def app():
        child = multiprocessing.get_context("fork").Process(target=run_k)
        child.start()
        child.join()
        return child.exitcode

    assert alone.call(app) == 0 and stored_code(alone) == LAUNCHED


@pytest.mark.slow
def test_only_so_many_programs_are_held(alone):
    def app():
        from progcache import limits

        limits.HELD_PROGRAMS = 1
        kept = [build(kernel_of(number)) for number in range(3)]
        return progcache.default_cache().stats().entries, list(map(value, kept))

    assert alone.call(app) == (1, [0, 1, 2]) and alone.stats("entries") == (3,)


@pytest.mark.slow
def test_another_thread_gets_its_full_binary_during_our_export(alone):
    def app():
        from progcache.opencl import capi

        theirs, export, found = cl.Program(context(), TWO).build("-DV=2"), capi.only_binary, []

        def export_after_another_thread(program):
            other = threading.Thread(target=lambda: found.append(theirs.binaries[0]))
            other.start()
            other.join()
            return export(program)

        capi.only_binary = export_after_another_thread
        run_k()
        flush()
        return found[0]

    assert code_in(alone.call(app)) == GENERIC and stored_code(alone) == LAUNCHED


def test_an_exit_from_a_signal_handler_within_a_build_does_not_hang(alone, late):
    native.run(alone, late, "others")  # so that the helper is quick, and the compile begins
    alone.cli("purge")
    process = native.start(alone, late, "keeping", "exiting_within_a_build")
    assert values(native.finish(process, None, timeout=60).stdout) == [1]


@pytest.mark.slow
def test_the_worker_exports_quickly_for_each_of_several_devices(alone):
    def app(name, size):
        program = build(TWO, "-DV=1")
        queues = [value(program, device) for device in context().devices]
        return status(program), queues, launch(program, name, size)

    is_old = _is_before_4(alone)
    alone.env["POCL_DEVICES"] = "pthread basic" if is_old else "cpu cpu-minimal"
    assert alone.call(app, "k", 1) == ("miss first-seen", [1, 1], 1)
    assert alone.json("wait")["finished"] == 2 and stored_code(alone) == LAUNCHED
    alone.empty_driver_caches()
    assert alone.call(app, "other", 4) == ("hit", [1, 1], 14)


def _is_before_4(machine):
    return re.search(r"PoCL [0-3]\.", machine.call(lambda: cl.get_platforms()[0].version))


@pytest.mark.slow
def test_where_the_slot_is_not_found_the_worker_takes_the_full_binary(alone, late, make):
    preload = make("other_operation.so", "-shared", "-fPIC", "other_operation.c")
    alone.env["LD_PRELOAD"] = str(preload)
    alone.call(run_k)
    assert values(native.run(alone, late, "keeping")) == [1]
    assert alone.stats("entries", "pending") == (0, 2)
    assert alone.json("wait")["finished"] == 2 and stored_code(alone) == LAUNCHED | GENERIC
    alone.empty_driver_caches()
    assert alone.call(run_what_never_ran) == ("hit", 14, 1)


@pytest.mark.parametrize("name", ["k.so", "k.so.o"])
def test_launched_code_is_noticed_as_a_library_or_as_an_object(tmp_path, name):
    """No PoCL here keeps objects, so the folder is made by hand."""
    from progcache.core.pocl import lacks_launched_code

    folder = "AB/" + "C" * 38
    binary = b"poclbin\0" + folder.encode() + b"\0/program.bc"
    (code := tmp_path / folder / "k" / "4-1-1" / name).parent.mkdir(parents=True)
    assert not lacks_launched_code(binary, str(tmp_path))
    code.touch()
    assert lacks_launched_code(binary, str(tmp_path))
    assert not lacks_launched_code(binary + f"/k/4-1-1/{name}".encode(), str(tmp_path))
