"""Plays a sequence plain, cold, warm and on a new machine. Compares the runs; shrinks a failure.

Drivers have faults of their own. A step that crashes a plain run is left out. And a difference
counts only if no plain run, of several with empty caches, shows the same.
"""

import json
import re
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import progcache
from tools.alike.sequences import COLD_RUN_ENDS, Sequence
from tools.machine import Machine, finish

SECONDS = 120  # after which a run counts as hung
CONFIRMING_RUNS = 3
_PLAIN = {"PYOPENCL_NO_CACHE": 1, "MESA_SHADER_CACHE_DISABLE": "true"}
# With these, a use of freed memory crashes at once, be it ours or the driver's.
_CHECKED_MEMORY = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.perturb=165"}
_GONE = "end/result/context gone"  # a driver may leak the context where we do not
# Our warnings, but for that of a slow bypass; Python's; and a sanitizer's of memory that we leak.
_COMPLAINT = re.compile(
    r"(?m)^(?:progcache:(?!.* is not cached, and took)|Traceback| +#1 .*progcache/layer/c/).*"
)
_RACES = ("exit_in_a_launch", "exit_in_a_build")  # drivers crash there by chance
# In a log: the name that a driver makes up for the source, and remarks that PoCL has left over
# from earlier loads and launches.
_MADE_UP = re.compile(
    r"(?m)[^\s=]*/tempfile_[\w-]+\.cl|(?:^|(?<=from ))\d+(?=:\d+:)"
    r"|(?:<unknown>:0:0: |ignoring debug info )(?s:.*?)(?=Device \S)"
)


class Difference(NamedTuple):
    run: str
    where: str  # the place of the step, and the part of what it saw
    plain: object
    cached: object

    def __str__(self):
        values = f"    cached: {self.cached!r:.600}\n    plain:  {self.plain!r:.600}"
        return f"{self.run} run, step {self.where}\n{values}"

    @property
    def kind(self):
        """What stays the same when other steps are left out."""
        return self.where.partition("/")[2]


