import argparse
import sys
from time import perf_counter

from tools import drivers, stress

# Seconds for crowd and outages; a number of kills, builds or rounds for the others.
AMOUNTS = {"crowd": 60, "kills": 1000, "exceptions": 1000, "corruptions": 1000}
AMOUNTS |= {"outages": 30, "shortages": 30}


def main():
    here = drivers.present()
    usual = [name for name in here if name in drivers.MAJOR]
    parser = argparse.ArgumentParser(prog="python -m tools.stress")
    parser.add_argument("--drivers", nargs="+", choices=here, default=usual)
    parser.add_argument("--scenarios", nargs="+", choices=AMOUNTS, default=list(AMOUNTS))
    parser.add_argument("--scale", type=float, default=1.0, help="of each scenario's length")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--without",
        choices=("checksum", "header-scan", "lock-names"),
        default="",
        help="take a safeguard out, to see the checks fail",
    )
    options = parser.parse_args()
    if not options.drivers:
        others = f"; or choose with --drivers among {', '.join(here)}" if here else ""
        sys.exit(f"no driver to stress: install one of {', '.join(drivers.MAJOR)}{others}")
    failed = False
    for name in options.drivers:
        for scenario in options.scenarios:
            start, amount = perf_counter(), max(round(AMOUNTS[scenario] * options.scale), 1)
            counts = stress.run(scenario, here[name], amount, options.seed, options.without)
            failed |= bool(stress.failures(counts))
            words = ", ".join(f"{count} {what}" for what, count in counts.items())
            print(f"{name} {scenario}, {perf_counter() - start:.0f} s: {words}", flush=True)
    sys.exit("FAILED" if failed else 0)


main()
