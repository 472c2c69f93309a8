"""Trouble around a sound store, such as a full disk, loses no entry and fails no build."""

import fcntl
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import progcache
from progcache import limits
from tests.harness import WITHOUT_PRIVILEGE, need
from tests.inside import INCLUDING, build, context, hooked, kernel_of, seen, status, value
from tests.store.test_size_cap import filler, store_in
from tools.machine import with_small_disk


def command(*words):
    return subprocess.run([sys.executable, "-m", "progcache", *words], capture_output=True)


def test_a_store_that_was_read_only_for_a_while_is_not_damaged(machine):
    def app():
        store = Path(os.environ["PROGCACHE_DIR"])
        results = [seen(build(kernel_of(1)))]
        store.chmod(0o700)
        for path in store.iterdir():
            path.chmod(0o600)
        return results + [seen(build(kernel_of(2))) for _ in range(2)]

    machine.build(kernel_of(1))
    with closing(sqlite3.connect(machine.store / "store.sqlite")) as other_program:
        other_program.execute("SELECT * FROM meta").fetchall()
        for path in (*machine.store.iterdir(), machine.store):
            path.chmod(0o500)
        results = machine.call(app, prefix=WITHOUT_PRIVILEGE)
    assert results == [(1, "hit"), (2, "miss source-changed"), (2, "hit")]
    assert machine.stats("entries") == (2,)


def test_a_header_that_forbids_writing_is_damage(machine):
    machine.build(kernel_of(1))
    machine.wait_for_worker()
    with (machine.store / "store.sqlite").open("r+b") as file:
        file.seek(18)
        file.write(b"\x40")
    machine.build(kernel_of(2))
    assert machine.build(kernel_of(2)) == (2, "hit")


def test_a_program_that_copies_its_store_loses_nothing(on):
    def app():
        for number in range(6):
            build(kernel_of(number))
            if number == 2:
                shutil.copytree(os.environ["PROGCACHE_DIR"], "backup")
                command("stats")
        command("stats")
        print("result: None", flush=True)
        os._exit(0)

    machine = on("oclgrind", "intel")
    machine.call(app)
    assert machine.stats("entries") == (6,)


def test_no_checkpoint_runs_beside_a_write(tmp_path, monkeypatch):
    """That race is SQLite's WAL-reset bug, which is too rare to provoke."""

    def trace(statement):
        if statement.startswith(("COMMIT", "PRAGMA wal_checkpoint")):  # a commit may checkpoint too
            with (tmp_path / "progcache-store").open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    locked.add((statement[:6], False))
                except BlockingIOError:
                    locked.add((statement[:6], True))

    class Traced(sqlite3.Connection):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.set_trace_callback(trace)

    locked = set()
    monkeypatch.setattr(sqlite3, "Connection", Traced)
    store = store_in(tmp_path, 1_000_000)
    for number in range(5):
        store.put(filler(number, 100_000))
    progcache.Cache(tmp_path).purge()
    assert locked == {("COMMIT", True), ("PRAGMA", True)}


def test_an_exclusive_lock_is_waited_for_once(machine):
    def app():
        def connect(*arguments, real=sqlite3.Connection, **options):
            waits.append(options.get("timeout", 0))
            return real(*arguments, **options)

        waits, sqlite3.Connection = [], connect
        results = [seen(build(kernel_of(number))) for number in (1, 2, 3)]
        return results, [wait for wait in waits if wait > limits.BRIEF_WAIT_SECONDS]

    machine.build(kernel_of(1))
    machine.wait_for_worker()
    with closing(sqlite3.connect(machine.store / "store.sqlite")) as holder:
        holder.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        results, long_waits = machine.call(app)
    assert results == [(number, "bypass store-busy") for number in (1, 2, 3)]
    assert long_waits == [limits.STORE_WAIT_SECONDS]


def fill(folder):
    subprocess.run(["dd", "if=/dev/zero", f"of={folder}/ballast", "bs=4096"], capture_output=True)
    assert shutil.disk_usage(folder).free == 0


@pytest.mark.parametrize("is_open", [False, True], ids=["idle", "beside a program"])
def test_on_a_full_disk_programs_hit_and_a_purge_frees_the_space(on, is_open):
    def app():
        folder = os.environ["PROGCACHE_DIR"]
        build(kernel_of(1))
        store = store_in(folder, 1 << 30)
        for number in range(8):
            store.put(filler(number, 200_000))
        if not is_open:
            store.close()
            progcache.default_cache().close()
        fill(folder)
        results = [status(build(kernel_of(1))), value(build(kernel_of(2), name="other"))]
        results.append(command("purge", "m/[1-7]").returncode)
        results.append(shutil.disk_usage(folder).free > 1_400_000)
        results += [status(build(kernel_of(number))) for number in (1, 3, 3)]
        return (
            results,
            bool(store.reader.fetch(filler(0, 0).label.key)),
            progcache.Cache().stats().entries,
        )

    machine = on("oclgrind", "intel")
    prefix = need(with_small_disk(machine.store, "8m"), "the right to mount a small disk")
    results = ["hit", 2, 0, True, "hit", "miss source-changed", "hit"]
    assert machine.call(app, prefix=prefix) == (results, True, 3)


