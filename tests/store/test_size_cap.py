"""The size cap, purging, and settings as people type them."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import timedelta

import pytest

import progcache
from progcache import limits, settings, unpatched
from progcache.settings import parsers
from progcache.store import history
from progcache.store.journal import count_build, journal_line
from progcache.store.write import Store
from progcache.values.entry import Entry, digest
from progcache.values.record import Label, Record
from tests.inside import build, kernel_of, seen


def store_in(directory, cap):
    return Store(settings.Settings(directory=str(directory), max_size=cap))


def on_disk(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def filler(number, size):
    key = digest(b"%d" % number)
    entry = Entry("", b"k", b"", b"{}", os.urandom(size), b"", 0.1).sealed(key)
    return Record(Label(key, "m", str(number), "d", "d", "d", "{}"), entry, os.urandom(size // 4))


def test_the_cap_holds_on_disk_after_every_write(tmp_path):
    store, rng = store_in(tmp_path, 2_000_000), random.Random(0)
    favourite = filler(0, 50_000)
    store.put(favourite)
    for number in range(1, 150):
        store.put(filler(number, rng.choice([1000, 40_000, 300_000])))
        for _ in range(40):
            count_build(store.reader, journal_line("hit", "", [favourite.label.key]))
        assert on_disk(tmp_path) <= 2_000_000
    assert store.reader.fetch(favourite.label.key) == favourite.entry
    assert store.reader.fetch(filler(1, 0).label.key) is None
    assert on_disk(tmp_path) > 1_000_000
    assert progcache.Cache(tmp_path).stats().hits == 149 * 40


def test_each_hit_counts_once_although_writes_fail_as_the_journal_is_renamed(tmp_path):
    store, rng = store_in(tmp_path, 400_000), random.Random(0)
    store.put(used := filler(0, 1000))
    for _ in range(60):
        for _ in range(20):
            count_build(store.reader, journal_line("hit", "", [used.label.key]))
        for fails in (rng.random() < 0.7, False):
            with suppress(ZeroDivisionError), store.writer.transaction(wait=True) as connection:
                history.fold_journal(connection, str(tmp_path), 2000)
                assert 1 / (not fails)
    assert (tmp_path / "progcache-uses.log.old").exists()
    assert progcache.Cache(tmp_path).stats().hits == 60 * 20


def test_the_least_recently_used_program_goes_first(machine):
    def app():
        def big(number):
            table = ",".join(map(str, random.Random(number).sample(range(10**9), 10_000)))
            code = f"constant int t[] = {{{table}}};\n{kernel_of(f'{number} + !t[*out & 1]')}"
            return seen(build(code, name=str(number)))

        for number in range(1, 12):
            big(0), big(number)
        return big(0), big(11), big(1)

    results = machine.call(app, env={"PROGCACHE_MAX_SIZE": "1 mb"})
    assert results == ((0, "hit"), (11, "hit"), (1, "miss evicted"))
    assert on_disk(machine.store) <= 1_000_000
    assert machine.json("explain")["events"][0]["detail"].startswith("evicted on ")


def test_looking_with_a_smaller_cap_evicts_nothing(on):
    machine = on(PROGCACHE_MAX_SIZE="300k")
    store = store_in(machine.store, 1 << 30)
    for number in range(20):
        store.put(filler(number, 50_000))
    for words in (["stats"], ["purge", "--dry-run"], ["purge", "other/*"], ["export", "all"]):
        machine.cli(*words)
    assert machine.stats("entries") == (20,)

    small = on(PROGCACHE_MAX_SIZE="300k")
    imported = small.json("import", machine.work / "all")
    assert small.stats("entries") == (20 - imported["evicted"],) < (5,)


def test_a_cap_without_its_unit_loses_nothing(machine):
    machine.build(kernel_of(1))
    machine.env["PROGCACHE_MAX_SIZE"] = "500"
    assert machine.build(kernel_of(2)) == (2, "bypass store-unusable")
    assert len(machine.warnings) == 1 and "500 bytes" in machine.warnings[0]
    assert machine.build(kernel_of(1)) == (1, "hit")


def test_with_no_driver_nothing_counts_as_stale(machine, on):
    machine.build(kernel_of(1))
    refused = on(PROGCACHE_DIR=machine.store).cli("purge", "--stale", status=1)
    assert "no OpenCL driver" in refused.stderr and machine.stats("entries") == (1,)


def test_an_entry_larger_than_the_cap_is_a_bypass(machine):
    code = f"// {random.Random(0).randbytes(200_000).hex()}\n{kernel_of(1)}"
    assert machine.build(code, env={"PROGCACHE_MAX_SIZE": "250kB"}) == (1, "bypass too-large")


def test_purge_gives_the_space_back_beside_an_open_store(tmp_path):
    store, cache = store_in(tmp_path, 1 << 30), progcache.Cache(tmp_path)
    for number in range(20):
        store.put(filler(number, 200_000)._replace(last_used=1.0 if number < 5 else None))
    assert cache.purge(dry_run=True).entries == cache.stats().entries == 20
    assert cache.purge(older_than="30d").entries == 5
    assert cache.purge("m/1?").entries == 10
    assert cache.purge().entries == 5
    assert on_disk(tmp_path) < 200_000
    assert store.reader.fetch(filler(19, 0).label.key) is None


def test_purge_outwaits_a_writer_that_a_build_would_give_up_on(tmp_path):
    store = store_in(tmp_path, 1 << 30)
    store.put(filler(0, 1000))
    with ThreadPoolExecutor() as threads:
        with store.writing():
            purging = threads.submit(progcache.Cache(tmp_path).purge)
            wait([purging], timeout=limits.STORE_WAIT_SECONDS + 1)
        assert purging.result().entries == 1


@pytest.mark.slow
def test_purge_stale_takes_only_other_versions_of_the_drivers_that_are_here(on):
    out_of_sight, old, new = on("oclgrind"), on("pocl"), on("pocl7")
    for machine in (out_of_sight, old, new):
        machine.env |= {"PROGCACHE_DIR": new.store, "PROGCACHE_BACKGROUND": 0}
        machine.call(lambda: bool(build(kernel_of(1))))
    # The system's loader finds only the old PoCL. The new one is still installed, as in conda.
    assert old.json("purge", "--stale", env={"OCL_ICD_VENDORS": None})["entries"] == 0
    assert new.json("purge", "--stale")["entries"] == 1
    left = [entry["device"] for entry in new.json("list")["entries"]]
    assert len(left) == 2 and "oclgrind" in str(left) and "pocl cpu 7" in str(left)


def test_a_clock_that_was_ahead_leaves_no_entry_that_outlasts_all_others(tmp_path, monkeypatch):
    store, real = store_in(tmp_path, 1_000_000), time.time
    monkeypatch.setattr(unpatched.time, "time", lambda: real() + 365 * 86400)
    for number in range(20):
        store.put(filler(number, 50_000))
    monkeypatch.undo()
    count_build(store.reader, journal_line("hit", "", [used := filler(12, 0).label.key]))
    for record in (new := [filler(number, 50_000) for number in range(20, 28)]):
        store.put(record)
    assert all(store.reader.fetch(key) for key in (used, *(record.label.key for record in new)))
    assert not store.reader.fetch(filler(13, 0).label.key)


@pytest.mark.parametrize(
    ("text", "size"),
    [("500MB", 5e8), (" 2 gib ", 2 << 30), ("1.5G", 3 << 29), ("4096", 4096), ("10 Kb", 1e4)],
)
def test_sizes(text, size):
    assert parsers.parse_size(text, "size") == size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("30d", 2592000), ("2 Weeks", 1209600), ("1.5H", 5400), ("0", 0), (timedelta(minutes=1), 60)],
)
def test_durations(text, seconds):
    assert parsers.parse_duration(text, "age") == seconds


@pytest.mark.parametrize("text", ["30", "soon", "-1d", "1 month", "", "3M"])
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(progcache.Error, match=r"not a duration|minutes or months"):
        parsers.parse_duration(text, "age")


@pytest.mark.parametrize(("text", "meaning"), [("TRUE", True), (" Off\r", False), ("", False)])
def test_yes_and_no(monkeypatch, text, meaning):
    monkeypatch.setenv("PROGCACHE_STRICT", text)
    assert settings.load().strict is meaning


@pytest.mark.parametrize(
    "setting",
    [
        "MAX_SIZE=lots",
        "MAX_SIZE=1,5G",
        "MAX_SIZE=0",
        "STRICT=maybe",
        "LOG=loud",
        "REMOTE=mysql://a",
    ],
)
def test_a_bad_setting_is_named(monkeypatch, setting):
    name, _, text = setting.partition("=")
    monkeypatch.setenv(f"PROGCACHE_{name}", text)
    with pytest.raises(progcache.Error, match=f"PROGCACHE_{name}"):
        progcache.Cache()
