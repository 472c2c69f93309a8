"""A hit's warnings name the headers where they are today."""

import os
import shutil
import subprocess

import pyopencl as cl

from progcache.key import with_todays_paths
from tests.harness import need
from tests.inside import INCLUDING, build, context, flush, seen
from tests.key.keys import whole_key

SOURCE = '#include "here.h"\n' + INCLUDING
HEADERS = {
    "v.h": '#include "a b/v.h"\n#include "../up é.h"\n#warning see v.h:1:2: or not\n#define V 1\n',
    "a b/v.h": "#warning inner\n#define BIG (char)1 / 0\nint f(void) { return BIG; }\n",
    "../up é.h": "#define TWICE 1\n#define TWICE 2\n",
}


def checkout(machine, name):
    machine.write("here.h", "#warning here\n")
    for path, content in HEADERS.items():
        (machine.work / name / "inc").mkdir(parents=True, exist_ok=True)
        machine.write(f"{name}/inc/{path}", content)
    return f"{machine.work}/{name}/inc"


def log_of(program):
    return program.get_build_info(context().devices[0], cl.program_build_info.LOG)


def test_a_drivers_log_is_as_if_written_after_the_move(each):
    old, new = checkout(each, "old"), checkout(each, "new place")

    def app():
        return log_of(cl.Program(context(), SOURCE).build(f"-I {old}", cache_dir=False))

    log = each.call(app)
    assert f"{old}/a b/v.h:1:2" in log or each.driver.name == "rusticl"  # which logs no warnings
    key = whole_key(SOURCE, f'-I "{new}"', directory=str(each.work))
    assert with_todays_paths(log.encode(), key).decode() == log.replace(f"{old}/", f"{new}/")


def test_clangs_own_log_is_that_of_a_fresh_compile(on):
    """NVIDIA's log has the same form as clang's."""
    clang, machine = need(shutil.which("clang-15") or shutil.which("clang"), "clang"), on()

    def log(directory):
        command = [clang, "-x", "cl", "-fsyntax-only", "-I", directory, "-"]
        return subprocess.run(command, input=SOURCE.encode(), capture_output=True, cwd=machine.work)

    old, new = (
        checkout(machine, "at 12:30:00 old"),
        os.path.relpath(checkout(machine, "n"), machine.work),
    )
    before, after = log(old).stderr, log(new).stderr
    key = whole_key(SOURCE, f"-I {new}", directory=str(machine.work))
    assert before != after == with_todays_paths(before, key) == with_todays_paths(after, key)


def test_a_warning_on_a_hit_names_a_file_that_exists(machine):
    def app(directory):
        program = build(SOURCE, f"-I {directory}")
        flush()
        return seen(program), log_of(program)

    old = checkout(machine, "old")
    machine.call(app, old)
    (machine.work / "old").rename(machine.work / "new")
    result, log = machine.call(app, f"{machine.work}/new/inc")
    assert result == (1, "hit")
    assert f"{machine.work}/new/inc/a b/v.h:1:2" in log and old not in log
