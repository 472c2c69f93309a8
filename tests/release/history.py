"""The releases, out of git's history."""

import os
import shutil
import subprocess

from tools.machine import ROOT

COMMITS = {
    "format 1": "e464c5bf7a4aee0000302002d25cc3a615d1d4c0",
    "format 1 with signatures": "d6a542c1444eac7e482a5e00cac0dbfa88253715",
}
FIRST, LAST = COMMITS


def unpack(directory, release=FIRST):
    """Its package alone, so that the tests' modules stay today's. False without the history."""
    command = ["git", "-C", ROOT, "archive", COMMITS[release], "progcache", "migrations"]
    archive = shutil.which("git") and subprocess.run(command, capture_output=True)
    if not archive or archive.returncode:
        return False
    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return True


def importing_from(directory, machine):
    """Variables under which the machine's processes are seen to import the package there."""
    # Its worker takes the path's first entry for a script's, which its child tries last.
    path = (machine.home / "nothing", directory, machine.env["PYTHONPATH"])
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path))}
    where = machine.python("-c", "import progcache; print(progcache.__file__)", env=variables)
    assert where.stdout == f"{directory / 'progcache' / '__init__.py'}\n"
    return variables
