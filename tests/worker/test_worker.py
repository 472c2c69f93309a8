"""The background worker, which on PoCL gets the binary of a program that is killed or runs on."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import progcache
from progcache.settings import Settings
from progcache.store.queue import Task
from progcache.store.write import Store
from progcache.system.processes import spare_cores
from progcache.values import reasons
from progcache.values.recipe import Recipe
from progcache.worker import service
from progcache.worker.builder import Builder, ChildClock
from progcache.worker.jobs import Job
from progcache.worker.service import due_among
from tests.harness import need
from tests.inside import INCLUDING, build, kernel_of, seen, wait_for
from tools.machine import ROOT, finish, wait_until, workers_of

NO_WORKER = {"PROGCACHE_BACKGROUND": 0}
TWO_DEVICES = {"POCL_DEVICES": "pthread pthread"}  # then only the worker can get the binary


def miss(code=None, options=None):
    return seen(build(code or kernel_of(1), options))


def killed_after_a_miss(machine, code=None, options=None, **more):
    """The program ends without its exit handlers, so it cannot store PoCL's binary itself."""

    def app():
        print(*miss(code, options), flush=True)
        os._exit(0)

    return machine.python(machine.script(app), **more).stdout.strip()


def stored(machine):
    return machine.sql("SELECT state FROM entries") == [("stored",)]


def test_the_worker_stores_the_binary_after_the_program_and_then_exits(pocl):
    assert killed_after_a_miss(pocl) == "1 miss first-seen"
    wait_until(lambda: stored(pocl))
    wait_until(lambda: not workers_of(pocl.store))
    assert not list(pocl.store.glob("*.lock"))
    pocl.empty_driver_caches()
    assert pocl.call(miss) == (1, "hit")
    # The binary has the code for the launch's work-group size, which PoCL would otherwise compile.
    ((binary,),) = pocl.sql("SELECT vendor_binary FROM binaries")
    assert b"/1-1-1" in binary


def test_the_worker_builds_nothing_for_a_program_that_exits(pocl):
    pocl.call(miss)
    assert stored(pocl) and not pocl.sql("SELECT 1 FROM tasks")
    wait_until(lambda: not workers_of(pocl.store))


def test_the_worker_is_aloof_from_a_running_program(pocl):
    def app():
        miss()
        wait_for("done")
        return psutil.Process().children(recursive=True)

    process = pocl.begin(app)
    worker = wait_until(
        lambda: (pocl.store / "progcache-worker.lock").exists() and workers_of(pocl.store)
    )[0]
    wait_until(lambda: worker.nice() > 0)
    if (session := Path(f"/proc/{worker.pid}/autogroup")).exists():
        wait_until(lambda: session.read_text().endswith(f"nice {worker.nice()}\n"))
    assert {os.readlink(f"/proc/{worker.pid}/fd/{number}") for number in range(3)} == {os.devnull}
    wait_until(lambda: stored(pocl))  # once the program has been quiet for a moment
    pocl.write("done", "")
    assert pocl.end(process) == []


def test_a_killed_worker_leaves_the_recipe_for_the_next(pocl):
    def app():
        miss()
        wait_for("done")
        os._exit(0)

    process = pocl.begin(app)
    wait_until(lambda: (pocl.store / "progcache-worker.lock").exists() and workers_of(pocl.store))[
        0
    ].kill()
    pocl.write("done", "")
    finish(process)
    assert pocl.stats("entries", "pending") == (0, 1)
    assert pocl.build(kernel_of(1)) == (1, "miss pending")
    assert pocl.call(miss) == (1, "hit")


@pytest.mark.parametrize(
    ("whom", "name"),
    [
        *(("child", "SIGTERM"), ("worker", "SIGSTOP")),
        pytest.param("worker", "SIGTERM", marks=pytest.mark.slow),
        pytest.param("child", "SIGSTOP", marks=pytest.mark.slow),
    ],
)
def test_after_a_signal_to_the_worker_the_entry_is_still_stored(pocl, whom, name):
    def is_the_one(process):
        return ("worker.child" in str(process.info["cmdline"])) == (whom == "child")

    killed_after_a_miss(pocl)
    # The shell that starts the worker has the store on its command line too, so a count is no sign.
    wait_until(
        lambda: any("worker.child" in str(p.info["cmdline"]) for p in workers_of(pocl.store))
    )
    (victim,) = filter(is_the_one, workers_of(pocl.store))
    victim.send_signal(getattr(signal, name))
    assert pocl.json("export", "b")["entries"] == 1  # which waits for what is pending
    with suppress(psutil.NoSuchProcess):
        victim.resume()
    wait_until(lambda: not workers_of(pocl.store))
    assert not list(pocl.store.glob("*.lock"))


def test_a_child_is_not_charged_for_time_in_which_it_cannot_run():
    def seconds_charged():
        clock = ChildClock(child.pid)
        for _ in range(10):
            time.sleep(0.02)
            clock.look()
        return clock.seconds

    with subprocess.Popen(["sleep", "60"]) as child:
        assert seconds_charged() > 0
        child.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
        assert seconds_charged() == 0
        child.kill()


