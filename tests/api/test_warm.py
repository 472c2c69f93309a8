"""`submit`, `Cache.warm` and `progcache warm`."""

import asyncio
import json
import re
import shutil
import signal
import threading
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pyopencl.array
import pytest

import progcache
from progcache import ProgramSource, limits
from tests.inside import (
    INCLUDING,
    KERNEL,
    before_each_compile,
    build,
    context,
    count_driver_work,
    flush,
    hooked,
    kernel_of,
    seen,
)
from tools.machine import ROOT, finish, wait_until

REGISTRY = f"""
from progcache import ProgramSource
from progcache import Registry
registry = Registry()
registry.add(ProgramSource("test", "k", {KERNEL!r}), [[f"-DV={{n}}"] for n in range(%d)])
"""
FILTER = "__kernel void %s(__global uchar *in, __global uchar *out) { *out = %d; }"


def cache_with(*variants, code=None):
    cache = progcache.default_cache()
    cache.registry.add(ProgramSource("test", "k", code or KERNEL), [[f"-DV={v}"] for v in variants])
    return cache


def test_submit_with_a_callback_and_with_asyncio(major):
    def app():
        async def wait(future):
            return await asyncio.wrap_future(future)

        cache, called = cache_with(), threading.Event()
        future = cache.submit(context(), "test/k", "-DV=1")
        future.add_done_callback(lambda _: called.set())
        result = seen(asyncio.run(wait(future)))
        error = cache.submit(context(), "test/k").exception()
        flush()
        return result, called.wait(60), type(error).__name__

    assert major.call(app) == ((1, "miss first-seen"), True, "RuntimeError")
    assert major.call(app)[0] == (1, "hit")


def test_after_warm_a_build_takes_the_ready_program_once(major):
    def app():
        cache = cache_with(1, "nonsense", 2)
        warmed = cache.warm(context()).result()
        calls = count_driver_work()
        results = list(map(seen, [cache.build(context(), "test/k", f"-DV={n}") for n in (1, 2)]))
        idle = not calls
        flush()
        again = seen(cache.build(context(), "test/k", "-DV=1"))
        failed = {name: "nonsense" in str(error) for name, error in warmed.failed.items()}
        return len(warmed.loaded), len(warmed.compiled), failed, results, idle, again, bool(calls)

    rest = ({"test/k": True}, [(1, "hit"), (2, "hit")], True, (1, "hit"), True)
    assert major.call(app) == (0, 2, *rest)
    assert major.call(app) == (2, 0, *rest)


def test_warm_remembers_what_earlier_runs_built_and_in_which_order(machine):
    def app(warm):
        order = warm and progcache.default_cache().warm(context(), "test*").result().loaded
        calls = count_driver_work()
        programs = [build(kernel_of(1), name="z"), hooked(kernel_of(2)), build(kernel_of(3))]
        return order, [seen(program)[0] for program in programs], len(calls)

    machine.call(app, False)
    assert machine.call(app, True) == (["test/z", "tests/k", "test/k"], [1, 2, 3], 0)


def test_the_key_is_checked_again_when_the_build_comes(machine):
    machine.write("v.h", "#define V 1\n")

    def app():
        cache = cache_with(code=INCLUDING)
        compiled = cache.warm(context()).result().compiled
        Path("v.h").write_text("#define V 2\n")
        return compiled, seen(cache.build(context(), "test/k"))

    assert machine.call(app) == (["test/k"], (2, "miss header-changed"))


def test_a_build_joins_the_one_under_way_or_jumps_the_queue(on):
    def app():
        def hold_up_the_warm_up():
            compiles.append(threading.current_thread() is threading.main_thread())
            if len(compiles) == 1:
                under_way.set()
                go_on.wait()

        cache, compiles = cache_with(1, 2, 3), []
        under_way, go_on = threading.Event(), threading.Event()
        before_each_compile(hold_up_the_warm_up)
        future = cache.warm(context())
        under_way.wait()
        jumped = seen(cache.build(context(), "test/k", "-DV=3"))[0]
        threading.Timer(0.2, go_on.set).start()
        joined = seen(cache.build(context(), "test/k", "-DV=1"))[0]
        return jumped, joined, len(future.result().compiled), compiles

    assert on("intel", "nvidia").call(app) == (3, 1, 2, [False, True, False])


