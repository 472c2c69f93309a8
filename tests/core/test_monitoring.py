"""Watching the cache: counts, where hits came from, the log of every door, and other listings."""

import logging
import os
import pty
import re

import pytest

import progcache
from tests.harness import WITHOUT_PRIVILEGE
from tests.inside import INCLUDING, KERNEL, build, hooked, kernel_of, raised, seen
from tests.layer import native
from tools.machine import ROOT, finish, wait_until


def builds(*numbers):
    values = [seen(build(kernel_of(n), name=f"k{n}"))[0] for n in numbers]
    progcache.default_cache().flush(100)
    return values, tuple(progcache.default_cache().counts())


@pytest.fixture
def primes(make):
    return make("primes", "-w", ROOT / "examples" / "primes.c", "-l:libOpenCL.so.1")


def test_counts_are_those_of_this_cache_and_process_also_if_it_is_read_only(machine):
    def app():
        raised(build, "nonsense")
        counts = builds(1, 1, 2)[1]
        if not (child := os.fork()):
            os._exit(sum(progcache.default_cache().counts()[:3]))
        return counts, progcache.Cache().counts()[:3], os.waitpid(child, 0)[1]

    machine.call(builds, 1)
    counts, of_another, of_a_fork = machine.call(app, env={"PROGCACHE_READONLY": 1})
    assert counts == (2, 1, 1, {"build-failed": 1, "read-only": 1})
    assert (of_another, of_a_fork, machine.stats("hits")) == ((0, 0, 0), 0, (0,))


@pytest.mark.slow
def test_hits_are_counted_by_where_they_were_found_and_each_place_can_be_listed(another):
    maker = another()
    remote, bundle = maker.home / "shared", maker.work / "a.bundle"
    maker.call(builds, 1, 2, env={"PROGCACHE_REMOTE": remote})
    maker.cli("export", bundle, "test/k1")
    user = another(PROGCACHE_REMOTE=remote, PROGCACHE_BUNDLES=bundle)
    assert user.call(builds, 1, 1, 1, 2, 2, 2) == ([1, 1, 1, 2, 2, 2], (6, 0, 0, {}))
    stats = user.json("stats")
    assert (stats["hits_from"], stats["reasons"]) == ({"local": 2, "bundle": 3, "remote": 1}, {})
    assert "3 from bundles, 1 from the shared store" in user.cli("stats").stdout

    first, second = maker.json("list")["entries"]
    for words, entries in (
        (["list", "--bundle", bundle], [first]),
        (["remote", "list"], [first, second]),
        (["remote", "list", "*2"], [second]),
    ):
        listed = user.json(*words)["entries"]
        assert [(e["key"], e.keys()) for e in listed] == [(e["key"], e.keys()) for e in entries]
        assert f"{entries[0]['key'][:7]}  test/{entries[0]['name']}" in user.cli(*words).stdout
    assert "does not exist" in user.cli("list", "--bundle", "absent", status=1).stderr


def test_a_programs_first_compile_is_counted_once_however_often_it_hits(machine):
    machine.call(builds, 1)
    (entry,) = machine.json("list")["entries"]
    summary = machine.cli("run", "--summary", machine.script(builds, *[1] * 20)).stderr
    assert machine.stats("seconds_avoided")[0] == pytest.approx(entry["compile_seconds"], abs=1e-5)
    number, unit = re.search(
        r"20 hits, 0 compiles; the hits first took (\S+) (m?s)", summary
    ).groups()
    assert float(number) / (1000 if unit == "ms" else 1) == pytest.approx(
        entry["compile_seconds"], abs=0.06
    )
    assert "saved" not in summary


def test_log_records_have_fields(machine):
    def app():
        records, handler = [], logging.Handler()
        handler.emit = records.append
        logging.getLogger("progcache").addHandler(handler)
        logging.getLogger("progcache").setLevel("INFO")
        key = progcache.outcome(hooked(kernel_of(1))).key
        hooked(kernel_of(1))
        fields = [(r.status, r.program, r.reason, r.hit_from, r.key == key) for r in records]
        return fields, records[-1].seconds > 0, records[-1].where.rpartition(":")[0]

    fields, is_timed, file = machine.call(app, env={"PROGCACHE_BUNDLES": "absent"})
    assert fields[0] == (None, None, "bad-bundle", None, False)
    assert fields[-2:] == [
        ("miss", "tests/k", "first-seen", None, True),
        ("hit", "tests/k", None, "local", True),
    ]
    assert is_timed and file.endswith("inside.py")


