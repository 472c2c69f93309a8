"""Compile once: processes, threads and forks on one store."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import progcache
from progcache import limits
from tests.inside import (
    before_each_compile,
    build,
    context,
    flush,
    kernel_of,
    seen,
    status,
    wait_for,
)
from tools.machine import wait_until


def hold_the_lock():
    before_each_compile(lambda: (Path("holding").touch(), wait_for("the test kills us")))
    build(kernel_of(1))


@pytest.fixture
def holder(machine):
    with machine.begin(hold_the_lock) as process:
        wait_until((machine.work / "holding").exists)
        yield process
        process.kill()


def never_waits(number):
    limits.LOCK_WAIT_SECONDS = 1e6  # so a wait would hang the test
    return seen(build(kernel_of(number)))


def test_a_killed_builder_frees_its_lock_and_leaves_no_litter(machine, holder):
    waiter = machine.begin(never_waits, 1)
    assert machine.call(never_waits, 2)[0] == 2  # another program does not queue
    assert waiter.poll() is None
    holder.kill()
    assert machine.end(waiter)[0] == 1
    assert machine.build(kernel_of(1)) == (1, "hit")
    assert not list(machine.store.glob("*.lock"))


def test_nobody_waits_for_a_stopped_builder(machine, holder):
    psutil.Process(holder.pid).suspend()
    assert machine.call(never_waits, 1) == (1, "miss first-seen")
    assert machine.build(kernel_of(1)) == (1, "hit")


def test_a_builder_that_takes_long_is_waited_for_only_so_long(machine, holder):
    def app():
        limits.LOCK_WAIT_SECONDS = 0.5
        return seen(build(kernel_of(1)))

    assert machine.call(app) == (1, "miss first-seen")
    assert machine.build(kernel_of(1)) == (1, "hit")
    assert limits.LOCK_WAIT_SECONDS <= 60


def together(machine, count, function):
    processes = [machine.begin(function) for _ in range(count)]
    wait_until(lambda: len(list(machine.work.glob("ready-*"))) == count)
    machine.write("go", "")
    return [machine.end(process) for process in processes]


def line_up():
    context()
    Path(f"ready-{os.getpid()}").touch()
    wait_for("go")


def test_sixteen_processes_on_a_new_store_compile_once(on):
    def app():
        line_up()
        return seen(build(kernel_of(9)))

    machine = on("intel", "nvidia")
    assert sorted(together(machine, 16, app)) == [(9, "hit")] * 15 + [(9, "miss first-seen")]
    assert machine.stats("hits", "misses", "entries") == (15, 1, 1)


def test_no_queue_where_the_binary_is_not_free(pocl):
    def app():
        def wait_for_all_six():
            wait_until(lambda: len(list(Path().glob("compiling-*"))) >= 6)

        def meet_the_others():
            Path(f"compiling-{os.getpid()}").touch()
            if len(os.listdir()) > 8:  # every process but the first
                wait_for_all_six()

        before_each_compile(meet_the_others)
        line_up()
        result = seen(build(kernel_of(9)))
        wait_for_all_six()  # the first one's exit stores the binary, and a late one would hit
        return result

    pocl.env["PROGCACHE_BACKGROUND"] = "0"
    results = together(pocl, 6, app)
    assert sorted(results) == [(9, "miss first-seen")] + [(9, "miss pending")] * 5


def test_threads_compile_each_program_once(major):
    def app():
        context()
        with ThreadPoolExecutor(8) as threads:
            programs = list(threads.map(lambda n: build(kernel_of(n % 2)), range(8)))
        results = [seen(program) for program in programs]
        flush()
        return results

    first = major.call(app)
    assert [number for number, _ in first] == [0, 1] * 4
    if not major.driver.is_pocl:
        assert [outcome for _, outcome in first].count("hit") == 6
    assert major.call(app) == [(0, "hit"), (1, "hit")] * 4
    hits, misses, entries = major.stats("hits", "misses", "entries")
    assert (hits + misses, entries) == (16, 2)


def test_a_fork_after_use_loses_nothing(on):
    machine = on("oclgrind")  # the other drivers' threads do not survive a fork

    def app():
        build(kernel_of(0))
        children = []
        for number in (1, 2, 3):
            if not (child := os.fork()):
                right = seen(build(kernel_of(number)))[0] == number
                os._exit(0 if right and status(build(kernel_of(0))) == "hit" else 1)
            children.append(child)
        build(kernel_of(4))
        progcache.default_cache().close()
        return [os.waitpid(child, 0)[1] for child in children]

    assert machine.call(app) == [0, 0, 0]
    assert machine.stats("entries", "hits", "misses") == (5, 3, 5)
