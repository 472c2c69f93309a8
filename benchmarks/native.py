"""Programs that call OpenCL from C or C++, as whole commands: `run`'s own start is included."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from time import perf_counter

from benchmarks.common import HERE, middle
from progcache.system.environment import LAYERS_VARIABLE
from tools.machine import ROOT

NATIVE_WORKLOADS = ("CLBlast", "OpenMM", "FFmpeg")
# Starts progcache as the installed command does. `python -m` would add runpy's start-up time.
RUN = (sys.executable, "-c", "import sys, progcache.cli as cli; sys.exit(cli.main())", "run")
STARTS = 40  # runs per repeat, for commands that take only milliseconds


def command_of(workload, scratch):
    """Returns the workload's command, which prints its result. None if it is not installed."""
    folder = HERE / "workloads"
    if workload == "OpenMM":
        return find_spec("openmm") and (sys.executable, folder / "openmm_work.py")
    if workload == "FFmpeg":
        ask = ["ffmpeg", "-v", "quiet", "-filters"]
        filters = shutil.which("ffmpeg") and subprocess.run(ask, capture_output=True).stdout
        return ("sh", folder / "filters.sh") if b"sobel_opencl" in (filters or b"") else None
    build = ["cc", folder / "gemm.c", "-o", scratch / "gemm", "-lclblast", "-lOpenCL"]
    built = shutil.which("cc") and not subprocess.run(build, capture_output=True).returncode
    return (scratch / "gemm",) if built else None


def measure(bench):
    computes = bench.driver.computes  # only CLBlast finishes on a driver that computes nothing
    for workload in (
        each for each in bench.options.native_workloads if computes or each == "CLBlast"
    ):
        command = command_of(workload, bench.scratch)
        if not command:
            print(f"{workload} is not installed: it is not measured.")
        elif timed(bench.machine(), command, status=None)["status"]:
            print(f"{workload} fails on plain {bench.driver.name}: it is not measured.")
        else:
            _workload(bench, workload, command)
    if computes:
        _without_opencl(bench)


def timed(machine, command, env=None, status=0):
    start = perf_counter()
    done = machine.python(*command[1:], python=command[0], env=env, status=status)
    return {"process": perf_counter() - start, "output": done.stdout, "status": done.returncode}


def _workload(bench, workload, command):
    options, cached = bench.options, (*RUN, *command)
    cold = {"plain": [], "first": [], "bundle": [], "other": []}
    other = options.other_layer and _with_other_layer(bench)
    for _ in range(options.cold_repeats):
        plain, ours = bench.machine(), bench.machine()
        cold["plain"].append(timed(plain, command))
        cold["first"].append(timed(ours, cached))
        ours.remove()  # and with it the worker, which would slow the next measurement
        if other:
            rival = bench.machine()
            cold["other"].append(timed(rival, command, other, status=None))

    ours = bench.machine()
    timed(ours, (*RUN, "--wait", *command))
    ours.wait_for_worker()
    bundle = ours.home / "native.bundle"
    ours.cli("export", bundle)
    entries = ours.json("stats")["entries"]
    bundled, cold_again = {"PROGCACHE_BUNDLES": bundle}, []
    proof = timed(bench.machine(), (*RUN, "--require-hits", *command), bundled, status=None)
    for _ in range(options.cold_repeats):
        cold_again.append(timed(bench.machine(), command))
        cold["bundle"].append(timed(bench.machine(), cached, bundled))

    switched_on = ours.json("env")
    warm = {"plain": [], "run": [], "env": [], "other": []}
    for _ in range(options.repeats):
        warm["plain"].append(timed(plain, command))
        warm["run"].append(timed(ours, cached))
        warm["env"].append(timed(ours, command, switched_on))
        if other:
            warm["other"].append(timed(rival, command, other, status=None))

    checked = (*cold["plain"], *cold["first"], *cold["bundle"], *warm["run"], *warm["env"])
    if len({run["output"] for run in checked}) != 1:
        raise SystemExit(f"{workload} on {bench.driver.name}: the results differ")

    def add(what, runs, baseline, against="plain", **more):
        figures = [middle(each, "process", 1000) for each in (runs, baseline)]
        more["extra_ms"] = round(figures[0] - figures[1])
        bench.add(f"{workload}, {what}", "ms", *figures, against, **more)

    add("first run", cold["first"], cold["plain"])
    add("second run", warm["run"], warm["plain"], entries=entries)
    add("second run, after `env`", warm["env"], warm["plain"])
    add("new machine with a bundle", cold["bundle"], cold_again, all_hits=not proof["status"])
    if other:
        runs = (*cold["other"], *warm["other"])
        failures = sum((run["status"], run["output"]) != (0, checked[0]["output"]) for run in runs)
        add("first run", cold["first"], cold["other"], "other layer", its_failures=failures)
        add("second run", warm["run"], warm["other"], "other layer", its_failures=failures)


def _with_other_layer(bench):
    """Returns the variables that turn on --other-layer, with the loader that our layer gets.

    Its files stay within the machine only if it honours XDG_CACHE_HOME.
    """
    loader = {k: v for k, v in bench.machine().json("env").items() if k == "LD_LIBRARY_PATH"}
    return loader | {LAYERS_VARIABLE: os.path.abspath(bench.options.other_layer)}


def _without_opencl(bench):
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