@pytest.mark.parametrize("how", ["bound", "close", "time"])
def test_what_is_held_is_bounded_and_let_go(machine, how):
    def app():
        limits.READY_PROGRAMS = 1 if how == "bound" else 9
        limits.READY_SECONDS = 0 if how == "time" else 300
        cache = cache_with(1, 2, 3)
        if how == "time":  # only what is not registered is let go in time
            cache.registry.remove("test/k")
            cache.registry.add(ProgramSource("test", "stays", kernel_of(4)))
            [build(KERNEL, f"-DV={n}") for n in (1, 2, 3)]
        cache.warm(context()).result()
        if how == "close":
            cache.close()
        while how == "time" and len(cache.backend.ready()._holders) != 1:
            time.sleep(0.01)
        calls = count_driver_work()
        return [seen(build(KERNEL, f"-DV={n}")) for n in (1, 2, 3)], calls

    assert machine.call(app) == (
        [(1, "hit"), (2, "hit"), (3, "hit")],
        ["load"] * (3 - (how == "bound")),
    )


def test_on_oclgrind_nothing_is_built_beside_the_programs_own_builds(on):
    def app():
        cache, threads = cache_with(7, 8), set()
        before_each_compile(lambda: threads.add(threading.get_ident()))
        warming = cache.warm(context())
        submitted = [cache.submit(context(), "test/k", f"-DV={n}") for n in (1, 2, 3, "(")]
        assert all(each.done() for each in (warming, *submitted))
        assert threads == {threading.get_ident()} and len(warming.result().compiled) == 2
        assert "BUILD_PROGRAM_FAILURE" in str(submitted.pop().exception())
        return [seen(each.result())[0] for each in submitted]

    assert on("oclgrind").call(app) == [1, 2, 3]


@pytest.mark.parametrize("how", ["submit", "warm"])
def test_exit_while_compiling_is_clean(each, how):
    if each.driver.name == "oclgrind":
        pytest.skip("on Oclgrind, `submit` and `warm` leave no work to a thread")

    def app():
        cache, compiling = cache_with(*range(200)), threading.Event()
        before_each_compile(compiling.set)
        if how == "warm":
            cache.warm(context())
        for number in range(200 * (how == "submit")):
            cache.submit(context(), "test/k", f"-DV={number}")
        return compiling.wait(60)

    assert each.call(app, env={"PROGCACHE_BACKGROUND": 0})
    assert "Traceback" not in each.stderr
    assert 1 <= len(each.sql("SELECT key FROM entries")) < 100


def test_the_command_builds_a_registry_that_has_never_run(major):
    major.write("shop.py", REGISTRY % 2)
    assert major.json("warm", "--registry", "shop:registry")["stored"] == 2
    assert major.build(KERNEL, "-DV=1") == (1, "hit")


def test_the_command_reports_a_broken_source_and_goes_on(machine):
    machine.write("shop.py", REGISTRY % 2 + 'registry.add(ProgramSource("test", "bad", "oops"))')
    summary = machine.json("warm", "--registry", "shop:registry", status=1)
    assert summary["stored"] == 2
    assert [failure["program"] for failure in summary["failed"]] == ["test/bad"]
    assert machine.json("warm")["present"] == 2
    assert "cannot load" in machine.cli("warm", "--registry", "shop:absent", status=2).stderr


def test_ctrl_c_keeps_what_is_finished(machine):
    machine.write("shop.py", REGISTRY % 5000)
    machine.build(kernel_of(1), door="hooked")
    process = machine.start("-m", "progcache", "warm", "test", "--registry", "shop:registry")
    wait_until(lambda: len(machine.sql("SELECT key FROM binaries")) > 2)
    process.send_signal(signal.SIGINT)
    assert "Interrupted" in finish(process, 130).stdout
    assert machine.json("verify")["damaged"] == [] and 2 < machine.stats("entries")[0] < 5000


@pytest.mark.slow
def test_warm_after_a_driver_upgrade(on):
    old, new = on("pocl"), on("pocl7")
    new.env["PROGCACHE_DIR"] = old.env["PROGCACHE_DIR"]
    old.write("inc/v.h", "#define V 3\n")
    old.build(INCLUDING, "-I inc", "hooked")
    assert new.json("warm")["stored"] == 1
    assert new.build(INCLUDING, "-I inc", "hooked", cwd=old.work) == (3, "hit")


def answer(url, body=None):
    try:
        with urlopen(url, body) as response:
            return response.status, response.read()
    except HTTPError as error:
        with error:
            return error.code, error.read()


