"""The first release's files open without loss. `said.json` is what that release reported."""

import json
import re
import shutil
import time

import pytest

from progcache.values.entry import Entry
from progcache.values.recipe import Recipe
from tests.release import programs
from tests.release.reading import BUNDLES, FIXTURES, recipes_of, rows

# The release's recipes ended in the field `shared`, which today's reader skips.
SAID = json.loads(re.sub(r', (True|False)\]"', ']"', (FIXTURES / "said.json").read_text()))
STORE = FIXTURES / "store" / "store.sqlite"
CONTENTS = "key, checksum, kernels, log, facts, vendor_binary, machine_code"
LABELS = "key, module, name, device, device_kind, driver, state, compile_seconds, ingredients"


def known_to_the_release(ours, theirs):
    """Returns today's output without the fields that the release's output lacks."""
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return list(map(known_to_the_release, ours, theirs))
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {n: known_to_the_release(ours[n], theirs[n]) for n in ours.keys() & theirs.keys()}
    return ours


def assert_agree(ours, theirs, but=()):
    theirs = {name: value for name, value in theirs.items() if name not in but}
    assert known_to_the_release(ours, theirs) == theirs


def assert_whole(contents, count):
    assert len(contents) == count
    assert all(Entry(*parts, 0.0).is_whole(key) for key, *parts in contents)


@pytest.fixture
def upgraded(on):
    machine = on(PROGCACHE_BACKGROUND=0, PROGCACHE_STRICT=1)
    machine.store.mkdir(0o700)
    for file in STORE.parent.iterdir():
        shutil.copyfile(file, machine.store / file.name)
    return machine


def test_the_store_has_every_counter_entry_event_and_recipe(upgraded):
    # The last run's hits are only in the journal.
    assert rows(STORE, "SELECT value FROM counters WHERE name = 'hits'") == [(programs.BUILDS,)]
    stats = upgraded.json("stats")
    assert stats["hits"] == 2 * programs.BUILDS
    assert_agree(stats, SAID["stats"], but=("directory", "size_bytes"))

    listed = {entry["key"]: entry for entry in upgraded.json("list")["entries"]}
    assert len(listed) == len(SAID["list"]["entries"])
    assert {entry["state"] for entry in listed.values()} == {"stored", "pending", "failed"}
    for entry in SAID["list"]["entries"]:
        ahead = entry["last_used"] > time.time()  # the journal's times are capped at the present
        assert_agree(listed[entry["key"]], entry, but=["last_used"] * ahead)

    assert rows(STORE, "SELECT count(*) FROM events") == [(len(SAID["explain"]["events"]),)]
    assert_agree(upgraded.json("explain"), SAID["explain"])
    assert_agree(upgraded.json("verify"), SAID["verify"])
    assert recipes_of(STORE, Recipe.decode) == SAID["recipes"]

    assert_whole(upgraded.sql(f"SELECT {CONTENTS} FROM binaries"), stats["entries"])
    for query in (
        f"SELECT {CONTENTS} FROM binaries",
        f"SELECT {LABELS} FROM entries",
        "SELECT key, recipe FROM recipes",
        "SELECT key, time, reason FROM removals",
    ):
        assert sorted(upgraded.sql(query)) == sorted(rows(STORE, query)) != []


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_is_imported_whole(on, name):
    machine, bundle = on(), FIXTURES / name
    imported = {"added": programs.BUILDS, "present": 0, "too_large": 0, "evicted": 0}
    assert_agree(machine.json("import", bundle), imported)
    assert_whole(machine.sql(f"SELECT {CONTENTS} FROM binaries"), programs.BUILDS)
    for query in (f"SELECT {CONTENTS} FROM binaries", f"SELECT {LABELS} FROM entries"):
        assert sorted(machine.sql(query)) == sorted(rows(bundle, query))
    machine.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    recipes = recipes_of(machine.store / "store.sqlite", Recipe.decode)
    assert recipes == (SAID["bundled recipes"] if BUNDLES[name] else {})


def test_a_bundles_recipes_are_built_for_another_driver(on):
    machine = on("intel", "nvidia", PROGCACHE_BUNDLES=FIXTURES / "recipes.bundle")
    warmed = machine.json("warm")
    # Two had their headers in a directory of the machine that made the bundle.
    assert {each["program"] for each in warmed["skipped"]} == {"app/disk", "tests/k"}
    assert warmed["stored"] >= programs.BUILDS - 2 and warmed["failed"] == []
    programs.write_headers(machine)
    assert machine.call(programs.build_all).count("hit") == programs.BUILDS - 2


def test_the_shared_store_has_every_entry(upgraded, server):
    database = server.new_database()
    server.sql(database, (FIXTURES / "shared.sql").read_text("utf-8"))
    upgraded.env["PROGCACHE_REMOTE"] = server.url(database)
    assert_agree(upgraded.json("remote", "stats"), SAID["remote stats"])
    upgraded.cli("remote", "init")
    query = f"SELECT {CONTENTS} FROM binaries"
    assert sorted(server.sql(database, query)) == sorted(rows(FIXTURES / "plain.bundle", query))
    later = SAID["stats"]["entries"] - programs.BUILDS
    assert_agree(upgraded.json("remote", "push"), {"uploaded": later, "present": programs.BUILDS})
    assert_whole(server.sql(database, query), SAID["stats"]["entries"])
