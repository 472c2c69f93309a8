"""All that we write is bounded, and someone removes it."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest

import progcache
from tests.harness import WITHOUT_PRIVILEGE
from tests.inside import INCLUDING, build, context, kernel_of, seen, status, wait_for
from tools.machine import finish, wait_until


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


@pytest.fixture
def scratch(machine):
    machine.env["TMPDIR"] = directory = machine.home / "tmp"
    directory.mkdir()
    return directory


@pytest.mark.parametrize("why", ["read-only", "locked"])
def test_a_journal_that_cannot_be_folded_stops_growing(machine, why):
    def app():
        return {status(build(kernel_of(1))) for _ in range(300)}

    machine.env["PROGCACHE_MAX_SIZE"] = "400KiB"  # of which the journal gets 6 KiB
    machine.build(kernel_of(1))
    with closing(sqlite3.connect(machine.store / "store.sqlite")) as holder:
        if why == "locked":
            holder.execute("BEGIN IMMEDIATE")
        else:
            (machine.store / "store.sqlite").chmod(0o444)
        assert machine.call(app, prefix=WITHOUT_PRIVILEGE) == {"hit"}
    assert (machine.store / "progcache-uses.log").stat().st_size < 10_000


def with_header(cache, number):
    cache.registry.add_header("v.h", f"#define V {number}\n//" + "x" * 200_000)
    return cache.build(context(), progcache.ProgramSource("m", "n", INCLUDING))


def test_staged_headers_go_once_nobody_uses_them(machine, scratch):
    def holder():
        program = with_header(progcache.Cache(), 99)
        open("holding", "w").close()
        wait_for("done")
        return seen(program)[0]

    def editor():
        cache = progcache.Cache()
        return [seen(with_header(cache, number))[0] for number in range(12)]

    process = machine.begin(holder)
    wait_until((machine.work / "holding").exists)
    assert machine.call(editor) == list(range(12))
    assert any("V 99" in path.read_text() for path in scratch.rglob("v.h"))
    assert size_of(scratch) < 4 * 200_000
    machine.write("done", "")
    assert machine.end(process) == 99
    machine.wait_for_worker()
    machine.cli("purge")
    assert size_of(scratch) == 0


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_an_export_that_is_ended_leaves_no_draft_for_long(machine, name):
    number = getattr(signal, name)
    machine.build(kernel_of(1))
    # It stops itself just before the draft is renamed. The signal ends the sleep.
    stop = f"os.fsync = lambda _: (os.kill(os.getpid(), {int(number)}), time.sleep(60))"
    imports = "from progcache.unpatched import os, time; from progcache.cli import main"
    code = f"{imports}; {stop}; main(['export', 'b'])"
    assert finish(machine.start("-c", code), None).returncode
    if number == signal.SIGTERM:
        assert os.listdir(machine.work) == []
    machine.cli("export", "b")
    assert os.listdir(machine.work) == ["b"]
