"""`progcache wait`."""

import sys

from tests.cli.test_unnoticed import closed_pipe, in_a_terminal
from tests.inside import INCLUDING, hooked, kernel_of, seen
from tests.worker.test_worker import NO_WORKER, killed_after_a_miss, miss


def test_with_nothing_pending(on):
    machine = on()
    assert machine.cli("wait").stdout.startswith("Nothing is pending: there is no store in ")
    assert not machine.store.exists()
    assert "--timeout" in machine.cli("wait", "--timeout", "soon", status=2).stderr


def test_it_returns_once_another_machine_can_fetch_the_entries(on):
    first, second = on("pocl", "nvidia"), on("pocl", "nvidia")
    first.env["PROGCACHE_REMOTE"] = second.env["PROGCACHE_REMOTE"] = str(first.home / "shared")
    killed_after_a_miss(first, env=NO_WORKER)
    done = first.cli("wait")
    assert done.stdout.startswith("1 finished, 0 left") and done.stderr == ""
    assert second.call(miss) == (1, "hit")


def test_it_names_what_could_not_be_built(pocl):
    header = pocl.write("v.h", "#define V 1\n")
    killed_after_a_miss(pocl, INCLUDING, env=NO_WORKER)
    header.unlink()
    (left,) = pocl.json("wait", status=1)["left"]
    assert (left["program"], left["reason"]) == ("test/k", "headers-vanished")


def test_it_names_what_could_not_be_uploaded(machine):
    shared = {"PROGCACHE_REMOTE": machine.write("a file", "") / "shared"}
    machine.call(lambda: seen(hooked(kernel_of(1))), env=shared | NO_WORKER)
    assert "set PROGCACHE_REMOTE" in machine.cli("wait", status=1).stdout
    assert "(remote-down)" in machine.cli("wait", env=shared, status=1).stdout
    with closed_pipe() as pipe:
        machine.cli("wait", status=1, stdout=pipe)
    (machine.work / "a file").unlink()
    (machine.work / "a file").mkdir()
    # The uploader of the last `wait` still retries, and may be done before this one begins.
    assert machine.json("wait", env=shared)["left"] == []
    assert (
        machine.build(kernel_of(1), door="hooked", env=shared | {"PROGCACHE_DIR": "b"})[1] == "hit"
    )


def test_it_gives_up_in_time_and_a_terminal_shows_its_progress(pocl):
    killed_after_a_miss(pocl, env=NO_WORKER)
    (left,) = pocl.json("wait", "--timeout", "0.001", status=1)["left"]
    assert left["reason"] == "pending"
    killed_after_a_miss(pocl, kernel_of(2), env=NO_WORKER)
    with in_a_terminal(pocl, sys.executable, "-m", "progcache", "wait") as (process, terminal):
        terminal.expect("Finishing")
        terminal.expect(" finished, 0 left")
        assert process.wait(60) == 0
