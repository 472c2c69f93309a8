"""The layer disturbs no program that forks, closes files or the like, even if the helper fails."""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from progcache.layer import messages
from progcache.settings import Settings
from progcache.store.write import Store
from progcache.values.entry import digest
from tests.layer.native import counts, plain, run, start, values
from tools.machine import finish, helpers_of, wait_until

WATCHED = ("watching_signals", "one", "no_children")


@pytest.fixture
def habits(program):
    return program("habits")


@pytest.fixture
def impatient(variant):
    return str(variant("impatient", LAYER_SILENCE_SECONDS=2.0))


def paused(machine, habits, *situations, **variables):
    process = start(machine, habits, *situations, **variables)
    while process.stdout.buffer.raw.readline() not in (b"== pause_here\n", b""):
        pass
    return process


@pytest.mark.parametrize(
    ("situations", "builds"),
    [
        (("watching_signals", "pipe_ends", "no_children"), 1),
        (("adopting_orphans", "watching_signals", "pipe_ends", "no_children"), 1),
        (("threads",), 7),
        (("forking",), 3),
        (("executing",), 2),
        (("watching_signals", "closing_everything", "no_children"), 2),
        (("closing_standard_files",), 1),
    ],
    ids=lambda given: "+".join(given) if isinstance(given, tuple) else "",
)
def test_habits(on, habits, situations, builds):
    machine = on("intel" if situations == ("threads",) else "oclgrind")
    done = finish(start(machine, habits, *situations))
    assert (done.stdout, done.stderr) == (plain(machine, habits, *situations), "")
    hits, misses, bypasses = counts(machine)
    assert (hits + misses, misses, bypasses) == (builds, min(builds, 3), 0)
    wait_until(lambda: not helpers_of(machine), 30)


def test_the_directory_is_the_programs_at_each_build(machine, habits):
    for value, folder in enumerate(("first", "zweites Verzeichnis é"), 1):
        machine.write(f"{folder}/include/v.h", f"#define V {value}\n")
    assert values(run(machine, habits, "changing_directory")) == [1, 2]
    machine.write("zweites Verzeichnis é/include/v.h", "#define V 3\n")
    assert values(run(machine, habits, "changing_directory")) == [1, 3]
    assert counts(machine) == (1, 3, 0)


def test_a_variable_changed_after_the_first_use_is_a_bypass(on, habits):
    machine = on("oclgrind")
    assert values(run(machine, habits, "changing_a_variable", "one")) == [2, 2]
    assert values(run(machine, habits, "one")) == [1]
    assert counts(machine) == (0, 1, 2)


def test_a_change_that_lasts_for_one_call_is_a_bypass(on, habits):
    machine, calls = on("intel"), ("devices", "context", "type", "build")
    machine.write("elsewhere/other.cfg", "")

    def counts_after(call, variable):
        said = run(machine, habits, "changing_for_one_call", CALL=call, VARIABLE=variable)
        assert values(said) == [1]
        return counts(machine)

    for number, call in enumerate(calls, 1):
        assert counts_after(call, "CL_CONFIG_USE_VECTORIZER") == (0, 0, number)
    assert counts_after("context", "STRANGER") == (0, 1, 4)
    machine.write("elsewhere/cl.cfg", "")
    assert counts_after("context", "STRANGER") == (0, 1, 5)
    assert counts_after("none", "CL_CONFIG_USE_VECTORIZER") == (1, 1, 5)


def test_the_programs_python_variables_do_not_reach_the_helper(pocl, habits):
    foreign = {"PYTHONHOME": "/nonexistent", "PYTHONPATH": str(pocl.work)}
    pocl.write("json.py", "raise SystemExit")
    assert values(run(pocl, habits, "one", **foreign)) == [1]
    pocl.finish_entries()
    assert values(run(pocl, habits, "one", **foreign)) == [1]
    assert counts(pocl) == (1, 1, 0)


def has_threads(helper):
    with suppress(psutil.NoSuchProcess):
        return helper.status() != psutil.STATUS_ZOMBIE or helper.num_threads() > 1
    return False


def test_a_killed_helper_is_replaced(machine, habits):
    process = paused(machine, habits, *WATCHED[:2], "pause_here", *WATCHED[1:])
    (helper,) = helpers_of(machine)
    helper.kill()
    # Until its last thread has gone it holds the socket, and a build would go without the cache.
    wait_until(lambda: not has_threads(helper))
    assert finish(process).stdout.endswith(plain(machine, habits, *WATCHED[1:]))
    assert counts(machine) == (1, 1, 0)


def next_value(process):
    """Lets a paused program go on."""
    print(file=process.stdin, flush=True)
    lines = iter(process.stdout.buffer.raw.readline, b"")
    return values(next(line for line in lines if line.startswith(b"value")).decode())[0]


