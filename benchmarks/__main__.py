import argparse
import compileall
import json
import tempfile
from os.path import abspath
from pathlib import Path

from benchmarks import (
    ahead,
    fleet,
    machine_wide,
    native,
    overhead,
    release,
    sizes,
    start,
    warm_start,
    whole_programs,
)
from benchmarks.common import WORKLOADS, Bench
from benchmarks.programs import PROGRAMS, SLOW
from progcache import layer
from tools import drivers
from tools.machine import ROOT

SECTIONS = {
    "workloads": whole_programs.measure,
    "native": native.measure,
    "ahead": ahead.measure,
    "overhead": overhead.measure,
    "release": release.measure,
    "start": start.measure,
    "idle": native.without_opencl,
    "system": machine_wide.measure,
    "warm": warm_start.measure,
    "jobs": warm_start.measure_jobs,
    "commands": sizes.commands,
    "doors": sizes.doors,
    "fleet": fleet.measure,
}


def main():
    here = drivers.present() | drivers.without_gpu()
    usual = [name for name in here if name in (*drivers.MAJOR, "intel-gpu")] or list(here)
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--drivers", nargs="+", choices=here, default=usual)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    natives = [name for name in PROGRAMS if name not in SLOW]
    parser.add_argument("--native-workloads", nargs="*", choices=PROGRAMS, default=natives)
    parser.add_argument(
        "--other-layer", type=abspath, metavar="PATH", help="to measure beside ours"
    )
    parser.add_argument("--repeats", type=int, default=5, help="of warm runs")
    parser.add_argument("--cold-repeats", type=int, default=3)
    parser.add_argument("--release", type=Path, help="its checkout, if not from git's history")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "bench.json")
    options = parser.parse_args()

    compileall.compile_dir(ROOT / "progcache", quiet=1)  # as an installed package is
    layer.library()  # or the first run would compile it
    options.output.parent.mkdir(exist_ok=True)
    rows = []
    for name in options.drivers:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            bench = Bench(scratch, here[name], options)
            for section in (
                options.sections if here[name].computes else {"native"} & {*options.sections}
            ):
                SECTIONS[section](bench)
                options.output.write_text(json.dumps(rows + bench.rows, indent=1))
            rows += bench.rows
    print(f"The figures are in {options.output}; `python -m benchmarks.chart` draws them.")


main()
