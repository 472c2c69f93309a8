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
from progcache.cli.trial import COLD, FIRST, NEW_MACHINE, SECOND, WARM, Way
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
    trial, options = bench.trial(Way(command), variables_on), bench.options
    under_run, after_env = Way((*RUN, *command)), Way(command, bench.machine().json("env"))
    # That layer's files stay within the machine only if it honours XDG_CACHE_HOME.
    other = options.other_layer and Way(command, {LAYERS_VARIABLE: options.other_layer})
    for repeats in bench.warm_repeats():
        trial.first_runs(Way((*RUN, "--wait", *command)))
        first = _builds_in(trial)
        if other:
            trial.empty("other")
            trial.run("other, cold", "other", other)
        for _ in range(repeats):
            trial.second_runs(under_run)
            trial.run("env", "cached", after_env)
            if other:
                trial.run("other, warm", "other", other)
        so_far = _builds_in(trial)
        trial.on_a_new_machine(under_run)
    second = {name: count / (2 * repeats) for name, count in (so_far - first).items()}
    on_new_machine = _builds_in(trial) - so_far
    trial.empty("cached")
    proof = trial.run("proof", "cached", Way((*RUN, "--require-hits", *command)))
    if not trial.agree(COLD, WARM, FIRST, SECOND, NEW_MACHINE, "env"):
        raise SystemExit(f"{workload} on {bench.driver.name}: the results differ")

    def add(what, name, baseline, against="plain", **more):
        both = ([run._asdict() for run in trial.runs[each]] for each in (name, baseline))
        figures = [middle(runs, "seconds", 1000) for runs in both]
        more["extra_ms"] = round(figures[0] - figures[1])
        bench.add(f"{workload}, {what}", "ms", *figures, against, **more)

    add("first run with --wait", FIRST, COLD, **first)
    add("second run", SECOND, WARM, **second)
    add("second run, after `env`", "env", WARM)
    add("new machine", NEW_MACHINE, COLD, **on_new_machine, passes_require_hits=not proof.status)
    if other:
        is_right = {"its_results_agree": trial.agree(COLD, "other, cold", "other, warm")}
        add("first run with --wait", FIRST, "other, cold", "other layer", **is_right)
        add("second run", SECOND, "other, warm", "other layer", **is_right)


def _builds_in(trial):
    """Counts the hits, and the other builds by their reasons."""
    stats = trial.ask("stats")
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
