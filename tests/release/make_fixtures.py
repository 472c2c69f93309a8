"""`python -m tests.release.make_fixtures`: lets the first release write `fixtures/`.

Needs git's history, Oclgrind, PoCL and PostgreSQL. The files stand for what users have, so a test
that fails on them is never a reason to make them again.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import pyopencl

import progcache
from tests.harness import Computer
from tests.inside import INCLUDING, kernel_of
from tests.release import history, programs
from tests.release.programs import build_all, build_one
from tests.release.reading import BUNDLES, COMMANDS, FIXTURES, recipes_of, rows
from tools import drivers, postgres
from tools.machine import ROOT

SCRATCH = Path("/tmp/progcache-release")  # recipes hold paths, so this one names no user


def machine_with(driver):
    """These machines share one store. They use a copy of pyopencl, as recipes hold its path."""
    path = os.pathsep.join(map(str, (SCRATCH / "site", ROOT)))
    machine = Computer(SCRATCH, drivers.present()[driver], PYTHONPATH=path, TMPDIR=SCRATCH)
    machine.env |= {"PROGCACHE_BACKGROUND": 0, "LD_LIBRARY_PATH": None, "HOME": SCRATCH}
    machine.env |= history.importing_from(SCRATCH / "release", machine)
    return machine


def copy_pyopencl():
    package = Path(pyopencl.__file__).parent
    for folder in (package, *package.parent.glob("pyopencl[.-]*")):
        shutil.copytree(folder, SCRATCH / "site" / folder.name)


def lose_a_header():
    build_one(7, "failed", INCLUDING, "-I gone")
    shutil.rmtree("gone")
    assert progcache.default_cache().flush(200)


def decoded_by_the_release(path):
    from progcache.values.recipe import Recipe

    return recipes_of(path, Recipe.decode)


def dump(server, database):
    command = [postgres.programs_directory() / "pg_dump", "--inserts", "-O", "-x"]
    text = subprocess.check_output([*command, server.url(database)], text=True)
    # Comments, settings and psql's own commands differ between versions of PostgreSQL.
    return re.sub(r"(?m)^(--.*|SET .*|\\.*|)\n", "", text)


def make(out, server):
    machine, pocl = machine_with("oclgrind"), machine_with("pocl")
    programs.write_headers(machine)
    machine.call(build_all)
    for name, options in BUNDLES.items():
        machine.cli("export", out / name, *options)

    database = server.new_database()
    remote = {"PROGCACHE_REMOTE": server.url(database)}
    machine.cli("remote", "init", env=remote)
    machine.cli("remote", "push", env=remote)
    (out / "shared.sql").write_text(dump(server, database), "utf-8")
    said = {"remote stats": machine.json("remote", "stats", env=remote)}

    machine.call(build_all)  # hits, to be folded in
    machine.call(build_one, 1, "purged")
    machine.cli("purge", "app/purged")
    for number in (1, 2, 3):  # new in every run
        machine.call(build_one, number, "changing")
    machine.call(build_one, 1, "clock", kernel_of("sizeof __TIME__"))
    pocl.write("gone/v.h", "#define V 7\n")
    pocl.call(lose_a_header)
    pocl.wait_for_worker()
    assert pocl.sql("SELECT reason FROM entries WHERE name = 'failed'") == [("headers-vanished",)]
    pocl.call(build_one, 8, "pending", env={"POCL_EXTRA_BUILD_FLAGS": "-DX=1"})
    machine.call(build_one, 9, "upload", env=remote)
    machine.call(build_all)  # hits, left in the journal

    machine.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    (out / "store").mkdir()
    for name in ("store.sqlite", "uses-1.log"):
        shutil.copyfile(machine.store / name, out / "store" / name)
    said |= {command: machine.json(command) for command in COMMANDS}
    said["recipes"] = machine.call(decoded_by_the_release, out / "store" / "store.sqlite")
    said["bundled recipes"] = machine.call(decoded_by_the_release, out / "recipes.bundle")
    (out / "said.json").write_text(json.dumps(said, indent=1) + "\n")
    (out / ".gitattributes").write_text("* -text\n")


def check_neutral(out):
    texts = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
    for name in ("store/store.sqlite", "recipes.bundle"):
        texts += [
            zlib.decompress(data) for (data,) in rows(out / name, "SELECT recipe FROM recipes")
        ]
    places = (ROOT, Path.home(), sys.prefix, os.path.realpath(sys.prefix))
    for word in (*places, socket.gethostname(), postgres.PASSWORD):
        pattern = rb"(?<!\w)%s(?!\w)" % re.escape(os.fsencode(word))
        assert not any(re.search(pattern, text) for text in texts), f"a fixture holds {word}"


def main():
    SCRATCH.mkdir(0o700)
    try:
        history.unpack(SCRATCH / "release")
        copy_pyopencl()
        (out := SCRATCH / "fixtures").mkdir()
        with closing(postgres.Server()) as server:
            make(out, server)
        check_neutral(out)
        shutil.copytree(out, FIXTURES, dirs_exist_ok=True)
    finally:
        shutil.rmtree(SCRATCH)


if __name__ == "__main__":
    main()
