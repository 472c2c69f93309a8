"""The releases' own code, which the tests run beside today's.

Each is kept as an archive, so that a shallow clone tests as much as a whole one. To add a release:
git archive COMMIT progcache migrations | xz > tests/release/fixtures/COMMIT.tar.xz
"""

import os
import tarfile

from tools.machine import ROOT

COMMITS = {"format 1": "e464c5b", "format 1 with signatures": "d6a542c", "format 2": "158631f"}
FIRST, SIGNING, LAST = COMMITS


def unpack(directory, release=FIRST):
    """Unpacks a release's package. Its archive has no tests, so today's `tests` is still used."""
    with tarfile.open(
        ROOT / "tests" / "release" / "fixtures" / f"{COMMITS[release]}.tar.xz"
    ) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            (directory / member.name).parent.mkdir(parents=True, exist_ok=True)
            (directory / member.name).write_bytes(tar.extractfile(member).read())
    return directory


def importing_from(directory, machine):
    """Returns variables that make the machine import progcache from there, after checking them."""
    # A dummy comes first: a release's worker moves the first entry to the end of its child's path.
    path = (machine.home / "nothing", directory, machine.env["PYTHONPATH"])
    variables = {"PYTHONPATH": os.pathsep.join(map(str, path))}
    where = machine.python("-c", "import progcache; print(progcache.__file__)", env=variables)
    assert where.stdout == f"{directory / 'progcache' / '__init__.py'}\n"
    return variables