def test_a_worker_that_cannot_start_is_tried_again_and_flush_ends(pocl):
    def app():
        from progcache import limits
        from progcache.system import processes

        starts, limits.WORKER_START_SECONDS = [], 0.05
        processes.detach = lambda *_, **__: starts.append(1)
        miss()
        return progcache.default_cache().flush(), len(starts)

    assert pocl.call(app, env=TWO_DEVICES) == (False, 4)  # the build's start, and three more
    assert len(pocl.warnings) == 1 and "worker-failed" in pocl.warnings[0]


@pytest.mark.parametrize("command", ["wait", "warm"])
def test_a_command_finishes_an_entry_although_the_cache_is_off(pocl, command):
    killed_after_a_miss(pocl, env=NO_WORKER)
    pocl.cli(command, env={"PROGCACHE_DISABLE": 1})
    assert stored(pocl)


def test_warm_refuses_a_read_only_store_in_one_line(pocl):
    killed_after_a_miss(pocl, env=NO_WORKER)
    done = pocl.cli("warm", env={"PROGCACHE_READONLY": 1}, status=1)
    assert "PROGCACHE_READONLY is set" in done.stderr and not done.stdout
    assert pocl.stats("entries", "pending") == (0, 1)


def test_the_worker_never_recreates_a_deleted_cache(pocl):
    killed_after_a_miss(pocl)
    wait_until(lambda: len(workers_of(pocl.store)) == 2)
    pocl.store.rename(pocl.home / "gone")
    wait_until(lambda: not workers_of(pocl.store))
    as_in_a_child = Store(Settings(directory=str(pocl.store)), may_create=False)
    as_in_a_child.scans.put(b"name", b"the digest of a driver's files")
    assert not pocl.store.exists()


def test_an_idle_worker_leaves_alone_a_new_store_in_the_place_of_its_own(machine):
    def worker():
        store, sleep = Path(os.environ["PROGCACHE_DIR"]), time.sleep

        def replace_the_store(_):
            time.sleep = sleep
            shutil.rmtree(store)
            store.mkdir()
            (store / "store.sqlite").write_bytes(b"junk")  # whoever opens this sets it aside
            (store / "progcache-worker.lock").touch()

        sys.argv[1:], time.sleep = [str(store), str(os.getpid())], replace_the_store
        service.main()
        return sorted(os.listdir(store))

    machine.build(kernel_of(1))
    machine.wait_for_worker()
    assert machine.call(worker) == ["progcache-worker.lock", "store.sqlite"]


@pytest.mark.parametrize("why", ["setting", "frozen"])
@pytest.mark.slow
def test_no_worker_starts_unasked(pocl, why):
    def app():
        sys.frozen = why == "frozen"
        return miss(), sys.frozen and progcache.default_cache().flush()

    pocl.env |= TWO_DEVICES
    assert pocl.call(app, env=NO_WORKER if why == "setting" else {}) == ((1, "miss first-seen"), 0)
    assert not workers_of(pocl.store)
    assert pocl.json("warm")["stored"] == 1
    assert pocl.call(miss) == (1, "hit")


@pytest.mark.parametrize("reason", ["input-changed", "headers-vanished"])
def test_headers_that_changed_before_the_worker_came(pocl, reason):
    def app():
        miss(INCLUDING, "-I inc")
        if reason == "input-changed":
            Path("inc/v.h").write_text("#define V 2\n")
        else:
            shutil.rmtree("inc")
        return progcache.default_cache().flush()

    pocl.env |= TWO_DEVICES
    pocl.write("inc/v.h", "#define V 1\n")
    assert pocl.call(app, env=NO_WORKER)
    assert pocl.sql("SELECT state, reason FROM entries") == [("failed", reason)]
    pocl.write("inc/v.h", "#define V 1\n")
    assert pocl.build(INCLUDING, "-I inc") == (1, f"miss {reason}")
    assert pocl.call(miss, INCLUDING, "-I inc") == (1, "hit")


@pytest.mark.parametrize(
    "reason", [reasons.WORKER_TIMEOUT, reasons.WORKER_MEMORY, reasons.WORKER_CRASH]
)
@pytest.mark.slow
def test_a_binary_that_cannot_be_got_is_remembered(pocl, reason):
    killed_after_a_miss(pocl, env=NO_WORKER)
    ((key, recipe),) = pocl.sql("SELECT key, recipe FROM recipes")

    def crash_the_child():
        if reason is reasons.WORKER_CRASH and builder._child:
            builder._child.kill()
        return False

    builder = Builder(Store(Settings(directory=str(pocl.store))), crash_the_child)
    limits = {reasons.WORKER_TIMEOUT: (0.0,), reasons.WORKER_MEMORY: (60, 1000)}.get(reason, (60,))
    assert builder.run(Job(Recipe.decode(recipe), key), *limits).reason == reason.name
    assert pocl.call(miss) == (1, f"bypass {reason.name}")
    assert not workers_of(pocl.store)
    if reason is reasons.WORKER_MEMORY:  # remembered for a minute, and longer after each failure
        pocl.sql("UPDATE entries SET created = created - 61, refusals = refusals + 1")
        assert pocl.call(miss) == (1, "bypass worker-memory")
        pocl.sql("UPDATE entries SET refusals = refusals - 1")
        assert pocl.build(kernel_of(1)) == (1, "miss pending")
        assert pocl.call(miss) == (1, "hit")
    if reason is reasons.WORKER_TIMEOUT:
        assert pocl.json("warm")["stored"] == 1  # which tries again
        assert pocl.call(miss) == (1, "hit")


