"""What must not grow with the store, and what must stay right when it is read in batches."""

import json
import random
import time

import pytest

from progcache import limits
from progcache.remote import hints
from progcache.store.write import write_record
from progcache.values.entry import digest
from tests.inside import INCLUDING, build, kernel_of, seen
from tests.store.test_size_cap import filler, store_in


def put_all(store, records):
    with store.writing() as connection:
        for record in records:
            write_record(connection, record)
    store.close()


def misses(number):
    """Returns how many steps SQLite took for a new program and for an edited header."""
    from pathlib import Path

    from progcache.store import connection

    steps, connect = [], connection.connect

    def counting(*arguments):
        made = connect(*arguments)
        made.set_progress_handler(lambda: steps.append(1), 1)
        return made

    connection.connect = counting
    Path("v.h").write_text(f"#define V {number}\n")
    return seen(build(kernel_of(number))), seen(build(INCLUDING, "-I .")), len(steps)


def test_a_miss_takes_no_more_steps_in_a_large_store(machine):
    for number in range(1, 4):
        *_, few = machine.call(misses, number)
    store = store_in(machine.store, limits.STORE_BYTES)
    model = next(store.catalog.records(each.key for each in store.catalog.queries.listing()))
    day = 86400
    machine.sql("DELETE FROM events")
    machine.stats()
    machine.sql("UPDATE entries SET last_used = last_used - ?", day)

    def like_it(number):
        key = digest(b"%d" % number)
        label = model.label._replace(key=key, name=str(number), driver="a later one")
        return model._replace(label=label, entry=model.entry.sealed(key), last_used=None)

    put_all(store, map(like_it, range(3000)))
    new, edited, many = machine.call(misses, 4)
    assert (new[0], edited) == (4, (4, "miss header-changed"))
    assert few / 2 < many < 2 * few < 3000 * 5


@pytest.mark.parametrize("size", [10, limits.BATCH_BYTES // 3])
def test_records_come_in_order_across_batches(tmp_path, monkeypatch, size):
    monkeypatch.setattr(limits, "BATCH_ROWS", 4)
    store, records = store_in(tmp_path, limits.STORE_BYTES), [filler(n, size) for n in range(9)]
    records[5] = records[5]._replace(entry=None)
    put_all(store, records)
    pairs = store.catalog.with_records(store.catalog.queries.listing(), with_recipes=True)
    found = {listed.key: record and (record.entry, record.recipe) for listed, record in pairs}
    assert found == {each.label.key: each.entry and (each.entry, each.recipe) for each in records}
    assert [each.recipe for each in store.catalog.records(found)] == [None] * 8


def test_a_push_gives_the_hints_that_a_query_for_each_key_would(tmp_path):
    store, rng, records = store_in(tmp_path, limits.STORE_BYTES), random.Random(0), []
    used = time.time() - 86400
    for number in range(200):
        used += rng.choice([0, 0, 1, 5, 5, 100])
        record = filler(number, 10)
        label = record.label._replace(driver=rng.choice("ab"))
        records.append(record._replace(label=label, last_used=used))
    put_all(store, records)
    told = {record.label.key for record in records[::3] + records[1::3]}
    found = hints.among(store.catalog, told)(record.label.key for record in records)
    expected = {key: told.intersection(store.catalog.used_after(key)) for key in told}
    assert {key: set(hints.decode(hint)) for key, hint in found.items()} == {
        key: later for key, later in expected.items() if later
    }
    assert len(found) > 50


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_list_is_json_whatever_its_length(on, count):
    machine = on()
    put_all(store_in(machine.store, limits.STORE_BYTES), (filler(n, 10) for n in range(count)))
    listed = json.loads(machine.cli("list", "--json").stdout)
    assert [entry["name"] for entry in listed["entries"]] == list(map(str, range(count)))


def test_a_push_names_a_damaged_entry_and_does_not_count_it(on, tmp_path):
    machine = on(PROGCACHE_REMOTE=str(tmp_path / "shared"))
    put_all(store_in(machine.store, limits.STORE_BYTES), (filler(n, 10) for n in range(3)))
    machine.sql("UPDATE binaries SET log = 'other' WHERE key = ?", digest(b"1"))
    said = machine.cli("remote", "push").stdout
    assert "Uploaded 2 entries; 0 already there" in said and "as it is damaged: m/1" in said
    again = machine.json("remote", "push")
    assert (again["uploaded"], again["present"], again["damaged"]) == (0, 2, ["m/1"])