@pytest.mark.slow
def test_the_example_service(on):
    machine = on("nvidia", "intel", "pocl")
    image = np.full((8, 16), 50, np.uint8)
    image[4, 4] = 255
    for misses in (3, 3):
        with machine.start(ROOT / "examples" / "service.py", "--port", 0) as service:
            try:
                url = service.stdout.readline().strip()
                wait_until(lambda url=url: answer(f"{url}/ready")[0] == 200)
                status, pixels = answer(f"{url}/median,blur?width=16&height=8", image.tobytes())
                assert (status, set(pixels)) == (200, {50})
                assert answer(f"{url}/sharpen?width=1&height=1", b"x")[0] == 404
                assert answer(f"{url}/blur?width=2&height=2", b"x")[0] == 400
            finally:
                service.send_signal(signal.SIGINT)
            finish(service)
        machine.cli("warm")
        assert machine.stats("misses") == (misses,)


def test_warm_leaves_out_the_old_texts_of_a_registered_file(machine):
    def app():
        cache = progcache.default_cache()
        cache.registry.add_directory("m", "kernels")
        warmed = cache.warm(context()).result()
        return warmed.loaded, warmed.compiled, seen(cache.build(context(), "m/a"))[0]

    machine.write("kernels/.ipynb_checkpoints/a-checkpoint.cl", kernel_of(0))
    for number in (1, 2):
        machine.write("kernels/a.cl", kernel_of(number))
        assert machine.call(app) == ([], ["m/a"], number)


def test_a_recipe_whose_headers_are_gone_is_skipped(machine):
    header = machine.write("v.h", "#define V 1\n")
    machine.build(INCLUDING)
    machine.build(kernel_of(2))
    header.unlink()
    summary = machine.json("warm")
    assert (summary["present"], summary["failed"]) == (1, [])
    assert [each["reason"] for each in summary["skipped"]] == ["headers-vanished"]


@pytest.mark.slow
def test_the_example_service_is_not_ready_while_a_filter_is_broken(machine):
    shutil.copytree(ROOT / "examples", machine.work / "examples")
    machine.write("examples/kernels/blur.cl", "nonsense")
    with machine.start("examples/service.py", "--port", 0) as service:
        try:
            url = service.stdout.readline().strip()
            wait_until(lambda: answer(f"{url}/ready")[1] != b"warming\n")
            assert answer(f"{url}/ready") == (503, b"broken: filters/blur\n")
            status, error = answer(f"{url}/blur?width=1&height=1", b"x")
            assert status == 500 and b"blur.cl:1:1" in error
            machine.write("examples/kernels/blur.cl", FILTER % ("blur", 7))
            machine.write("examples/kernels/new.cl", FILTER % ("new", 8))
            for name, pixel in (("blur", b"\7"), ("new", b"\10")):
                assert answer(f"{url}/{name}?width=1&height=1", b"x") == (200, pixel)
            assert json.loads(answer(f"{url}/counts")[1])["misses"] == 4
        finally:
            service.send_signal(signal.SIGINT)
        assert re.search("warm failed for filters/blur: .*nonsense", finish(service).stderr)


def test_what_warm_compiled_is_not_counted_as_a_hit_too(machine):
    def app():
        cache = cache_with(1, 2, 3)
        cache.warm(context()).result()
        return [seen(cache.build(context(), "test/k", f"-DV={n}"))[0] for n in (1, 2, 3)]

    for hits in (0, 3):
        assert machine.call(app) == [1, 2, 3]
        assert machine.stats("hits", "misses") == (hits, 3)


def test_kernels_takes_what_warm_has_readied(major):
    def app():
        cache = cache_with(code="__kernel void k(__global int *out, int v) { *out = v; }")
        cache.warm(context()).result()
        kernel = cache.kernels(context(), "test/k")["k"]
        queue = pyopencl.CommandQueue(context())
        out = pyopencl.array.to_device(queue, np.zeros(1, np.int32))
        kernel(queue, (1,), (1,), out.data, 7)
        flush()
        return int(out.get()[0]), progcache.outcome(kernel.program).status

    assert [major.call(app) for _ in range(2)] == [(7, "hit")] * 2
    assert major.stats("entries", "misses") == (1, 1)


def test_warm_names_the_directory_that_a_recipe_has_lost(machine):
    machine.write("old/inc/v.h", "#define V 1\n")
    machine.build(INCLUDING, "-I old/inc")
    (machine.work / "old").rename(machine.work / "new")
    assert f"{machine.work}/old/inc" in machine.cli("warm", status=1).stdout
