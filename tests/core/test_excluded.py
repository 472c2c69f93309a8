"""PROGCACHE_EXCLUDE."""

import signal

import pytest

import progcache
from tests.guest.test_unnoticed import no_fork  # noqa: F401
from tests.inside import build, context, hooked, kernel_of, seen
from tests.layer import native

# Only the compiler can tell that this kernel is named k.
UNNAMED = "#define ENTRY(name) __kernel void name(__global int *out)\nENTRY(k) { *out = 3; }"
PARENT = """
import ctypes, os
is_confined, tell = os.pipe()
child = os.fork()
ctypes.CDLL(%r)
if not child:
    os.read(is_confined, 1)
    os.execl(%r, "habits", "one")
os.write(tell, b"1")
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_excluded_builds_are_bypasses_and_leave_no_entry(machine):
    def app():
        named = [build(kernel_of(n), name=name) for n, name in enumerate(("random-1", "kept"))]
        return [seen(each) for each in (*named, hooked(kernel_of(2)))]

    machine.env["PROGCACHE_EXCLUDE"] = " Test/Random* , tests,"
    for kept in ("miss first-seen", "hit"):
        assert machine.call(app) == [(0, "bypass excluded"), (1, kept), (2, "bypass excluded")]
    assert machine.stats("entries", "reasons") == (1, {"excluded": 4, "first-seen": 1})
    assert not machine.warnings


def test_the_name_that_list_shows_counts_also_for_a_stored_program(machine):
    excluded = {"PROGCACHE_EXCLUDE": "*/k"}
    assert machine.build(UNNAMED, door="hooked", env=excluded) == (3, "bypass excluded")
    assert machine.build(UNNAMED, door="hooked") == (3, "miss first-seen")
    assert "the nearest is tests/k" in machine.cli("list", "k").stdout
    assert machine.build(UNNAMED, door="hooked", env=excluded) == (3, "bypass excluded")


def test_neither_kind_of_warm_builds_what_is_excluded(machine):
    def app():
        return tuple(progcache.default_cache().warm(context()).result())

    machine.build(kernel_of(1))
    machine.env["PROGCACHE_EXCLUDE"] = "test"
    assert machine.call(app) == ([], [], {})
    assert machine.json("warm")["present"] == 0


def test_a_native_program_is_excluded_by_its_name(machine, program):
    output = native.run(machine, program("habits"), "one", PROGCACHE_EXCLUDE="habits")
    assert output == native.plain(machine, program("habits"), "one")
    assert machine.stats("entries", "reasons") == (0, {"excluded": 1})


@pytest.mark.parametrize("pattern", ["other, Habits ", "hab*/*"])
def test_an_excluded_program_that_may_not_fork_gets_no_helper(on, program, no_fork, pattern):  # noqa: F811
    """Its parent has the filter too, so the layer cannot tell that the filter forbids a fork."""
    machine = on("oclgrind")
    variables = machine.layered()
    parent = PARENT % (str(no_fork), str(program("habits")))
    assert machine.python("-c", parent, env=variables).stdout.endswith(f"{-signal.SIGSYS}\n")
    output = machine.python("-c", parent, env=variables | {"PROGCACHE_EXCLUDE": pattern}).stdout
    assert native.values(output) == [1] and output.endswith("\n0\n")