def test_ctrl_c_during_a_purge_on_a_full_disk_loses_no_entry_that_stays(on):
    def app():
        from progcache.store import repair

        store = store_in(folder := os.environ["PROGCACHE_DIR"], 1 << 30)
        for number in range(8):
            store.put(filler(number, 200_000))
        store.close()
        fill(folder)
        remove = repair._remove_database

        def remove_and_interrupt(directory):
            remove(directory)
            signal.raise_signal(signal.SIGINT)

        repair._remove_database = remove_and_interrupt
        try:
            progcache.Cache().purge("m/[2-7]")
        except KeyboardInterrupt:
            return progcache.Cache().stats().entries
        return "it was not interrupted"

    machine = on()
    prefix = need(with_small_disk(machine.store, "8m"), "the right to mount a small disk")
    assert machine.call(app, prefix=prefix) == 2


@pytest.mark.parametrize("size", [1000, 200_000], ids=["spare beside it", "spare elsewhere"])
def test_a_purge_that_is_killed_on_a_full_disk_loses_no_entry_that_stays(on, size):
    def app():
        from progcache.store import repair

        store = store_in(folder := os.environ["PROGCACHE_DIR"], 1 << 30)
        for number in range(8):
            store.put(filler(number, size if number < 2 else 200_000))
        store.close()
        fill(folder)
        if size == 1000:  # room for a small store, but not for the log of the purge
            os.truncate(ballast := f"{folder}/ballast", os.path.getsize(ballast) - 150_000)
        if not (child := os.fork()):
            repair.create = lambda _: os.kill(os.getpid(), signal.SIGKILL)
            store = store_in(folder, 1 << 30)
            repair.rewrite_without(store.writer, {filler(n, 0).label.key for n in range(2, 8)})
            os._exit(0)
        was_killed = os.waitpid(child, 0)[1] == signal.SIGKILL
        is_beside = os.path.getsize(f"{folder}/progcache-spare.sqlite") > 0
        store_in(folder, 1 << 30).put(filler(9, 1000))
        spares = [*Path(folder).glob("*spare*"), *Path(os.environ["TMPDIR"]).rglob("*spare*")]
        return was_killed, is_beside, progcache.Cache().stats().entries, len(spares)

    machine = on()
    machine.env["TMPDIR"] = machine.work
    prefix = need(with_small_disk(machine.store, "8m"), "the right to mount a small disk")
    assert machine.call(app, prefix=prefix) == (True, size == 1000, 3, 0)


def test_a_purge_with_no_room_for_a_spare_copy_changes_nothing(on):
    def app():
        store = store_in(folder := os.environ["PROGCACHE_DIR"], 1 << 30)
        for number in range(8):
            store.put(filler(number, 200_000))
        store.close()
        subprocess.run(["mount", "--bind", folder, "/dev/shm"], check=True)
        fill(folder)
        refused = command("purge", "m/[2-7]").stderr
        return refused, command("purge").returncode, shutil.disk_usage(folder).free > 1_400_000

    machine = on()
    machine.env["TMPDIR"] = machine.store
    prefix = need(with_small_disk(machine.store, "8m"), "the right to mount a small disk")
    refused, *then = machine.call(app, prefix=prefix)
    assert "make room, or purge everything" in str(refused) and then == [0, True]


def test_a_full_temporary_folder_fails_no_build_and_hides_no_compile(on):
    def app(fills):
        cache = progcache.Cache()
        cache.registry.add_header("v.h", "#define V 4\n")
        if fills:
            fill(os.environ["TMPDIR"])
        return value(cache.build(context(), progcache.ProgramSource("m", "n", INCLUDING)))

    machine = on("oclgrind")
    small = machine.env["TMPDIR"] = machine.home / "tmp"
    prefix = need(with_small_disk(small, "1m"), "the right to mount a small disk")
    script = machine.script(app, True)
    done = machine.cli("run", "--wait", "--require-hits", script, prefix=prefix, status=3)
    assert "result: 4" in done.stdout and "could not be reported" in done.stderr


def test_with_few_descriptors_left_each_build_works_that_works_without_us(on):
    def app(through_the_cache):
        import resource

        import pyopencl as cl

        def attempt(number):
            options = f"-DN={number}"
            if through_the_cache:
                return value(hooked(INCLUDING, options))
            return value(cl.Program(context(), INCLUDING).build(options, cache_dir=False))

        attempt(0)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        taken = [os.open(os.devnull, os.O_RDONLY) for _ in range(120)]
        attempt(0)  # after this build, the cache keeps no descriptor open
        taken += [os.dup(0) for _ in range(201 - psutil.Process().num_fds())]
        results = []
        for spare in range(1, 12):
            os.close(taken.pop())
            results.append([attempt(number) for number in (spare, 0)])
        return results

    machine = on("oclgrind")
    machine.write("v.h", "#define V N\n")
    expected = [[spare, 0] for spare in range(1, 12)]
    assert machine.call(app, False) == machine.call(app, True) == expected
    assert not list(machine.store.glob("*damaged*"))


def test_a_fork_beside_threads_that_open_caches_leaves_the_child_no_connection(on):
    def app():
        def open_caches():
            while not over.is_set():
                with progcache.Cache() as cache:
                    cache.stats()

        def child():
            links = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
            os._exit(any("store.sqlite" in link for link in links) or bool(errors))

        store_in(os.environ["PROGCACHE_DIR"], 1 << 30).put(filler(0, 10))
        over, errors = threading.Event(), []
        sys.unraisablehook = errors.append
        sys.setswitchinterval(1e-5)
        threads = [threading.Thread(target=open_caches) for _ in range(3)]
        for thread in threads:
            thread.start()
        statuses = {os.waitpid(os.fork() or child(), 0)[1] for _ in range(150)}
        over.set()
        return statuses, len(errors)

    assert on().call(app) == ({0}, 0)
