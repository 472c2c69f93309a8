"""We delete or replace only what we can show that we made, and what we make is private."""

import os
import shutil
import socket
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

import progcache
from progcache.store import location
from progcache.store.files import ALL_FILES, MARKER
from tests.inside import build, kernel_of
from tests.release.reading import FIXTURES
from tools.machine import wait_until, workers_of
from tools.stress import strangers


def modes_in(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir() if path.is_file()}


def test_a_projects_files_outlast_damage_a_repair_and_a_purge(machine):
    (others := strangers.Strangers()).strew(machine.store, strangers.IN_THE_STORE)
    assert machine.build(kernel_of(1)) == (1, "miss first-seen")
    wait_until(lambda: not workers_of(machine.store))
    (machine.store / "store.sqlite").write_bytes(b"junk" * 5000)
    assert machine.build(kernel_of(1)) == (1, "miss damaged-store")
    machine.cli("purge", "--older-than", "0")
    assert not (machine.store / "progcache-damaged.sqlite").exists()
    assert others.touched() == []


def test_files_with_our_very_names_are_left_alone(machine):
    names = [name for name in (*ALL_FILES, MARKER) if name.startswith("progcache-")]
    (others := strangers.Strangers()).strew(machine.store, dict.fromkeys(names, b"mine\n" * 9000))
    machine.env["PROGCACHE_MAX_SIZE"] = "400KiB"  # so that a journal of that size is full
    assert machine.build(kernel_of(1)) == (1, "miss first-seen")
    assert machine.build(kernel_of(1)) == (1, "hit")
    wait_until(lambda: not workers_of(machine.store))
    machine.sql("DROP TABLE binaries")
    assert machine.build(kernel_of(1)) == (1, "miss damaged-store")
    machine.cli("purge")
    assert others.touched() == []


@pytest.mark.parametrize("kind", ["database", "text", "log"])
def test_another_programs_file_under_our_databases_name_is_left_alone(machine, kind):
    machine.store.mkdir()
    path = machine.store / ("store.sqlite-wal" if kind == "log" else "store.sqlite")
    if kind == "database":
        with closing(sqlite3.connect(path)) as database:
            database.executescript("CREATE TABLE orders (item); INSERT INTO orders VALUES (1)")
    else:
        for each in (path, machine.store / "README"):
            each.write_text("what the shop has in store\n" * 100)
    before = path.read_bytes()
    assert machine.build(kernel_of(1)) == (1, "bypass store-unusable")
    assert len(machine.warnings) == 1 and "not a file of progcache's" in machine.warnings[0]
    for command in ("purge", "verify --repair"):
        done = machine.cli(*command.split(), status=None)  # with only a log there is no store
        assert "not a file of progcache's" in done.stderr or "0 entries" in done.stdout
    assert path.read_bytes() == before


def test_junk_of_unknown_origin_is_moved_but_never_removed(machine):
    machine.store.mkdir()
    (machine.store / "store.sqlite").write_bytes(b"junk" * 5000)
    assert machine.build(kernel_of(1)) == (1, "miss damaged-store")
    machine.cli("purge")
    assert [path.read_bytes() for path in machine.store.glob("store.sqlite.*")] == [b"junk" * 5000]


@pytest.mark.parametrize("is_on_network", [True, False])
def test_of_an_unseen_host_only_its_store_goes(tmp_path, monkeypatch, is_on_network):
    hosts = tmp_path / "hosts"
    (others := strangers.Strangers()).strew(hosts, {"old/notes": b"x", "shop/store.sqlite": b"x"})
    os.utime(shutil.copy(FIXTURES / "store" / "store.sqlite", hosts / "old"), (0, 0))
    if is_on_network:
        monkeypatch.setattr(location, "mount_table", lambda: b"filer:/ / nfs rw 0 0\n")
        monkeypatch.setattr(socket, "gethostname", lambda: "here")
    cache = progcache.Cache(tmp_path if is_on_network else hosts / "here")
    assert cache.purge(older_than="30d").hosts == ["old"] * is_on_network
    assert (hosts / "old" / "store.sqlite").exists() != is_on_network
    assert others.touched() == []


def test_the_store_is_private_in_a_folder_that_anyone_reads(machine):
    def app():
        build(kernel_of(1))
        return modes_in(Path(os.environ["PROGCACHE_DIR"]))  # with SQLite's log, which is open

    machine.store.mkdir(0o755)
    assert machine.call(app, umask=0) == {0o600}


def test_an_old_store_becomes_private(on):
    machine = on()
    machine.store.mkdir(0o755)
    shutil.copyfile(FIXTURES / "store" / "store.sqlite", machine.store / "store.sqlite")
    (machine.store / "store.sqlite").chmod(0o644)
    machine.cli("stats")
    assert modes_in(machine.store) == {0o600}
