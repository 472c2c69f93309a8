"""A descriptor is ours only while we can show it. The program may close any, and reuse it."""

import gc
import os
import sys
from pathlib import Path

import pytest

import progcache
from tests import inside
from tests.inside import INCLUDING, build, context, flush, hooked, kernel_of
from tests.remote.conftest import new_remote, nginx  # noqa: F401
from tools.machine import wait_until

CONTENT = b"the program's own line\n" * 4000
FILES = 16
SQLITES = ("store.sqlite", "-wal", "-shm")


def seen(program):
    """pyopencl keeps its generated calls in an SQLite file, which would meet the same fate."""
    import pyopencl.invoker

    pyopencl.invoker.invoker_cache = InMemory()
    gc.collect()  # closes that file
    return inside.seen(program)


class InMemory(dict):
    store_if_not_present = dict.setdefault


def descriptors_on(*endings):
    links = {int(path.name): os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()}
    return [number for number, target in links.items() if target.endswith(endings)]


def open_own_files(mode):
    """They take the lowest numbers, and stay open until Python ends."""
    for number in range(FILES):
        Path(f"own-{number}").write_bytes(CONTENT)
    files = [open(f"own-{number}", mode) for number in range(FILES)]  # noqa: SIM115
    sys.own_files = files
    return files


def are_untouched(files):
    import fcntl

    def is_unlocked(file):
        return not Path(f"/proc/self/fdinfo/{file.fileno()}").read_text().count("lock:")

    return all(
        os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
        and os.lseek(file.fileno(), 0, os.SEEK_CUR) in (0, len(CONTENT))
        and is_unlocked(file)
        and not fcntl.fcntl(file, fcntl.F_GETSIG)
        for file in files
    )


def assert_own_files_are_whole(machine):
    assert [path.read_bytes() for path in machine.work.glob("own-*")] == [CONTENT] * FILES


@pytest.fixture
def cpu(on):
    """These drivers keep no descriptors themselves, so they survive the closing of all."""
    return on("intel", "oclgrind", PROGCACHE_STRICT=1)


@pytest.mark.parametrize("door", [build, hooked])
@pytest.mark.parametrize("mode", ["r+b", "ab"])
def test_a_program_closes_all_and_opens_files_of_its_own(cpu, door, mode):
    def app():
        found = [seen(door(kernel_of(1)))]
        os.closerange(3, 1024)
        files = open_own_files(mode)
        found += [seen(door(kernel_of(number))) for number in (1, 2, 2)]
        flush()
        progcache.default_cache().close()
        return found, are_untouched(files)

    found, untouched = cpu.call(app)
    assert [(value, status.split()[0]) for value, status in found] == [
        *((1, "miss"), (1, "hit"), (2, "miss"), (2, "hit"))
    ]
    assert untouched and cpu.json("verify")["damaged"] == []
    assert_own_files_are_whole(cpu)
    assert cpu.stats("hits", "misses") == (2, 2)


@pytest.mark.parametrize("ending", SQLITES)
def test_a_program_closes_only_some(cpu, ending):
    def app():
        build(kernel_of(1))
        before = len(descriptors_on(*SQLITES))
        os.close(min(descriptors_on(ending)))
        files = open_own_files("r+b")
        found = [seen(build(kernel_of(number)))[1].split()[0] for number in (1, 2, 2)]
        return found, are_untouched(files), len(descriptors_on(*SQLITES)) - before

    assert cpu.call(app) == (["hit", "miss", "hit"], True, 0)
    assert_own_files_are_whole(cpu)


