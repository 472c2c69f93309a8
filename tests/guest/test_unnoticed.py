"""Our extra work makes no call that the program could notice."""

import os

import numpy as np
import pyopencl as cl
import pytest

from tests.inside import build, context, hooked, kernel_of, seen
from tests.layer import native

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
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_vfork, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_JUMP(BPF_JMP | BPF_JSET, CLONE_THREAD, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){7, steps});
}"""


@pytest.fixture
def guest(program):
    return program("guest")


@pytest.fixture
def no_fork(make, tmp_path):
    """A library that kills the process that has loaded it, if that process forks."""
    (source := tmp_path / "no_fork.c").write_text(NO_FORK)
    return make("no_fork.so", "-D_GNU_SOURCE", "-shared", "-fPIC", source)


def assert_left_to_the_worker(machine):
    assert machine.stats("entries", "pending") == (0, 1)
    machine.cli("wait")
    assert machine.stats("entries", "pending") == (1, 0)


@pytest.mark.core
@pytest.mark.one_case
def test_the_driver_has_no_error_to_tell_the_program(each, guest):
    assert "complains" not in native.plain(each, guest, "with_an_error_callback")
    assert native.compare(each, guest, "with_an_error_callback") == [1, 2, 3]


def test_a_native_program_has_no_memory_for_the_export(pocl, guest):
    pocl.env["PROGCACHE_BACKGROUND"] = "0"  # or the worker may be quicker than `stats`
    assert native.values(native.run(pocl, guest, "with_little_memory")) == [1]
    assert_left_to_the_worker(pocl)


def test_a_python_program_has_no_memory_for_the_export(pocl):
    def app():
        import resource

        import psutil

        found = seen(program := hooked(kernel_of(1)))
        room = psutil.Process().memory_info().vms + (100 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        return found, bool(program)

    assert pocl.call(app) == ((1, "miss first-seen"), True)
    assert_left_to_the_worker(pocl)


@pytest.mark.parametrize("situation", ["launching", "launching_a_released_kernel"])
def test_a_native_program_exits_before_its_launch_has_ended(pocl, guest, situation):
    assert native.values(native.run(pocl, guest, situation)) == [1]
    assert_left_to_the_worker(pocl)


def test_a_native_program_whose_launches_have_ended_stores_its_binary(pocl, guest):
    native.run(pocl, guest, "keeping_a_kernel")
    assert pocl.stats("entries", "pending") == (1, 0)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_python_program_exits_before_or_after_its_launch(pocl, has_ended):
    def app():
        queue, gate = cl.CommandQueue(context()), cl.UserEvent(context())
        out = cl.Buffer(context(), cl.mem_flags.READ_WRITE, np.int32().nbytes)
        kernel = cl.Kernel(program := hooked(kernel_of(1)), "k")
        kernel.set_arg(0, out)
        launch = cl.enqueue_nd_range_kernel(queue, kernel, (3,), (3,), wait_for=[gate])
        os.kept_until_exit = program, kernel, queue, gate
        if has_ended:
            gate.set_status(cl.command_execution_status.COMPLETE)
            launch.wait()

    pocl.call(app)
    if has_ended:
        assert pocl.stats("entries", "pending") == (1, 0)
    else:
        assert_left_to_the_worker(pocl)


def test_a_native_program_that_may_not_fork_gets_no_helper(on, guest, no_fork):
    machine = on("oclgrind")
    report = machine.write("report", "")
    output = native.run(machine, guest, "one", LD_PRELOAD=no_fork, _PROGCACHE_REPORT=report)
    assert native.values(output) == [1] and "seccomp filter" in report.read_text()


@pytest.mark.parametrize("door", [build, hooked])
def test_a_python_program_that_may_not_fork_starts_no_uploader(on, no_fork, door):
    def app():
        import ctypes

        context()
        ctypes.CDLL(no_fork)
        return [seen(door(kernel_of(1))) for _ in range(2)]

    machine = on("oclgrind")
    (shared := machine.home / "shared").mkdir()
    machine.env["PROGCACHE_REMOTE"] = str(shared)
    assert machine.call(app) == [(1, "miss first-seen"), (1, "hit")]
    assert "run `progcache wait`" in machine.stderr
    machine.cli("wait")
    assert [path for path in shared.rglob("*") if path.is_file()]


def test_threads_are_all_cached_under_a_low_limit_of_descriptors(on, guest):
    machine = on("intel")
    variables, limit = machine.layered(), ("prlimit", "--nofile=128")
    machine.python("side_by_side", python=guest, env=variables, prefix=limit)
    assert native.counts(machine) == (0, 4, 0)
