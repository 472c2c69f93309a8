"""The process may replace clocks, variables, files, threads and the like. We go on with our own."""

import os
import signal
import sys
import time
from contextlib import ExitStack
from unittest import mock

import pytest

import progcache
from tests.cli.test_suites import run_pytest, with_suite
from tests.inside import (
    INCLUDING,
    before_each_compile,
    build,
    context,
    flush,
    hooked,
    kernel_of,
    seen,
    status,
    value,
    wait_for,
)
from tests.remote.conftest import new_remote, nginx  # noqa: F401
from tools.machine import wait_until

MISS, HIT = "miss first-seen", "hit"
MOCKED = [
    *("subprocess.Popen", "subprocess.run", "os.setpriority", "os.fork", "os.kill", "os.getpid"),
    *("time.time", "time.monotonic", "time.sleep", "time.perf_counter", "socket.socket"),
    *("threading.Thread", "threading.Lock", "threading.Event", "_thread.start_new_thread"),
    *("os.open", "os.close", "os.write", "os.replace", "os.unlink", "os.remove", "os.makedirs"),
    *("os.listdir", "os.scandir", "os.stat", "os.getcwd", "os.path.exists", "os.urandom"),
    *("builtins.open", "shutil.rmtree", "tempfile.mkdtemp", "sqlite3.connect", "fcntl.flock"),
    "signal.signal",
]


@pytest.fixture(params=[build, hooked])
def door(request):
    return request.param


def under_gevent(machine, function, *arguments, **options):
    """Patches before anything else is imported, as gevent asks."""
    script = machine.script(function, *arguments)
    script.write_text("import gevent.monkey; gevent.monkey.patch_all()\n" + script.read_text())
    return machine.end(machine.start(script, **options))


@pytest.mark.parametrize("place", ["threads", "greenlets"])
@pytest.mark.parametrize("is_patched_first", [True, False])
@pytest.mark.one_case
def test_gevent(pocl, door, place, is_patched_first):
    def app():
        import gevent.monkey

        door(kernel_of(9))
        gevent.monkey.patch_all()
        spawn = gevent.get_hub().threadpool.spawn if place == "threads" else gevent.spawn
        jobs = [spawn(door, kernel_of(number % 3)) for number in range(6)]
        found = [value(job.get()) for job in jobs]
        flush()
        return found, [status(door(kernel_of(number))) for number in range(3)]

    run = (lambda app: under_gevent(pocl, app)) if is_patched_first else pocl.call
    assert run(app) == ([0, 1, 2] * 2, [HIT] * 3)
    assert not pocl.warnings


def test_gevent_waits_for_the_background(on):
    def app():
        from concurrent.futures import wait

        cache = progcache.Cache()
        sources = [progcache.ProgramSource("m", str(n), kernel_of(n)) for n in (1, 2)]
        first = cache.submit(context(), sources[0]).result()
        (second,), _ = wait([cache.submit(context(), sources[1])])
        loaded = cache.warm(context(), "*").result().loaded
        return value(first), value(second.result()), sorted(loaded)

    assert under_gevent(on("intel", "nvidia"), app) == (1, 2, ["m/1", "m/2"])


@pytest.mark.parametrize("kind", ["http", "postgresql"])
def test_gevent_with_a_shared_store(another, new_remote, kind):  # noqa: F811
    def app():
        import gevent

        from progcache import limits

        # A build waits only a moment for the server, which a busy machine may not meet.
        limits.REMOTE_SILENCE_SECONDS = limits.REMOTE_WAIT_SECONDS = 60
        pool = gevent.get_hub().threadpool
        return [seen(hooked(kernel_of(1))), seen(pool.apply(hooked, [kernel_of(2)]))]

    remote = new_remote(kind)
    for number in (1, 2):
        another(**remote).build(kernel_of(number), door="hooked")
    assert under_gevent(another(**remote), app) == [(1, HIT), (2, HIT)]


def frozen_clock(library):
    import datetime

    import freezegun
    import time_machine

    date = datetime.datetime(2001, 1, 1)
    if library == "freezegun":
        return freezegun.freeze_time(date)
    return time_machine.travel(date, tick=False)


