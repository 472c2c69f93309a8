"""PROGCACHE_EXCLUDE."""

import pytest

import progcache
from tests.inside import build, context, hooked, kernel_of, seen
from tests.layer import native

# Only the compiler can tell that this kernel is named k.
UNNAMED = "#define ENTRY(name) __kernel void name(__global int *out)\nENTRY(k) { *out = 3; }"
NO_FORK = """
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
__attribute__((constructor)) static void confine(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JSET, CLONE_THREAD, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, steps});
}"""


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
def test_an_excluded_program_that_may_not_fork_gets_no_helper(on, program, make, pattern):
    machine = on("oclgrind")
    source = machine.write("no_fork.c", NO_FORK)
    confined = {"LD_PRELOAD": make("no_fork.so", "-D_GNU_SOURCE", "-shared", "-fPIC", source)}
    expected = native.plain(machine, program("habits"), "one", **confined)
    variables = native.layered(machine, **confined)
    assert (
        machine.python("one", python=program("habits"), env=variables, status=None).returncode < 0
    )
    variables["PROGCACHE_EXCLUDE"] = pattern
    assert machine.python("one", python=program("habits"), env=variables).stdout == expected
