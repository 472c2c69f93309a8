"""Runs pyopencl's own tests plain, then through the layer alone, cold and warm, and compares.

python -m tests.layer.pyopencl_suite [--driver NAME] [FILE ...]
"""

import argparse
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

from tests.harness import Computer
from tests.layer.native import counts
from tools import drivers
from tools.machine import finish


def fetch_tests(scratch):
    wanted = f"pyopencl=={version('pyopencl')}"
    download = ["download", "-q", "--no-deps", "--no-binary", "pyopencl", "-d", scratch, wanted]
    subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
        archive.extractall(scratch, filter="data")
    return next(scratch.glob("*/test"))


def outcomes(machine, tests, files, variables):
    report = machine.home / "report.xml"
    report.unlink(missing_ok=True)
    pytest = ("-m", "pytest", "-q", f"--junitxml={report}", *files)
    finish(machine.start(*pytest, cwd=tests, env=variables), status=None, timeout=None)
    kinds = ("failure", "error", "skipped")
    return {
        f"{case.get('classname')}.{case.get('name').partition(' at 0x')[0]} #{index}": next(
            (child.tag for child in case if child.tag in kinds), "passed"
        )
        for index, case in enumerate(ElementTree.parse(report).iter("testcase"))
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", default="intel", choices=drivers.present())
    parser.add_argument("--tests", type=Path, help="their folder, if they are not to be downloaded")
    parser.add_argument("files", nargs="*", help="such as test_wrapper.py; all by default")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tests = given.tests or fetch_tests(Path(scratch))
        # pyopencl's own cache would make every source unique.
        machine = Computer(Path(scratch, "m"), drivers.present()[given.driver], PYOPENCL_NO_CACHE=1)
        expected = outcomes(machine, tests, given.files, {})
        print("plain", dict(Counter(expected.values())), flush=True)
        differences = set()
        for name in ("cold", "warm"):
            found = outcomes(machine, tests, given.files, machine.layered())
            print(name, dict(Counter(found.values())), "hits, misses, bypasses:", counts(machine))
            differences |= {(name, *each) for each in found.items() ^ expected.items()}
            machine.finish_entries()
        for difference in sorted(differences):
            print("differs:", *difference)
        sys.exit(bool(differences) or not counts(machine)[0])


if __name__ == "__main__":
    main()