@pytest.mark.parametrize("then", ["exit", "fork", "collect"])
@pytest.mark.one_case
def test_nothing_of_ours_closes_a_reused_number_later(cpu, then):
    def app():
        cache = progcache.Cache(bundles="app.bundle")
        cache.registry.add_header("v.h", "#define V 3\n")
        for code in (kernel_of(1), INCLUDING):
            program = cache.build(context(), progcache.ProgramSource("test", "k", code))
        assert descriptors_on("app.bundle") and descriptors_on("-held") and descriptors_on("-wal")
        os.closerange(3, 1024)
        files = open_own_files("ab")
        if then == "fork":
            os.waitpid(os.fork() or os._exit(0), 0)
        if then == "collect":
            del cache, program
            gc.collect()
        for file in files:
            file.write(b"last line")  # Python writes this at its very end
        return are_untouched(files)

    cpu.build(kernel_of(1), env={"PROGCACHE_DIR": cpu.home / "other"})
    cpu.cli("export", "app.bundle", env={"PROGCACHE_DIR": cpu.home / "other"})
    assert cpu.call(app)
    assert {path.read_bytes() for path in cpu.work.glob("own-*")} == {CONTENT + b"last line"}


def test_a_bundle_is_opened_again(cpu):
    def app():
        first = seen(build(kernel_of(1)))
        os.closerange(3, 1024)
        files = open_own_files("r+b")
        return first, seen(build(kernel_of(1))), are_untouched(files)

    cpu.build(kernel_of(1))
    cpu.cli("export", "app.bundle")
    cpu.cli("purge")
    assert cpu.call(app, env={"PROGCACHE_BUNDLES": "app.bundle"}) == ((1, "hit"), (1, "hit"), True)


@pytest.mark.parametrize("kind", ["http", "postgresql"])
@pytest.mark.parametrize("is_idle_first", [False, True])
@pytest.mark.one_case
def test_a_connection_to_the_shared_store(cpu, on, new_remote, kind, is_idle_first):  # noqa: F811
    def app():
        import socket

        from progcache import limits

        # A build waits only a moment for the server, which a busy machine may not meet.
        limits.REMOTE_SILENCE_SECONDS = limits.REMOTE_WAIT_SECONDS = 60
        limits.REMOTE_IDLE_SECONDS = 0.5 if is_idle_first else 60
        limits.USED_TOGETHER = 0  # nothing is fetched ahead, so no request is under way
        first = seen(build(kernel_of(1)))
        os.closerange(3, 1024)
        pairs = [socket.socketpair() for _ in range(FILES)]
        if is_idle_first:  # our threads end once they have closed the idle connection
            wait_until(lambda: len(sys._current_frames()) == 1)
        second = seen(build(kernel_of(2)))
        for one, other in pairs:
            one.send(b"1"), other.send(b"2")
        return first, second, {(one.recv(99), other.recv(99)) for one, other in pairs}

    remote = new_remote(kind)
    for number in (1, 2):
        on(cpu.driver.name, **remote).build(kernel_of(number), env={"PROGCACHE_STRICT": 1})
    assert cpu.call(app, env=remote) == ((1, "hit"), (2, "hit"), {(b"2", b"1")})


@pytest.mark.parametrize("door", [build, hooked])
@pytest.mark.parametrize("forks", [False, True])
def test_python_daemon(cpu, door, forks):
    def app():
        import daemon

        first = seen(door(kernel_of(1)))
        streams = {"stdout": sys.stdout, "stderr": sys.stderr, "working_directory": "."}
        with daemon.DaemonContext(detach_process=forks, **streams):
            files = open_own_files("r+b")
            # No driver computes after a fork, but it builds.
            later = [progcache.outcome(door(kernel_of(number))).status for number in (1, 2, 2)]
            return first, later, are_untouched(files)

    assert cpu.call(app) == ((1, "miss first-seen"), ["hit", "miss", "hit"], True)
    assert_own_files_are_whole(cpu)


def test_where_sqlite_cannot_be_closed_safely_builds_are_bypasses(cpu):
    def app():
        from progcache.system import descriptors

        descriptors._call_without_descriptors = lambda _: False  # as on macOS
        build(kernel_of(1))
        os.closerange(3, 1024)
        files = open_own_files("ab")
        for file in files:
            file.write(b"last line")
        return seen(build(kernel_of(1))), are_untouched(files)

    assert cpu.call(app, env={"PROGCACHE_STRICT": 0}) == ((1, "bypass store-unusable"), True)
    assert {path.read_bytes() for path in cpu.work.glob("own-*")} == {CONTENT + b"last line"}
