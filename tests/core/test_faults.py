"""An exception anywhere in progcache or its libraries never reaches the caller of a build."""

import fcntl
import gc
import os
import random
import sqlite3
import sys
from itertools import count
from pathlib import Path
from traceback import walk_stack

import pyopencl as cl

import progcache
from progcache.remote.urls import open_tier
from tests.inside import INCLUDING, context, raised, seen, value

STRUCK = tuple(
    os.path.join(os.path.dirname(progcache.__file__), part)
    for part in ("store", "remote", "key", "system", "core/launch.py")
)
CORE = os.path.join(os.path.dirname(progcache.__file__), "core")
OF_THE_GUARD = ("signals.py", "imports.py")  # like the guard itself, these run outside it
OF_OTHER_PROCESSES = ("progcache-worker", "progcache-upload", "progcache-export")
ERRORS = (TypeError, KeyError, MemoryError, RecursionError, OSError, sqlite3.InterfaceError)


def lines_of_the_core(frame):
    return [line for each, line in walk_stack(frame) if each.f_code.co_filename.startswith(CORE)]


def traced(action, strike=None, error=None):
    """The action's result, and the functions that it entered. Entering `strike` raises.

    A function counts once for each way from the core that leads to it, since each needs a guard.
    """
    entered = {}

    def trace(frame, *_):
        code = frame.f_code
        if code.co_filename.endswith(OF_THE_GUARD):
            return
        if code.co_filename.startswith(STRUCK) and frame.f_lasti < 3 and code.co_name[0] != "<":
            place = (code.co_filename, code.co_firstlineno, code.co_name)
            if not (caller := frame.f_back).f_code.co_filename.startswith(STRUCK):
                place += (caller.f_code.co_filename, caller.f_lineno, *lines_of_the_core(caller))
            entered[place] = None
            if place == strike:
                raise error("injected")  # which also ends the tracing

    sys.settrace(trace)
    try:
        return action(), list(entered)
    finally:
        sys.settrace(None)


def held_locks():
    held = []
    for path in Path(os.environ["PROGCACHE_DIR"]).glob("*.lock"):
        if not path.name.startswith(OF_OTHER_PROCESSES):
            with path.open("a") as file:
                if raised(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    held.append(path.name)
    return held


def strike_everywhere():
    from progcache import limits

    limits.LEASE_SECONDS = 600.0  # so that a forgotten lease does not expire unnoticed
    gc.disable()  # so that the collector does not free a forgotten lock
    chance, numbers, struck, problems = random.Random(0), count(100), set(), []

    def build(number, door):
        cache = progcache.Cache()
        if door == "hook":
            progcache.install(cache)
            return cl.Program(context(), INCLUDING).build(f"-DN={number}")
        source = progcache.ProgramSource("test", "k", INCLUDING)
        return cache.build(context(), source, f"-DN={number}")

    for door in ("hook", "explicit"):
        build(1, door)
    for situation in (numbers.__next__, lambda: 1):  # a miss, and a hit
        _, places = traced(lambda: build(situation(), "explicit"))  # noqa: B023
        for place in places:
            number, door = situation(), chance.choice(["hook", "explicit"])
            program, entered = traced(
                lambda: build(number, door),  # noqa: B023
                place,
                chance.choice(ERRORS),
            )
            struck |= {place} & set(entered)
            if value(program) != number or held_locks():
                problems.append(place)
    kept = [seen(build(1, door)) for door in ("hook", "explicit")]
    return problems, kept, {Path(path).parent.name for path, *_ in struck}, len(struck)


def test_an_unexpected_exception_in_any_function_costs_only_the_cache(machine, another, server):
    url = server.url(database := server.new_database())
    open_tier(url).init()
    other = another()
    other.build("__kernel void k(__global int *out) { *out = 0; }")
    other.cli("export", "b")
    machine.env |= {"PROGCACHE_REMOTE": url, "PROGCACHE_BUNDLES": other.work / "b"}
    machine.write("v.h", "#define V N\n")

    problems, kept, parts, places = machine.call(strike_everywhere)
    assert (problems, kept) == ([], [(1, "hit")] * 2)
    assert parts == {"store", "remote", "key", "scan", "system", "core"} and places > 80
    assert machine.json("verify")["damaged"] == []
    assert not (machine.store / "progcache-damaged.sqlite").exists()
    # No lease may still run: each was given back, which expires it, or ended by its upload.
    machine.wait_for_worker()
    # A lease granted after the upload is harmless, as readers look for the entry first.
    running = "SELECT key FROM leases WHERE expires > extract(epoch FROM now())"
    assert not server.sql(database, f"{running} EXCEPT SELECT key FROM binaries")


def test_strict_mode_lets_it_out(machine):
    def app():
        source = progcache.ProgramSource("test", "k", INCLUDING)

        def build():
            return raised(progcache.build, context(), source)

        Path("v.h").write_text("#define V 1\n")
        _, places = traced(build)
        return traced(build, next(p for p in places if p[2] == "fetch"), KeyError)[0]

    error = machine.call(app, env={"PROGCACHE_STRICT": 1})
    assert error == "progcache.Fault: KeyError: 'injected' (internal-error)"
