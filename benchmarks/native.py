"""Real programs, most of them native, as whole commands: `run`'s own start is included."""

import os
import shutil
import sys
import sysconfig
import venv
from collections import Counter
from time import perf_counter

from benchmarks.common import middle
from benchmarks.programs import PROGRAMS, variables_on
from progcache.system.environment import LAYERS_VARIABLE
from tools.machine import ROOT

# Starts progcache as the installed command does. `python -m` would add runpy's start-up time.
RUN = (sys.executable, "-c", "import sys, progcache.cli as cli; sys.exit(cli.main())", "run")
STARTS = 40  # runs per repeat, for commands that take only milliseconds


def measure(bench):
    computes = bench.driver.computes  # only CLBlast finishes on a driver that computes nothing
    for workload in (
        each for each in bench.options.native_workloads if computes or each == "CLBlast"
    ):
        command = PROGRAMS[workload](bench.scratch)
        if not command:
            print(f"{workload} is not installed: it is not measured.")
        elif timed(bench.machine(), command, status=None)["status"]:
            print(f"{workload} fails on plain {bench.driver.name}: it is not measured.")
        else:
            _workload(bench, workload, command)


def timed(machine, command, env=None, status=0):
    env, start = variables_on(machine) | (env or {}), perf_counter()
    done = machine.python(*command[1:], python=command[0], env=env, status=status)
    return {"process": perf_counter() - start, "output": done.stdout, "status": done.returncode}


def _workload(bench, workload, command):
    options, cached = bench.options, (*RUN, *command)
    cold = {"plain": [], "first": [], "bundle": [], "other": []}
    # That layer's files stay within the machine only if it honours XDG_CACHE_HOME.
    other = options.other_layer and {LAYERS_VARIABLE: os.path.abspath(options.other_layer)}
    for _ in range(options.cold_repeats):
        plain, ours = bench.machine(), bench.machine()
        cold["plain"].append(timed(plain, command))
        cold["first"].append(timed(ours, (*RUN, "--wait", *command)))
        ours.wait_for_worker()
        ours.cli("export", bundle := ours.home / "native.bundle", status=None)
        bundled = {"PROGCACHE_BUNDLES": bundle}
        cold["bundle"].append(timed(moved := bench.machine(), cached, bundled))
        moved.remove()  # and with it any worker, which would slow the next measurement
        if other:
            rival = bench.machine()
            cold["other"].append(timed(rival, command, other, status=None))
    first = _builds_on(ours)
    proof = timed(moved := bench.machine(), (*RUN, "--require-hits", *command), bundled, None)
    on_new_machine = _builds_on(moved)

    switched_on = ours.json("env")
    warm = {"plain": [], "run": [], "env": [], "bundle": [], "other": []}
    for _ in range(options.repeats):
        warm["plain"].append(timed(plain, command))
        warm["run"].append(timed(ours, cached))
        warm["env"].append(timed(ours, command, switched_on))
        warm["bundle"].append(timed(moved := bench.machine(), cached, bundled))
        moved.remove()
        if other:
            warm["other"].append(timed(rival, command, other, status=None))
    later = _builds_on(ours) - first
    second = {name: count / (2 * options.repeats) for name, count in later.items()}

    checked = [run for runs in (cold, warm) for way in runs if way != "other" for run in runs[way]]
    if len({run["output"] for run in checked}) != 1:
        raise SystemExit(f"{workload} on {bench.driver.name}: the results differ")

    def add(what, runs, baseline, against="plain", **more):
        figures = [middle(each, "process", 1000) for each in (runs, baseline)]
        more["extra_ms"] = round(figures[0] - figures[1])
        bench.add(f"{workload}, {what}", "ms", *figures, against, **more)

    add("first run with --wait", cold["first"], cold["plain"], **first)
    add("second run", warm["run"], warm["plain"], **second)
    add("second run, after `env`", warm["env"], warm["plain"])
    passes = {"passes_require_hits": not proof["status"]}
    add("new machine with a bundle", cold["bundle"], cold["plain"], **on_new_machine, **passes)
    add("new machine, beside a warm one", warm["bundle"], warm["plain"], "warm plain")
    if other:
        runs = (*cold["other"], *warm["other"])
        failures = sum((run["status"], run["output"]) != (0, checked[0]["output"]) for run in runs)
        add(
            "first run with --wait",
            cold["first"],
            cold["other"],
            "other layer",
            its_failures=failures,
        )
        add("second run", warm["run"], warm["other"], "other layer", its_failures=failures)


def _builds_on(machine):
    """Counts the hits, and the other builds by their reasons."""
    stats = machine.json("stats")
    return +Counter(stats["reasons"], hits=stats["hits"])


def without_opencl(bench):
    machine = bench.machine()
    switched_on, true, nothing = machine.json("env"), (shutil.which("true"),), ("-c", "")
    pythons = []
    for name in ("plain", "enabled"):
        venv.create(folder := machine.home / name, symlinks=True)
        pythons.append(folder / "bin" / "python")
    path = {"PYTHONPATH": os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])}
    machine.cli("enable", python=pythons[1], env=path)
    python = (sys.executable, *nothing)
    for what, ours, env, plain in (
        ("a C program, after `env`", true, switched_on, true),
        ("Python, after `env`", python, switched_on, python),
        ("Python, after `enable`", (pythons[1], *nothing), None, (pythons[0], *nothing)),
        ("`run`'s own start, beside Python's", (*RUN, *true), None, python),
    ):
        starts = range(STARTS * bench.options.repeats)
        pairs = [(timed(machine, ours, env), timed(machine, plain)) for _ in starts]
        figures = [middle(runs, "process", 1000) for runs in zip(*pairs, strict=True)]
        extra = round(figures[0] - figures[1], 2)
        bench.add(f"no OpenCL: {what}", "ms", *figures, "plain", extra_ms=extra)
