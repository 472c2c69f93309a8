import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

from tools import drivers
from tools.alike import sequences, variables
from tools.alike.trial import Trial
from tools.machine import ROOT

# By name: a module, and a line that takes the safeguard out if it is added to that module.
SAFEGUARDS = {
    "answers": ("values/answers.py", "Replay.of_kernel = lambda *_: []"),
    "header-scan": (
        "key/scan/__init__.py",
        "find_headers = lambda *_: (Found({}, (), (), ''), b'')",
    ),
}


def run_without(safeguard):
    """Runs this command again in a copy of the project that lacks the safeguard."""
    module, line = SAFEGUARDS[safeguard]
    with tempfile.TemporaryDirectory() as copy:
        for package in ("progcache", "migrations", "tools"):
            shutil.copytree(ROOT / package, Path(copy, package))
        with Path(copy, "progcache", module).open("a") as file:
            print(line, file=file)
        command = [sys.executable, "-m", "tools.alike", *sys.argv[1:], "--without", ""]
        status = subprocess.call(command, cwd=copy, env=os.environ | {"PYTHONPATH": copy})
    if not status:
        print(f"No sequence showed that {safeguard!r} was out. Try more, or another driver.")
    return status


def trials_of(driver, options, caches):
    """Yields a name, a trial and its sequence."""
    if not options.variables:
        for seed in options.seeds or range(options.sequences):
            # In one sequence of four, the cold run begins with nothing in PoCL's own cache.
            trial = Trial(driver, None if seed % 8 < 2 else caches)
            yield f"seed {seed}", trial, sequences.drawn(seed)
        return
    for place, setting in enumerate(variables.settings_for(driver)):
        # What is stored with the variable must serve without it, and the other way round.
        for seed, runs in ((3 * place, "cold"), (3 * place + 1, "later")):
            trial = Trial(driver, **{runs: setting})
            sequence = sequences.drawn(seed, moves=(2, 3))
            steps = [step for step in sequence.steps if step != sequences.COLD_RUN_ENDS]
            if trial.finds_a_device():
                yield (
                    f"seed {seed}, {runs} runs with {setting}",
                    trial,
                    sequence._replace(steps=steps),
                )


def try_driver(driver, options, caches):
    """Shrinks the first failure of each kind. Returns whether all were alike, and had hits."""
    start, counts, kinds = perf_counter(), Counter(), set()

    def try_one(name, trial, sequence):
        sequence, found = trial.differences(sequence)
        tally = trial.counts + Counter(failures=len(found[:1]))
        if found and options.shrink and found[0].kind not in kinds:
            kinds.add(found[0].kind)
            short = trial.shrunk(sequence, found[0].kind)
            sequence, found = again if (again := trial.differences(short))[1] else (sequence, found)
        if found:
            shown = "\n".join(map(str, found[:3]))
            print(f"\n{driver.name}, {name}, {sequence}\n{shown}\n{trial.last_words}", flush=True)
        return tally

    with ThreadPoolExecutor(options.jobs) as threads:
        for tally in threads.map(lambda each: try_one(*each), trials_of(driver, options, caches)):
            counts += tally
    order = dict.fromkeys(("sequences", "failures", "launches", *sorted(counts)))
    words = ", ".join(f"{what}: {counts[what]}" for what in order)
    verdict = "DIFFERENT" if counts["failures"] else "alike" if counts["hits"] else "NO HIT"
    print(f"{driver.name}, {perf_counter() - start:.0f} s: {verdict}; {words}", flush=True)
    return verdict == "alike"


def main():
    here = drivers.present() | drivers.other_versions()
    parser = argparse.ArgumentParser(prog="python -m tools.alike")
    parser.add_argument("--drivers", nargs="+", choices=here, default=list(here))
    parser.add_argument("--sequences", type=int, default=200, help="how many for each driver")
    parser.add_argument(
        "--seeds", nargs="+", type=int, help="try only the sequences with these seeds"
    )
    parser.add_argument(
        "--variables",
        action="store_true",
        help="instead, try two short sequences with each value in variables.py",
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count() + 1, help="trials at once")
    parser.add_argument(
        "--no-shrink", dest="shrink", action="store_false", help="print a failing sequence whole"
    )
    parser.add_argument(
        "--without",
        choices=("", *SAFEGUARDS),
        default="",
        metavar="|".join(SAFEGUARDS),
        help="take a safeguard out, to see the comparison fail",
    )
    options = parser.parse_args()
    if options.without:
        sys.exit(run_without(options.without))
    if not options.drivers:
        sys.exit("no driver is here: `make drivers` installs some")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        passed = [try_driver(here[name], options, caches) for name in options.drivers]
    sys.exit(0 if all(passed) else "FAILED")


main()
