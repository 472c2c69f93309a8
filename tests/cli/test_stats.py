"""`stats` for each application, and that every report counts the same builds."""

import re
import shutil
import subprocess

import pytest

import progcache
from tests.harness import need
from tests.inside import context, flush, hooked, kernel_of, value

BUILDS = ("hits", "misses", "bypasses")


@pytest.fixture
def used(machine):
    def app():
        def built(module, number):
            source = progcache.ProgramSource(module, "k", kernel_of(number))
            return value(progcache.build(context(), source))

        numbers = [("one", 1), ("one", 1), ("one", 1), ("café", 2), ("café", "sizeof __TIME__")]
        return [built(*each) for each in (*numbers, ("clock", "sizeof __DATE__"))]

    assert machine.call(app) == [1, 1, 1, 2, 9, 12]
    return machine


def rows_of(stats):
    return {module: tuple(map(row.get, BUILDS)) for module, row in stats["modules"].items()}


def test_each_application_has_its_hits_misses_and_bypasses(used):
    expected = {"café": (0, 1, 1), "clock": (0, 0, 1), "one": (2, 1, 0)}
    assert rows_of(found := used.json("stats")) == expected
    assert [found[name] for name in BUILDS] == [2, 2, 2]
    assert re.search(r"(?m)^one +2 +1 +0 +1 ", used.cli("stats").stdout)
    used.cli("purge", "one")
    assert rows_of(used.json("stats")) == expected
    assert rows_of(used.json("stats", "--reset")) == {"café": (0, 0, 0)}


@pytest.mark.slow
def test_a_pattern_selects_applications(used):
    found = used.json("stats", "c*")
    assert list(found["modules"]) == ["café", "clock"] and found["entries"] == 1
    assert [found[name] for name in BUILDS] == [0, 1, 2]
    assert found["reasons"] == {"clock": 2, "first-seen": 1}
    whole = used.json("stats")
    for pattern in ("one", "one/*", "one/k"):
        found = used.json("stats", pattern)
        assert list(found["modules"]) == ["one"] and found["hits_from"]["local"] == 2
        assert found["seconds_avoided"] == pytest.approx(whole["seconds_avoided"], abs=1e-5)
    assert "nothing matches onee; the nearest is one" in used.cli("stats", "onee").stderr
    assert "the module of every script is __main__" in used.cli("stats", "app.py").stderr
    assert "takes no pattern" in used.cli("stats", "one", "--reset", status=2).stderr


@pytest.mark.parametrize("door", ["hook", "layer"])
@pytest.mark.slow
def test_a_compile_for_a_hits_binary_counts_in_every_report(pocl, program, door):
    def app(asks):
        built = hooked(kernel_of(1))
        found = value(built), asks and bool(built.binaries[0])
        flush()
        return found

    filling, asking = [pocl.script(app, False)], [pocl.script(app, True)]
    if door == "layer":
        filling, asking = [program("late"), "keeping"], [program("late"), "saving"]
    pocl.cli("run", "--wait", *filling)
    pocl.cli("stats", "--reset")
    said = pocl.cli("run", "--summary", *asking, env={"PROGCACHE_LOG_FILE": "log"}).stderr
    assert "1 hit, 1 compile" in said
    assert list(rows_of(pocl.json("stats")).values()) == [(1, 1, 0)]
    assert pocl.json("explain")["events"][0]["reason"] == "full-binary"
    logged = re.findall(r"info: (\w+) ", (pocl.work / "log").read_text())
    assert logged == ["hit", "miss"]


def test_git_and_tar_skip_a_stores_folder_only_if_we_made_it(machine):
    need(shutil.which("git") and shutil.which("tar"), "git and tar")
    machine.write("theirs/notes", "")
    for folder in ("theirs", "new/.progcache"):
        machine.build(kernel_of(1), env={"PROGCACHE_DIR": machine.work / folder})
    script = "git init -q; git add -A; git ls-files; tar -c --exclude-caches new theirs | tar -t"
    taken = subprocess.check_output(script, shell=True, cwd=machine.work, text=True).split()
    assert taken.count("theirs/notes") == taken.count("theirs/store.sqlite") == 2
    assert [path for path in taken if ".progcache/" in path] == [
        "new/.progcache/",
        "new/.progcache/CACHEDIR.TAG",
    ]


def test_help_is_a_command_too(on):
    machine = on()
    assert machine.cli("help").stdout == machine.cli("--help").stdout
    assert machine.cli("help", "remote", "purge").stdout.startswith("usage: progcache remote purge")