def test_the_worker_opens_no_context_on_a_gpu_that_admits_one_process(pocl):
    # No such GPU is here: PoCL stands in for it, in every process, through a start-up file.
    pocl.write(
        "site/sitecustomize.py",
        "import pyopencl as cl, sys\n"
        "from progcache import drivers\n"
        "from progcache.opencl import devices\n"
        "from progcache.worker import nvidia\n"
        "drivers.ROWS = (drivers.POCL._replace(may_be_exclusive=True),)\n"
        "nvidia.is_exclusive = lambda _: True\n"
        "devices.context_of = lambda d: open('opened', 'w') and cl.Context([d])\n",
    )
    path = f"PYTHONPATH={pocl.work}/site:{ROOT}:{pocl.env.get('PYTHONPATH', '')}"
    shim = pocl.write("bin/python", f'#!/bin/sh\n{path} exec {sys.executable} "$@"')
    shim.chmod(0o755)
    with (pocl.work / "site" / "sitecustomize.py").open("a") as file:
        file.write(f"sys.executable = {str(shim)!r}\n")
    pocl.build(kernel_of(1), python=shim, env=TWO_DEVICES)
    assert pocl.sql("SELECT reason FROM entries") == [("device-exclusive",)]
    assert not (pocl.work / "opened").exists()
    assert pocl.json("warm", python=shim, env=TWO_DEVICES)["stored"] == 1
    assert (pocl.work / "opened").exists()


def test_a_program_that_goes_on_missing_holds_up_only_its_own_tasks():
    now, busy, quiet = time.time(), os.getpid(), os.getppid()
    tasks = [
        Task(key, owner, state, due, True, 1.0)
        for key, owner, state, due in (
            ("just missed", busy, "waiting", now + 100),
            ("missed earlier", busy, "waiting", now - 10),
            ("awaited", busy, "awaited", now + 100),
            ("urgent", busy, "urgent", now),
            ("put off long enough", busy, "waiting", now - 61),
            ("quiet", quiet, "waiting", now - 1),
            ("from a wrong clock", quiet, "waiting", now + 86400),
            ("has exited", 1 << 30, "waiting", now + 100),
            ("has a damaged owner", 1 << 40, "waiting", now + 100),
        )
    ]
    assert [task.key for task in tasks if task not in due_among(tasks)] == [
        "just missed",
        "missed earlier",
    ]


@pytest.mark.slow
def test_the_worker_uses_spare_cores_for_those_who_wait(pocl):
    def app():
        return [miss(kernel_of(number))[0] for number in range(4)]

    need(spare_cores(), "a second core")
    pocl.env |= TWO_DEVICES
    assert pocl.call(app, env=NO_WORKER) == [0, 1, 2, 3]
    pocl.sql("UPDATE entries SET compile_seconds = 1")
    waiting = pocl.start("-m", "progcache", "wait")
    wait_until(lambda: sum("worker.child" in str(e.info) for e in workers_of(pocl.store)) > 1, 60)
    assert finish(waiting).stdout.startswith("4 finished")


def test_a_builder_that_was_prepared_takes_the_first_task(pocl):
    def app():
        from progcache import drivers
        from progcache.core import miss as miss_path

        # Only NVIDIA's driver makes machine code, so here the worker is prepared as if PoCL did.
        def prepare_worker(self, prepare=miss_path.Miss.prepare_worker):
            device = self._build.devices[0]
            device.driver = drivers.POCL._replace(makes_machine_code=True)
            prepare(self)
            device.driver = drivers.POCL
            wait_for("go on")

        miss_path.Miss.prepare_worker = prepare_worker
        return miss()

    def children():
        return {each.pid for each in workers_of(pocl.store) if "worker.child" in str(each.info)}

    need(spare_cores(), "a second core")
    process = pocl.start("-m", "progcache", "run", "--wait", pocl.script(app), env=TWO_DEVICES)
    seen_children = set(wait_until(children))
    assert pocl.stats("entries", "pending") == (0, 0)
    pocl.write("go on", "")
    wait_until(lambda: seen_children.update(children()) or process.poll() is not None)
    assert pocl.end(process) == (1, "miss first-seen")
    assert pocl.stats("entries", "pending", "failed") == (1, 0, 0)
    assert len(seen_children) == 1
