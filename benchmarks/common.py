import json
import shutil
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter

from progcache.cli.trial import Trial
from progcache.store.journal import SCANS
from tools.machine import Machine, wait_until, workers_of

HERE = Path(__file__).parent
WORKLOADS = {
    "algorithms": HERE / "workloads" / "algorithms.py",
    "silx": HERE / "workloads" / "silx_work.py",
    "pyFAI": HERE / "workloads" / "pyfai_work.py",
    "loopy": HERE / "workloads" / "loopy_work.py",
}


class Bench:
    """One driver's measurements."""

    def __init__(self, scratch, driver, options):
        self.scratch, self.driver, self.options = Path(scratch), driver, options
        self.rows = []
        self._numbers = count()
        self._filled = {}

    def machine(self, **variables):
        return Machine(self.scratch / str(next(self._numbers)), self.driver, **variables)

    def trial(self, plain, variables_on=lambda machine: {}):
        """What `progcache measure` uses, on this driver."""
        machine = self.machine()
        environment = machine.env | variables_on(machine)
        return Trial(str(machine.home), environment, plain, directory=machine.work)

    def warm_repeats(self):
        """How many second runs follow each first run. The last has the most, and so has some."""
        cold, warm = self.options.cold_repeats, self.options.repeats
        return (len(range(index, warm, cold)) for index in reversed(range(cold)))

    def copy_of(self, machine):
        """A new machine to which only the store came along."""
        wait_until(lambda: not workers_of(machine.store))  # the last one deletes SQLite's log
        new = self.machine()
        # Leave out the remembered scans: a new machine has to hash the driver's files itself.
        shutil.copytree(machine.store, new.store, ignore=shutil.ignore_patterns(SCANS))
        return new

    def filled(self, workload):
        """A machine that has run the workload, with the worker finished."""
        if workload not in self._filled:
            machine = self.machine()
            machine.cli("run", "--wait", HERE / "timed.py", "progcache", WORKLOADS[workload])
            machine.wait_for_worker()
            self._filled[workload] = machine
        return self._filled[workload]

    def add(self, what, unit, ours, baseline=None, against="pyopencl", **more):
        more = _spread(ours, baseline) | more
        row = {"driver": self.driver.name, "what": what, "unit": unit, "progcache": ours}
        self.rows.append(row | {"baseline": baseline, "against": against} | more)
        text = f"{self.driver.name:10}{what:58}{ours:10.3f} {unit:4}"
        if baseline:
            text += f"{against:>14} {baseline:10.3f}  {baseline / ours:7.2f}x"
        print(text, *(f" {name}={value}" for name, value in more.items()), flush=True)


def run_workload(machine, mode, workload, *more, **options):
    start = perf_counter()
    done = machine.python(HERE / "timed.py", mode, WORKLOADS[workload], *more, **options)
    return figures_in(done.stdout, perf_counter() - start)


def figures_in(output, seconds):
    digest, figures = (json.loads(line) for line in output.splitlines()[-2:])
    return figures | digest | {"process": seconds}


def run_probe(machine, name, *arguments, **options):
    done = machine.python(HERE / "probes.py", name, *arguments, **options)
    return json.loads(done.stdout.splitlines()[-1])


class Figure(float):
    """A median that knows the runs behind it."""


def middle(runs, figure, scale=1):
    values = [run[figure] * scale for run in runs]
    result = Figure(median(values))
    result.values = values
    return result


def _spread(ours, baseline):
    """Returns the speed-up's range over paired runs: its quartiles, or extremes if runs are few."""
    pairs = zip(getattr(baseline, "values", ()), getattr(ours, "values", ()), strict=False)
    ratios = sorted(theirs / own for theirs, own in pairs)
    quarter = len(ratios) // 4
    return {"spread": f"{ratios[quarter]:.2f}-{ratios[-1 - quarter]:.2f}"} if ratios[1:] else {}
