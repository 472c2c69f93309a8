"""Short containers, as real PID namespaces: when the first process ends, all others are killed."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from progcache.system.environment import LOADERS_LISTS
from tests.cli.test_unnoticed import RUN
from tests.harness import IS_ROOT, need, result_of
from tests.inside import hooked, kernel_of, seen
from tests.layer.native import counts, helper_with, run, values
from tools.machine import finish, wait_until


@pytest.fixture(scope="module")
def container():
    prefix = ("unshare", "--pid", "--kill-child", "--mount-proc", *["-r"] * (not IS_ROOT))
    need(shutil.which("unshare") and not subprocess.call([*prefix, "true"]), "PID namespaces")

    def start(machine, *command, **options):
        machine.empty_driver_caches()
        return machine.start(*command[1:], python=command[0], prefix=prefix, **options)

    return start


def first_process(process):
    (first,) = wait_until(psutil.Process(process.pid).children)
    return first


def run_with(limit, seconds):
    """`run`, with one of its limits changed."""
    boot = f"import sys; from progcache import cli, limits; limits.{limit} = {seconds}"
    return sys.executable, "-c", f"{boot}; sys.exit(cli.main())", "run"


def app():
    return seen(hooked(kernel_of(1)))


@pytest.mark.core
@pytest.mark.one_case
def test_a_program_that_is_the_first_process_leaves_its_entries(each, container, program):
    for outcome in ("miss first-seen", "hit"):
        done = finish(container(each, sys.executable, each.script(app)))
        assert result_of(done) == (1, outcome)
        done = finish(container(each, program("habits"), "two", env=each.layered()))
        assert values(done.stdout) == [2]
    assert counts(each) == (2, 2, 0)


SLOW_TO_COUNT = """
import time
from progcache.core import tally
def count_build(*arguments, count=tally.count_build):
    time.sleep(0.3)
    return count(*arguments)
tally.count_build = count_build
"""


@pytest.mark.parametrize("first", [(), ("sh", "-c", '"$@"; true', "sh")], ids=["program", "shell"])
@pytest.mark.parametrize(
    ("name", "before", "situation"),
    [("habits", "one", "one"), ("habits", "forking", "forking"), ("special", "saving", "loading")],
)
def test_the_end_of_a_container_loses_no_count(
    machine, container, program, variant, first, name, before, situation
):
    run(machine, program(name), before)
    machine.finish_entries()
    builds_before = sum(counts(machine))
    patient = variant("patient_exit", LAYER_COUNT_SECONDS=1e6)  # the machine may be slow
    variables = helper_with(machine, SLOW_TO_COUNT) | dict.fromkeys(LOADERS_LISTS, patient)
    finish(container(machine, *first, program(name), situation, env=machine.layered() | variables))
    assert sum(counts(machine)) == 2 * builds_before


@pytest.mark.core
def test_run_waits_for_uploads_and_machine_code(major, on, container, program):
    shared = {"PROGCACHE_REMOTE": major.home / "shared"}
    done = finish(container(major, *RUN, program("habits"), "one", env=shared))
    assert (values(done.stdout), done.stderr, major.sql("SELECT 1 FROM tasks")) == ([1], "", [])
    other = on(major.driver.name)
    finish(container(other, *RUN, "--require-hits", program("habits"), "one", env=shared))
    has_machine_code = other.sql("SELECT length(machine_code) > 0 FROM binaries")
    assert has_machine_code == [(major.driver.name == "nvidia",)]


def test_the_entries_of_a_program_that_is_stopped_are_finished(pocl, container, program):
    run = run_with("STOPPED_CONTAINER_SECONDS", 50)  # the machine may be slow
    process = container(pocl, *run, program("late"), "keeping", "pause_here")
    while "pause_here" not in process.stdout.readline():
        pass
    first_process(process).terminate()
    process.wait(60)
    finish(process, 128 + signal.SIGTERM)
    assert pocl.stats("entries") == (1,)


def test_orphans_are_reaped(machine, container, program):
    jobs = f"for n in 1 2 3; do {program('habits')} one; (true &); done >/dev/null; echo; read line"
    process = container(machine, *RUN, "sh", "-c", jobs)
    process.stdout.readline()
    first = first_process(process)
    wait_until(lambda: len(first.children()) == 2, 60)  # the shell, and the witness of signals
    assert psutil.STATUS_ZOMBIE not in [child.status() for child in first.children()]
    finish(process, stdin="\n")
    assert counts(machine) == (2, 1, 0)


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -SEGV $$", 139)])
def test_the_status_is_the_programs(on, container, ending, status):
    finish(container(on(), *RUN, "sh", "-c", ending), status)


@pytest.mark.parametrize("ended_by", ["time", "signal"])
def test_the_wait_ends_and_says_what_is_left(machine, container, ended_by):
    def slow_uploader():
        """Takes the uploader's lock in a process that outlives the program, and sends nothing."""
        from progcache import limits, settings
        from progcache.core.launch import upload_lock
        from progcache.remote.urls import destination_of
        from progcache.store.write import Store

        result = app()
        if not os.fork():
            chosen = settings.load()
            lock = Store(chosen).lock(upload_lock(destination_of(chosen)))
            assert lock.acquire(limits.LOCK_WAIT_SECONDS)
            os.close(os.open("locked", os.O_CREAT))
            signal.pause()
        wait_until(lambda: os.path.exists("locked"))
        return result

    run = run_with("CONTAINER_SECONDS", 0.5 if ended_by == "time" else 1e6)
    variables = {"PROGCACHE_REMOTE": machine.home / "shared", "PROGCACHE_BACKGROUND": 0}
    process = container(machine, *run, machine.script(slow_uploader), env=variables)
    if ended_by == "signal":
        wait_until(lambda: (machine.work / "locked").exists())
        wait_until(lambda: machine.sql("SELECT 1 FROM tasks WHERE state = 'awaited'"))
        first_process(process).terminate()
    said = finish(process, timeout=60).stderr
    assert ("left unfinished: the time to wait has run out" in said) == (ended_by == "time")


def test_a_program_that_adopts_orphans_can_free_its_memory(machine, program):
    situations = ("adopting_orphans", "freeing_memory", "pause_here", "no_children")
    process = machine.start(*situations, python=program("habits"), env=machine.layered())
    while "pause_here" not in process.stdout.readline():
        pass
    (go_between,) = psutil.Process(process.pid).children()
    wait_until(lambda: go_between.memory_info().rss < 128 << 20, 30)
    assert "ECHILD: 1" in finish(process, stdin="\n").stdout
    assert counts(machine) == (0, 1, 0)
