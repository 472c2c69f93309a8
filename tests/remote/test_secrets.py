"""A variable that merely matches a driver's prefix is in the key, but its value goes nowhere."""

import json
import sqlite3
import zlib
from contextlib import closing

import pytest

from tests.inside import kernel_of
from tests.release import history

SECRET, KNOWN = "hunter2", "-DSHOWN"


def contents(path):
    with closing(sqlite3.connect(path)) as database:
        recipes = database.execute("SELECT recipe FROM recipes").fetchall()
    return path.read_bytes() + b"".join(zlib.decompress(recipe) for (recipe,) in recipes)


def all_that_gets_out(machine, server):
    machine.env["PROGCACHE_REMOTE"] = server.url(name := server.new_database())
    commands = ("explain", "list", "devices", "export --recipes b", "remote init", "remote push")
    said = json.dumps([machine.json(*command.split()) for command in commands])
    pushed = str(server.sql(name, "SELECT * FROM entries"))
    bundle = contents(machine.work / "b").decode("latin-1")
    assert KNOWN in pushed and KNOWN in bundle
    return said + pushed + bundle


def secretive(on, driver, prefix, known):
    return on(driver, **{f"{prefix}PASSWORD": SECRET, known: KNOWN, "PROGCACHE_LOG": "debug"})


def test_it_changes_the_key_and_is_neither_stored_nor_shown(on, server):
    machine = secretive(on, "pocl", "POCL_", "POCL_EXTRA_BUILD_FLAGS")
    assert machine.build(kernel_of(1)) == (1, "miss first-seen")
    assert machine.build(kernel_of(1)) == (1, "hit")  # so the worker had the value
    machine.wait_for_worker()
    changed = {"POCL_PASSWORD": SECRET + "!", "PROGCACHE_BACKGROUND": 0}
    assert machine.build(kernel_of(1), env=changed) == (1, "miss variable-changed")
    assert "POCL_PASSWORD changed" in machine.stderr
    assert SECRET not in machine.stderr + all_that_gets_out(machine, server)
    assert SECRET.encode() not in contents(machine.store / "store.sqlite")


@pytest.mark.parametrize("readonly", [0, 1], ids=["migrated", "read in place"])
@pytest.mark.slow
def test_what_the_first_release_stored_does_not_get_out(on, server, releases, readonly):
    machine = secretive(on, "oclgrind", "OCLGRIND_", "OCLGRIND_BUILD_OPTIONS")
    old = history.importing_from(releases[history.FIRST], machine)
    for value in (SECRET, SECRET + "!"):
        machine.build(kernel_of(1), env=old | {"OCLGRIND_PASSWORD": value})
    machine.cli("export", "--recipes", "old", env=old)
    assert SECRET.encode() in contents(machine.store / "store.sqlite")
    machine.env["PROGCACHE_READONLY"] = readonly
    assert machine.build(kernel_of(1)) == (1, "miss read-only" if readonly else "miss old-entry")
    machine.build(kernel_of(1), env={"OCLGRIND_PASSWORD": "other"})
    assert SECRET not in machine.stderr + all_that_gets_out(machine, server)
    assert (SECRET.encode() in contents(machine.store / "store.sqlite")) == readonly

    new = on()
    assert new.json("import", machine.work / "old")["added"] == 2
    assert SECRET.encode() not in contents(new.store / "store.sqlite")