@pytest.mark.parametrize("library", ["freezegun", "time-machine"])
@pytest.mark.one_case
def test_stored_dates_are_true(machine, door, library):
    def app():
        with frozen_clock(library):
            return [seen(door(kernel_of(1))) for _ in range(2)]

    start = time.time() - 1
    assert machine.call(app) == [(1, MISS), (1, HIT)]
    machine.build(kernel_of(2))  # this write takes the hit's date from the journal
    dates = machine.sql(
        "SELECT created, last_used FROM entries UNION SELECT time, time FROM events"
    )
    assert dates and all(start <= date <= time.time() for row in dates for date in row)


def test_a_wait_ends_although_the_clock_is_frozen(machine, door):
    def holder():
        before_each_compile(lambda: (open("is-compiling", "w").close(), wait_for("never")))
        door(kernel_of(1))

    def app():
        from progcache import limits

        limits.LOCK_WAIT_SECONDS = 1
        with frozen_clock("freezegun"):
            return value(door(kernel_of(1)))

    with machine.begin(holder) as other:
        try:
            wait_until((machine.work / "is-compiling").exists)
            other.send_signal(signal.SIGSTOP)
            assert machine.call(app) == 1
        finally:
            other.kill()


def test_pyfakefs(machine, door):
    """The driver reads the real header, and so must we."""

    def app():
        from pyfakefs.fake_filesystem_unittest import Patcher

        context()
        programs = []
        for _ in range(2):
            with Patcher() as patcher:
                patcher.fs.create_file(os.path.join(folder, "v.h"), contents="#define V 9\n")
                before = set(patcher.fs.listdir("/"))
                programs.append(door(INCLUDING, ["-I", folder]))
                assert set(patcher.fs.listdir("/")) == before
        return [*map(seen, programs), seen(door(INCLUDING, ["-I", folder]))]

    folder = str(machine.write("include/v.h", "#define V 1\n").parent)
    assert machine.call(app) == [(1, MISS), (1, HIT), (1, HIT)]
    machine.write("include/v.h", "#define V 2\n")
    assert machine.call(app) == [(2, "miss header-changed"), (2, HIT), (2, HIT)]
    assert not machine.warnings


@pytest.mark.core
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.one_case
def test_no_mock_is_called(major, door, is_first):
    def app():
        context()
        if not is_first:
            door(kernel_of(9))
        with ExitStack() as stack:
            mocks = {name: stack.enter_context(mock.patch(name)) for name in MOCKED}
            programs = [door(kernel_of(1))]
            flush()
            programs.append(door(kernel_of(1)))
        return [*map(seen, programs)], [name for name, each in mocks.items() if each.mock_calls]

    (first, second), called = major.call(app, env={"PROGCACHE_REMOTE": major.work})
    assert (first[0], first[1].split()[0], second, called) == (1, "miss", (1, HIT), [])
    assert not major.warnings


@pytest.mark.parametrize(
    "replacement", ["patch.dict(os.environ, clear=True)", "patch('os.environ', {})"]
)
def test_a_compile_is_reported_although_the_variables_are_gone(machine, replacement):
    test = f"""import os, conftest
from unittest.mock import patch
def test():
    with {replacement}:
        assert conftest.computed(1) == 1"""
    with_suite(machine).write("test_it.py", test)
    output = run_pytest(machine, "--progcache-require-hits", status=1)
    assert "1 passed" in output and "0 hits, 1 compile" in output
    assert "test_it.py::test compiled 1 program" in output


def test_a_cache_keeps_its_folder_while_the_variables_are_gone(machine, door):
    def app():
        context()
        with mock.patch.dict(os.environ, {"HOME": os.getcwd()}, clear=True):
            inside = door(kernel_of(2))
        return value(inside), seen(door(kernel_of(1)))[0]

    assert machine.call(app) == (2, 1)
    assert sum(machine.stats("hits", "misses", "bypasses")) == 2
    assert not list(machine.work.rglob("store.sqlite"))


def test_the_log_stays_out_of_a_file_that_took_the_number_of_stderr(machine, door):
    def app():
        door(kernel_of(1))
        sys.stderr.flush()
        os.close(2)
        with open("own", "w") as file:
            assert file.fileno() == 2
            return status(door(kernel_of(1)))

    for file in (None, "/dev/stderr"):
        assert machine.call(app, env={"PROGCACHE_LOG": "debug", "PROGCACHE_LOG_FILE": file}) == HIT
        assert (machine.work / "own").read_text() == ""
