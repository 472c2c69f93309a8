"""`measure`: tells whether the cache helps a command, with a small table and one sentence."""

from __future__ import annotations

import os
import stat
import subprocess
from argparse import Namespace
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from progcache import limits, settings
from progcache.cli import output
from progcache.cli.run import door_variables
from progcache.cli.run.builds import Builds
from progcache.cli.run.child import Report
from progcache.cli.run.target import Target
from progcache.cli.terminal import FAILED, OK, say
from progcache.cli.trial import COLD, FIRST, NEW_MACHINE, SECOND, WARM, Trial, Way
from progcache.errors import BadValue, Error
from progcache.system import scratch
from progcache.values.text import duration, readable

_CASES = {
    "first run": (COLD, FIRST),
    "second run": (WARM, SECOND),
    "new machine": (COLD, NEW_MACHINE),
}
_RUNS = (COLD, FIRST, WARM, SECOND, NEW_MACHINE)  # those of one round


def measure(arguments: Namespace) -> int:
    if arguments.rounds < 1:
        raise BadValue("--rounds must be at least 1")
    settings.load()  # a mistake there would turn the cache off
    words = arguments.words if arguments.module is None else ["-m", *arguments.module]
    target = Target(words, "measure")
    with scratch.temporary() as folder:
        trial, builds = _tried(target, arguments.rounds, folder)
        stats, difference = trial.ask("stats"), _difference(trial)
    times = {
        case: {"plain": trial.seconds(plain), "cached": trial.seconds(cached)}
        for case, (plain, cached) in _CASES.items()
    }
    plain_runs_differ, sentence = not trial.agree(COLD, WARM), _gain(times, stats, builds)
    if difference:
        sentence = (
            f"With progcache the command {difference}; unless it does so by chance, "
            "do not use the cache for it, and report this."
        )
    elif plain_runs_differ:
        sentence += "; the outputs were not compared, as the plain runs differ among themselves."
    else:
        sentence += "; every run gave the same output."
    if arguments.json:
        output.as_json(
            {"same_output": trial.agree(*_RUNS), "plain_runs_differ": plain_runs_differ}
            | {case.replace(" ", "_"): both for case, both in times.items()}
            | {"verdict": sentence}
        )
    else:
        if stats["hits"] or stats["reasons"]:  # without a build, the ratios are only noise
            _show_table(times)
        output.line(sentence, hanging=0)
    return FAILED if difference else OK


def _show_table(times: dict[str, dict[str, float]]) -> None:
    rows = (
        (case.capitalize(), *map(duration, both.values()), f"{_ratio(both):.2f}x")
        for case, both in times.items()
    )
    output.table(("", "Plain", "Cached", "Speed-up"), rows, numbers=3)
    output.line()


def _tried(target: Target, rounds: int, folder: str) -> tuple[Trial, Builds]:
    """Also returns what the first runs have reported. A report would slow down the others."""
    if not target.path or not os.path.exists(target.path):
        raise Error(target.failure(FileNotFoundError())[1])
    variables, obstacle = door_variables()
    if obstacle and not target.is_script:
        say(f"only pyopencl's builds are cached: {obstacle}")
    total, numbers = rounds * len(_RUNS), count(1)
    say(f"this runs {target.name} {total} times, with scratch caches; its output is not shown")

    def show(name: str) -> None:
        say(f"{next(numbers):{len(str(total))}} of {total}: {name}", "  ")

    plain = Way([target.path, *target.words[1:]])
    cached = plain._replace(variables=variables)
    trial = Trial(folder, os.environ, plain, stdin=_repeatable_input(), before_each=show)
    report = Report(counts_hits=False, waits=False)
    try:
        for _ in range(rounds):
            trial.first_runs(plain._replace(variables=variables | report.variables))
            trial.second_runs(cached)
            trial.on_a_new_machine(cached)
            if not Builds(report.path).keys:
                break
        return trial, Builds(report.path)
    except OSError as error:
        if error.filename != target.path:
            raise
        raise Error(target.failure(error)[1]) from None
    finally:
        report.remove()


def _repeatable_input() -> int:
    """A pipe or a terminal cannot give each run the same input, so the runs then get none."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return 0
    return subprocess.DEVNULL


def _ratio(both: dict[str, float]) -> float:
    return both["plain"] / both["cached"]


def _gain(times: dict[str, dict[str, float]], stats: dict[str, Any], builds: Builds) -> str:
    """`stats` are those of the last round's store."""
    if not stats["hits"]:
        if builds.unreached:
            return f"progcache does not help this command yet: {builds.unreached[0]}"
        if not stats["reasons"]:
            return "progcache saw no OpenCL build, so it does not help this command"
        reason = next(iter(stats["reasons"]))  # the most common one
        return f"progcache does not help this command, because no build was a hit ({reason})"
    second, new = _change(times["second run"]), _change(times["new machine"])
    return f"With progcache, a second run {second}, and a run on a new machine {new}"


def _change(both: dict[str, float]) -> str:
    if _ratio(both) > limits.NO_GAIN_RATIO:
        return f"saves {duration(both['plain'] - both['cached'])}"
    if _ratio(both) < 1 / limits.NO_GAIN_RATIO:
        return f"loses {duration(both['cached'] - both['plain'])}"
    return "takes about as long"


def _difference(trial: Trial) -> str | None:
    """What a cached run did that the plain ones did not, as far as that can be told."""
    expected = trial.runs[COLD][0]
    for run in (run for runs in trial.runs.values() for run in runs):
        if run.status:
            return f"failed with status {run.status}"
        if run.output != expected.output and trial.agree(COLD, WARM):
            ours, plain = _first_unequal_lines(run.output, expected.output)
            return f"printed {ours!r} in place of {plain!r}"
    return None


def _first_unequal_lines(one: Path, other: Path) -> list[str]:
    with one.open("rb") as first, other.open("rb") as second:
        while True:
            lines = [file.readline(limits.MEASURED_LINE_BYTES) for file in (first, second)]
            if lines[0] != lines[1]:
                return [output.cut(readable(line).rstrip("\n"), 60) for line in lines]