@pytest.mark.slow
def test_one_file_has_the_log_of_every_door_and_process(pocl, primes):
    log = pocl.work / "the é.log"
    pocl.env |= {"PROGCACHE_LOG_FILE": log.name, "PROGCACHE_REMOTE": str(pocl.home / "shared")}
    killed = pocl.script(lambda: hooked(kernel_of(1)) and build(KERNEL, "-DV=2") and os._exit(0))
    for command in (killed, primes):
        assert "progcache" not in pocl.cli("run", "--wait", command).stderr
    wait_until(lambda: "worker: stored test/k" in log.read_text())
    lines = log.read_text().splitlines()
    assert all(re.match(r"[\d-]+T[\d:]+\S+ \[\d+\] info: ", line) for line in lines)
    for words in ("miss tests/k: first-seen", "miss test/k", "miss primes/", "uploaded primes/"):
        assert any(words in line for line in lines), words
    assert log.stat().st_mode & 0o077 == 0


def test_a_log_file_that_cannot_be_written_fails_no_build(machine):
    os.mkfifo(machine.work / "pipe")
    for path in ("absent/log", "pipe"):
        machine.env["PROGCACHE_LOG_FILE"] = path
        assert machine.call(builds, 1, 2)[0] == [1, 2]
        assert len(machine.warnings) == 1 and "cannot write to PROGCACHE_LOG_FILE" in machine.stderr


def test_native_builds_are_logged_to_standard_error_only_on_request(machine, primes):
    def errors(**variables):
        return finish(native.start(machine, primes, **variables)).stderr

    assert "progcache" not in errors(PROGCACHE_BUNDLES="absent")
    assert errors(PROGCACHE_LOG="info").count("progcache: hit primes/") == 4
    assert errors(PROGCACHE_LOG_FILE="/dev/stderr").count("] info: hit primes/") == 4
    assert "PROGCACHE_DIRR is not a setting" in errors(PROGCACHE_DIRR="x")
    machine.cli("purge")
    assert errors(PROGCACHE_LOG="Warning", PROGCACHE_BUNDLES="absent").count("progcache:") == 1


def test_a_terminal_gets_a_native_programs_warnings_and_a_closed_pipe_does_no_harm(machine, primes):
    expected = native.plain(machine, primes)
    screen, terminal = pty.openpty()
    variables = machine.layered(PROGCACHE_BUNDLES="absent")
    assert machine.python(python=primes, env=variables, stderr=terminal).stdout == expected
    assert b"absent does not exist" in os.read(screen, 4096)
    closed, pipe = os.pipe()
    os.close(closed)
    variables["PROGCACHE_LOG"] = "info"
    assert machine.python(python=primes, env=variables, stderr=pipe).stdout == expected
    for descriptor in (screen, terminal, pipe):
        os.close(descriptor)


@pytest.mark.parametrize("variable", ["PROGCACHE_MAX_SIZE", "PROGCACHE_TRUSTED_KEYS"])
def test_a_bad_setting_is_in_the_log_of_either_door_and_doctor_gives_it(machine, primes, variable):
    switched_on = machine.json("env") | {
        variable: "lots",
        "PROGCACHE_LOG_FILE": machine.work / "log",
    }
    for count, (python, words) in enumerate(((primes, []), (None, ["-c", "import pyopencl"])), 1):
        done = machine.python(*words, env=switched_on, **({"python": python} if python else {}))
        assert done.stderr.count(f"progcache: {variable}") == 1
        assert (machine.work / "log").read_text().count(f"warning: {variable}") == count
    assert variable in machine.cli("doctor", env=switched_on, status=2).stderr


def test_doctor_after_env_says_on_and_checks_the_log_file(on):
    machine = on(PROGCACHE_LOG_FILE="absent/log")
    said = machine.cli("doctor", env=machine.json("env"), status=1).stdout
    assert "environment: on for" in said and "problem log: cannot write" in said


def test_a_header_in_a_closed_folder_is_not_called_gone(machine):
    header = machine.write("inc/v.h", "#define V 1\n")
    machine.build(INCLUDING, "-I inc")
    header.parent.chmod(0)
    try:
        said = machine.cli("warm", prefix=WITHOUT_PRIVILEGE, status=1).stdout
    finally:
        header.parent.chmod(0o700)
    assert "not readable" in said and "gone" not in said