class Trial:
    """Tries sequences on one driver.

    `caches` is a folder for PoCL's own caches. Sequences that share them take half the time.
    `cold` and `later` are variables for the cold run and for the two after it. The plain runs that
    they are compared with get them too. Only cached runs get the variables `ours`.
    """

    def __init__(self, driver, caches=None, cold=(), later=(), ours=()):
        self._driver, self._caches = driver, caches
        self._in_cold, self._in_others, self._ours = dict(cold), dict(later), dict(ours)
        self.expected = {}  # what the plain run of the latest sequence saw
        self.counts = Counter()
        self.last_words = ""  # of the latest run that crashed
        self._confirming_runs = CONFIRMING_RUNS

    def differences(self, sequence):
        """Returns the sequence as it was played, and what differs in the first run that differs."""
        if self._driver.family == "nvidia":  # it keeps this option for the process's later builds
            steps = json.dumps(sequence.steps).replace("-Werror", "-cl-mad-enable")
            sequence = sequence._replace(steps=json.loads(steps))
        sequence, expected = self._without_crashes(sequence)
        self.counts["sequences"] += 1
        self.expected = expected
        with ExitStack() as cleanup:
            home = self._machine(cleanup, "cached")
            new = self._machine(cleanup, None, PROGCACHE_BUNDLES=home.work / "all.bundle")
            steps = sequence.steps
            beginning = steps[: steps.index(COLD_RUN_ENDS)] if COLD_RUN_ENDS in steps else steps
            for run, machine, played, variables in (
                ("cold", home, sequence._replace(steps=beginning), self._in_cold),
                ("warm", home, sequence, self._in_others),
                ("new machine", new, sequence, self._in_others),
            ):
                if machine is new:
                    with progcache.Cache(home.store, strict=True) as cache:
                        cache.export(home.work / "all.bundle")
                seen = self._play(machine, played, "cached", variables | self._ours)
                is_expected = (played, variables) == (sequence, self._in_others)
                found = self._confirmed(run, played, variables, seen, expected, is_expected)
                if found := found or self._finish(run, machine, seen):
                    return sequence, found
            for machine in (home, new):
                self._count_builds(machine)
        return sequence, []

    def finds_a_device(self):
        """Not every version of a driver takes every value of a variable."""
        nothing = Sequence("layer", [["source", "p0", "plain"]], "return")
        return self._plain(nothing, self._in_cold | self._in_others).get("0/result") == 0

    def shrunk(self, sequence, kind):
        """Leaves out steps, first by halves, for as long as a difference of this kind remains."""

        def fails(candidate):
            return any(each.kind == kind for each in self.differences(candidate)[1])

        self._confirming_runs = 1
        flat = [inner for step in sequence.steps for inner in _steps_in(step)]
        for simpler in ({"ending": "return"}, {"steps": flat}):
            candidate = sequence._replace(**simpler)
            sequence = candidate if candidate != sequence and fails(candidate) else sequence
        size = len(sequence.steps)
        while size := size // 2:
            for start in reversed(range(0, len(sequence.steps), size)):
                steps = sequence.steps[:start] + sequence.steps[start + size :]
                if fails(candidate := sequence._replace(steps=steps)):
                    sequence = candidate
        return sequence

    def _machine(self, cleanup, shared_cache, **variables):
        home = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        # The wheel's PoCL confuses one sequence's object with another's executable.
        if shared_cache and self._caches and self._driver.name != "pocl-wheel":
            variables["POCL_CACHE_DIR"] = Path(self._caches, self._driver.name, shared_cache)
        variables["CUDA_CACHE_DISABLE"] = 1  # what NVIDIA takes from its own cache has no log
        return Machine(home, self._driver, OPENBLAS_NUM_THREADS=1, **_CHECKED_MEMORY, **variables)

    def _plain(self, sequence, variables, shared_cache=None):
        with ExitStack() as cleanup:
            machine = self._machine(cleanup, shared_cache)
            return self._play(machine, sequence, "plain", _PLAIN | variables)

    def _without_crashes(self, sequence):
        while "end/callbacks" not in (seen := self._plain(sequence, self._in_others, "plain")):
            done = {where.partition("/")[0] for where in seen}
            if not sequence.steps:
                raise RuntimeError(f"the plain run does not work: {self.last_words}")
            self.counts["plain crashes"] += 1
            if (waiting := _waiting_for_launches(sequence.steps)) != sequence.steps:
                sequence = sequence._replace(steps=waiting)  # a launch crashes a later step
                continue
            places = range(len(sequence.steps))
            if (place := next((at for at in places if str(at) not in done), None)) is None:
                place = places[-1]  # it was the ending
            steps = [step for at, step in enumerate(sequence.steps) if at != place]
            sequence = sequence._replace(steps=steps)
        return sequence, seen

    def _play(self, machine, sequence, run, variables):
        """Returns all that the run saw, by the step's place and the path inside its result."""
        (machine.work / "sequence").write_text(json.dumps(sequence))
        (transcript := machine.work / "transcript").write_text("")
        is_native = sequence.door == "layer"
        if is_native and run == "cached":
            variables = machine.layered(**variables)
        arguments = ("-m", "tools.alike.player", "sequence", transcript, run, self._driver.family)
        process = machine.start(*["-S"] * is_native, *arguments, env=variables)
        try:
            done = finish(process, status=None, timeout=SECONDS)
            status, errors = done.returncode, done.stderr
        except subprocess.TimeoutExpired:
            status, errors = "hung", ""
        seen = {}
        for line in transcript.read_text().splitlines():
            place, result = json.loads(line.replace(str(machine.home), "~"))
            seen.update(self._steady(_flattened(place, result)))
        # Intel's exit handler may wait for its compiler, and so hang in place of crashing.
        may_be_by_chance = status != "hung" or self._driver.family == "intel"
        is_a_race = sequence.ending in _RACES and may_be_by_chance and "end/callbacks" in seen
        seen["exit/status"] = "any" if is_a_race else status
        seen["exit/complaints"] = _COMPLAINT.findall(errors)
        if status not in (0, -signal.SIGKILL):
            self.last_words = errors[-200:]
        return seen

    def _steady(self, parts):
        """Takes out what the driver answers differently from one plain run to the next."""
        family = self._driver.family
        for where, value in parts:
            field = where.lower().split("/")
            if family == "oclgrind" and "attributes" in field:  # garbage
                continue
            if family == "nvidia" and {"variables", "global_variable_total_size"} & set(field):
                continue  # it fills only half of the answer's bytes
            if isinstance(value, str) and family == "rusticl" and "names" in field:
                value = sorted(value.rstrip("\0").split(";"))
            if isinstance(value, str) and "log" in field:
                value = _MADE_UP.sub("", value)
                if family == "pocl":  # it repeats the lines that its own cache has
                    value = "\n".join(dict.fromkeys(value.split("\n")))
            yield where, value

    def _confirmed(self, run, sequence, variables, seen, expected, is_whole):
        # A driver may crash only now and then, so a crash is looked for longer.
        most = self._confirming_runs * (1 if "end/callbacks" in seen else 5)
        wanted = seen.keys() | (expected.keys() if is_whole else ())
        unlike = [where for where in wanted if seen.get(where) != expected.get(where)]
        if not unlike:
            return []
        plain_runs = []
        while unlike and len(plain_runs) < most:
            plain_runs.append(plain := self._plain(sequence, variables))
            unlike = [
                where
                for where in dict.fromkeys([*plain, *seen])
                if (where, seen.get(where)) != (_GONE, True)
                and all(
                    seen.get(where) != each.get(where) == plain.get(where) for each in plain_runs
                )
            ]
        if not unlike and is_whole:
            self.counts["unsteady plain runs"] += 1
        return [Difference(run, where, plain.get(where), seen.get(where)) for where in unlike]

    def _finish(self, run, machine, seen):
        """Lets the worker store what the run left to it. A fault of ours is a difference too."""
        self.counts["launches"] += sum(where.endswith("/values") for where in seen)
        machine.finish_entries()
        with progcache.Cache(machine.store, strict=True) as cache:
            faults = cache.stats().reasons.keys() & {"internal-error", "refused", "worker-crash"}
        return [Difference(run, "store/faults", [], sorted(faults))] if faults else []

    def _count_builds(self, machine):
        machine.wait_for_counts()
        with progcache.Cache(machine.store, strict=True) as cache:
            found = cache.stats()
        self.counts.update(hits=found.hits, misses=found.misses, bypasses=found.bypasses)


def _flattened(where, value):
    """Yields each part with its path. A list of numbers is one part."""
    if isinstance(value, list) and any(not isinstance(each, int) for each in value):
        value = dict(enumerate(value)) if not where.endswith("callbacks") else value
    if not isinstance(value, dict):
        yield where, value
        return
    for name, inner in value.items():
        yield from _flattened(f"{where}/{name}", inner)


def _waiting_for_launches(steps):
    return [[*step[:-1], False] if step[0] == "launch" else step for step in steps]


def _steps_in(step):
    return [inner for steps in step[1:] for inner in steps] if step[0] == "together" else [step]