def test_a_stopped_helper_is_not_waited_for_and_is_replaced(machine, habits, variant):
    # A wait would hang the test, and the next helper may start at once.
    patient = str(variant("patient", LAYER_SILENCE_SECONDS=1e6, LAYER_FIRST_PAUSE_SECONDS=0.0))
    situations = ("one", "pause_here", "two", "pause_here", "one")
    process = paused(machine, habits, *situations, OPENCL_LAYERS=patient)
    (helper,) = helpers_of(machine)
    helper.send_signal(signal.SIGSTOP)
    try:
        assert next_value(process) == 2
        assert values(finish(process).stdout) == [1]
    finally:
        helper.send_signal(signal.SIGCONT)
    assert counts(machine) == (1, 1, 0)
    wait_until(lambda: not helpers_of(machine), 30)


@pytest.mark.slow
def test_a_program_that_was_frozen_with_its_helper_goes_on_with_the_cache(
    machine, habits, impatient
):
    process, lock = waiting_for_a_compile(machine, habits, OPENCL_LAYERS=impatient)
    both = [psutil.Process(process.pid), *helpers_of(machine)]
    for each in both:
        each.suspend()
    time.sleep(2.5)  # the freeze is what is tested: it outlasts this layer's patience
    for each in both:
        each.resume()
    lock.release()
    assert values(finish(process).stdout) == [1]
    assert machine.stats("entries") == (1,)


def test_a_helper_holds_no_one_up_for_a_program_that_is_stopped(tmp_path):
    with subprocess.Popen(["sleep", "60"]) as program:
        program.send_signal(signal.SIGSTOP)
        with Store(Settings(directory=str(tmp_path)), owner=program.pid).lock("a") as of_the_helper:
            assert of_the_helper.acquire()
            assert not Store(Settings(directory=str(tmp_path))).lock("a").acquire(1e6, silence=0.1)
        program.kill()


def test_threads_with_few_descriptors_left_all_build(on, habits):
    machine = on("rusticl")
    machine.write("v.h", "")
    assert run(machine, habits, "crowding") == plain(machine, habits, "crowding")
    assert "failures: 0" in run(machine, habits, "crowding") and counts(machine)[1]


def waiting_for_a_compile(machine, habits, **variables):
    """A program, and the lock that its helper waits for."""
    run(machine, habits, "one")
    ((key,),) = machine.sql("SELECT key FROM entries")
    machine.cli("purge")
    lock = Store(Settings(directory=str(machine.store))).lock(digest(key.encode())[:32])
    assert lock.acquire()
    wait_until(lambda: not helpers_of(machine))
    process = start(machine, habits, "one", **variables)
    wait_until(lambda: [helper for helper in helpers_of(machine) if helper.num_threads() > 2])
    return process, lock


@pytest.mark.slow
def test_a_helper_that_waits_for_another_compile_is_not_given_up(machine, habits, impatient):
    process, lock = waiting_for_a_compile(machine, habits, OPENCL_LAYERS=impatient)
    time.sleep(3)  # the wait is what is tested: it outlasts this layer's patience
    assert process.poll() is None
    lock.release()
    assert values(finish(process).stdout) == [1]
    assert machine.stats("entries") == (1,)


@pytest.mark.parametrize("fault", ["missing", "exits", "junk", "dies after the compile"])
def test_without_a_working_helper_the_build_goes_on_and_run_is_told(machine, habits, fault):
    order = messages.text(b"-DV=1")
    said = {
        "junk": bytes(range(256)),
        "dies after the compile": messages.numbers(messages.PROTOCOL, messages.COMPILE, len(order))
        + order,
    }
    script = f"""#!{sys.executable} -S
import os, socket, struct
print("noise")
for _ in range({fault in said:d}):
    (channel,) = socket.recv_fds(socket.socket(fileno=0), 1, 1)[1]
    request = open(channel, "rb")  # a helper that leaves before its end has "ended at once"
    request.read(struct.unpack("3I", request.read(12))[2])
    os.write(channel, {said.get(fault)!r})
    request.read(1)
"""
    if fault != "missing":
        machine.write("helper", script).chmod(0o700)
    report = machine.write("report", "")
    variables = {"_PROGCACHE_PYTHON": str(machine.work / "helper"), "_PROGCACHE_REPORT": report}
    done = finish(start(machine, habits, *WATCHED, **variables))
    assert done.stdout == plain(machine, habits, *WATCHED)
    if fault in ("missing", "exits"):
        (warning,) = done.stderr.splitlines()
        assert "the Python that _PROGCACHE_PYTHON names cannot run progcache" in warning
    else:
        assert done.stderr == ""
    assert "helper did not answer" in json.loads(report.read_text())["why"]


def test_a_bad_setting_builds_from_source_and_run_is_told(machine, habits):
    report = machine.write("report", "")
    output = run(machine, habits, "one", PROGCACHE_MAX_SIZE="lots", _PROGCACHE_REPORT=report)
    assert values(output) == [1]
    assert "PROGCACHE_MAX_SIZE" in json.loads(report.read_text().splitlines()[-1])["why"]


def test_beside_another_layer_whose_changes_reach_the_key(machine, habits, make):
    other = str(make("other.so", "-shared", "-fPIC", "other_layer.c"))
    machine.env["OPENCL_LAYERS"] = other
    for value in (5, 6, 5):
        output = run(machine, habits, "one", OTHER_LAYER_OPTION=f"-D k=k -D V={value} -w")
        assert values(output) == [value]
    assert counts(machine) == (1, 2, 0)
