"""`measure`. The times are only checked for being there; the benchmark has the figures."""

import json
import sys

import pytest

from tests.cli.test_any_command import BUILD

ONCE = ("measure", "--rounds", "1")
# It notes how each run found things: whether it has the hook, and which caches were there.
WATCHING = f"""
import os, pathlib
home, store = pathlib.Path.home(), pathlib.Path(os.environ["PROGCACHE_DIR"])
marks = [home / ".boost_compute", pathlib.Path(os.environ["XDG_CACHE_HOME"], "mark")]
found = [mark.exists() for mark in marks] + [(store / "store.sqlite").exists()]
for mark in marks:
    mark.touch()
import contextlib, io
with contextlib.redirect_stdout(io.StringIO()) as said:
    exec({BUILD!r})
value, is_hooked = said.getvalue().split()
print(is_hooked, *found, file=open("runs", "a"))
print(value, home, store, (home / ".apprc").read_text(), input())
"""


@pytest.mark.parametrize("is_after_env", [False, True])
@pytest.mark.slow
def test_each_run_finds_the_caches_that_it_should_and_the_users_are_left_alone(pocl, is_after_env):
    home, shared = pocl.write("home/.apprc", "settings").parent, pocl.work / "shared"
    (home / ".boost_compute").mkdir()
    shared.mkdir()
    pocl.env |= pocl.json("env") if is_after_env else {}
    pocl.env |= {"HOME": home, "PROGCACHE_REMOTE": shared, "POCL_CACHE_DIR": pocl.work / "pocl"}
    with pocl.write("typed", "a line\n").open() as typed:
        process = pocl.start(
            "-m", "progcache", *ONCE, "--json", pocl.write("app.py", WATCHING), stdin=typed
        )
        stdout, stderr = process.communicate()
    assert (pocl.work / "runs").read_text().splitlines() == [
        "False False False False",
        "True False False False",
        "False True True True",
        "True True True True",
        "True False False True",
    ]
    announcement, *progress = stderr.splitlines()
    assert "app.py 5 times" in announcement and progress[-1] == "  5 of 5: cached, new machine"
    found = json.loads(stdout)
    assert process.returncode == 0 and found["same_output"] and "a second run" in found["verdict"]
    cases = [found[case] for case in ("first_run", "second_run", "new_machine")]
    assert all(case["plain"] > 0 < case["cached"] for case in cases)
    assert sorted(path.name for path in home.rglob("*")) == [".apprc", ".boost_compute"]
    untouched = (pocl.store, pocl.work / "pocl", pocl.home / "caches")
    assert not any(path.exists() for path in (*untouched, *shared.iterdir()))


def test_a_native_program_gets_a_table_and_one_sentence(machine, program):
    done = machine.cli(*ONCE, program("habits"), "one")
    titles, *rows, _, sentence = done.stdout.splitlines()
    assert titles.split() == ["Plain", "Cached", "Speed-up"]
    assert [row.split("  ")[0] for row in rows] == ["First run", "Second run", "New machine"]
    assert sentence.startswith("With progcache, a second run") and sentence.count(". ") == 0
    excluded = machine.cli(*ONCE, program("habits"), "one", env={"PROGCACHE_EXCLUDE": "habits"})
    assert "does not help this command, because no build was a hit (excluded)" in excluded.stdout


def test_a_command_without_a_build_gets_one_round_and_no_table(on):
    done = on().cli("measure", "true")
    assert done.stderr.splitlines()[-1].split(":")[0].split() == ["5", "of", "15"]
    assert done.stdout.startswith("progcache saw no OpenCL build")


def test_outputs_are_compared(on):
    def measured(code, status=0):
        done = on().cli(*ONCE, "--json", sys.executable, "-Sc", f"import os; {code}", status=status)
        found = json.loads(done.stdout)
        return found["same_output"], found["plain_runs_differ"], found["verdict"]

    *flags, verdict = measured("print(os.urandom(8))")
    assert flags == [False, True] and "the plain runs differ among themselves" in verdict
    assert verdict.startswith("progcache saw no OpenCL build")
    *flags, verdict = measured("print(os.getenv('PROGCACHE_DISABLE'), ' ' * 100000)", status=1)
    assert flags == [False, False] and "printed '0 " in verdict and "in place of '1 " in verdict
    *_, verdict = measured("os._exit(7 * ('OPENCL_LAYERS' in os.environ))", status=1)
    assert "failed with status 7" in verdict


def test_a_command_that_cannot_be_measured_is_named(on):
    machine = on()
    machine.write("job", "#!/bin/sh\n")
    for words, status, cause in (
        (
            ("sh", "-c", "echo it broke >&2; exit 4"),
            1,
            "without the cache, with status 4: it broke",
        ),
        (("-m", "absent", "--json"), 1, "No module named absent"),
        (("absent",), 1, "absent: command not found"),
        (("./job",), 1, "cannot run ./job: Permission denied"),
        ((), 2, "measure needs a script or a command"),
        (("--rounds", "0", "true"), 2, "at least 1"),
    ):
        assert cause in machine.cli("measure", *words, status=status).stderr.splitlines()[-1]
