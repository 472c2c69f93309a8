import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest

import progcache
from progcache.bundles import transfer
from tests.harness import WITHOUT_PRIVILEGE
from tests.inside import build, context, kernel_of, seen
from tests.remote.test_object_stores import pauses_are_over
from tests.store.test_size_cap import filler, store_in
from tools.machine import wait_until


def miss():
    return seen(build(kernel_of(1)))


@pytest.fixture
def bundle(machine):
    machine.build(kernel_of(1))
    machine.cli("export", "my app.bundle")
    return machine.work / "my app.bundle"


def test_export_finishes_what_is_pending_and_a_new_machine_hits(major, on):
    major.call(miss, env={"PROGCACHE_BACKGROUND": 0})
    assert major.json("export", "app.bundle")["entries"] == 1
    new = on(major.driver.name, PROGCACHE_BUNDLES=major.work / "app.bundle")
    assert new.call(miss) == (1, "hit")
    assert new.stats("hits", "entries") == (1, 0)


def test_a_bundle_is_read_in_place_with_no_home_and_no_write(bundle, another):
    before = bundle.read_bytes()
    bundle.chmod(0o444)
    bundle.parent.chmod(0o555)
    new = another(
        PROGCACHE_BUNDLES=bundle, PROGCACHE_DIR=None, XDG_CACHE_HOME=None, HOME="/proc/no"
    )

    def app():
        return progcache.outcome(build(kernel_of(1))).status

    assert new.call(app, prefix=WITHOUT_PRIVILEGE) == "hit"
    assert new.warnings == []
    assert list(bundle.parent.iterdir()) == [bundle] and bundle.read_bytes() == before
    bundle.parent.chmod(0o755)


def test_a_bundle_in_a_packages_data(bundle, another):
    new = another()
    shutil.copy(bundle, new.write("shop/__init__.py", "").with_name("kernels.bundle"))

    def app():
        from importlib.resources import files

        cache = progcache.Cache(bundles=[files("shop") / "kernels.bundle"])
        return seen(cache.build(context(), progcache.ProgramSource("test", "k", kernel_of(1))))

    path = os.pathsep.join([str(new.work), new.env["PYTHONPATH"]])
    assert new.call(app, env={"PYTHONPATH": path}) == (1, "hit")


def test_import_merges_several_drivers_and_twice_changes_nothing(on):
    first, second, new = on("oclgrind"), on("intel"), on("intel")
    for machine in (first, second):
        machine.build(kernel_of(1))
        machine.build(kernel_of(2), door="hooked")
        assert machine.json("export", "b", "test/*")["entries"] == 1
    bundles = (first.work / "b", second.work / "b")
    assert new.json("import", *bundles)["added"] == 2
    before = new.sql("SELECT * FROM entries")
    assert new.json("import", *bundles) == {"added": 0, "present": 2, "too_large": 0, "evicted": 0}
    assert new.sql("SELECT * FROM entries") == before
    assert new.call(miss) == (1, "hit")


def test_source_goes_into_a_bundle_only_when_asked(machine, bundle, on):
    machine.cli("export", "--recipes", "with.bundle")
    for path, stored in ((bundle, 0), (machine.work / "with.bundle", 1)):
        other = on("pocl", PROGCACHE_BUNDLES=path)
        assert other.json("warm")["stored"] == stored
    assert other.call(miss) == (1, "hit")


def spoil(bundle, how):
    data = bundle.read_bytes()
    if how == "is too new":
        with closing(sqlite3.connect(bundle)) as database, database:
            database.execute("UPDATE meta SET value = '99'")
    elif how == "does not exist":
        bundle.unlink()
    else:
        changed = data.replace(b'"attributes"', b'"attribuxes"')
        bundle.write_bytes(b"hello\n" * 99 if how == "is not a bundle" else changed)


@pytest.mark.parametrize("how", ["is damaged", "is too new", "is not a bundle", "does not exist"])
@pytest.mark.slow
def test_a_bad_bundle_is_refused_by_import_and_skipped_by_builds(bundle, another, how):
    good = shutil.copy(bundle, bundle.with_name("good"))
    spoil(bundle, how)
    new = another(PROGCACHE_BUNDLES=bundle)
    assert how in new.cli("import", good, bundle, status=1).stderr
    assert not new.store.exists()
    assert new.call(miss) == (1, "miss first-seen")
    assert len(new.warnings) == 1 and how in new.warnings[0]


def test_export_overwrites_only_a_bundle(machine, bundle):
    machine.cli("export", bundle)
    notes = machine.write("notes.txt", "precious")
    assert "not a bundle" in machine.cli("export", notes, status=1).stderr
    assert notes.read_text() == "precious"
    assert "cannot write" in machine.cli("export", "absent/b", status=1).stderr


def test_a_miss_is_compared_with_the_bundles_entries(bundle, another):
    new = another(PROGCACHE_BUNDLES=bundle)
    assert new.build(kernel_of(1), "-DN=2") == (1, "miss options-changed")


def test_an_export_keeps_what_the_bundle_had(bundle, another, on):
    def app():
        return [seen(build(kernel_of(number))) for number in (1, 2)]

    bundle.chmod(0o600)
    assert on().json("export", bundle)["entries"] == 1
    new = another(PROGCACHE_BUNDLES=bundle)
    assert new.call(app) == [(1, "hit"), (2, "miss source-changed")]
    exported = new.json("export", bundle)
    assert (exported["entries"], exported["kept"], bundle.stat().st_mode & 0o777) == (2, 1, 0o600)
    assert another(PROGCACHE_BUNDLES=bundle).call(app) == [(1, "hit"), (2, "hit")]


@pytest.mark.parametrize("how", ["is damaged", "is too new", "holds source text"])
def test_an_export_leaves_a_bundle_that_it_cannot_keep_whole(machine, bundle, how):
    machine.cli("export", "--recipes", bundle) if "source" in how else spoil(bundle, how)
    before = bundle.read_bytes()
    assert how in machine.cli("export", bundle, status=1).stderr
    assert bundle.read_bytes() == before


def test_exports_that_run_together_lose_nothing(tmp_path):
    stores = [store_in(tmp_path / str(number), 1 << 30) for number in range(6)]
    for number, store in enumerate(stores):
        store.put(filler(number, 1000))
    export = partial(
        transfer.export, path=tmp_path / "b", pattern="*", with_recipes=False, signer=None
    )
    with ThreadPoolExecutor(6) as threads:
        assert sorted(each.entries for each in threads.map(export, stores)) == [1, 2, 3, 4, 5, 6]
    assert not list(tmp_path.glob("*.lock"))


def test_a_bundle_that_comes_late_is_used(bundle, another):
    def app():
        first = seen(build(kernel_of(2)))
        shutil.copy(bundle, "late")
        wait_until(pauses_are_over)
        return first, miss()

    new = another(PROGCACHE_BUNDLES="late")
    assert new.call(app) == ((2, "miss first-seen"), (1, "hit"))


def test_odd_and_long_paths(bundle, another):
    odd = shutil.copy(bundle, bundle.with_name("50%25 #1? é"))
    assert another(PROGCACHE_BUNDLES=odd).call(miss) == (1, "hit")
    (deep := bundle.parent.joinpath(*["d" * 200] * 3)).mkdir(parents=True)
    new = another(PROGCACHE_BUNDLES=shutil.copy(bundle, deep))
    assert new.call(miss) == (1, "miss first-seen")
    assert "bytes, and SQLite takes 504" in new.warnings[0]


@pytest.mark.slow
def test_an_entry_keeps_its_age_through_a_bundle(machine, another):
    machine.build(kernel_of(1))
    machine.build(kernel_of(2), door="hooked")
    machine.cli("stats")  # folds the uses in
    machine.sql("UPDATE entries SET last_used = last_used - 40 * 86400 WHERE module = 'test'")
    machine.cli("export", "b")
    new = another()
    new.cli("import", machine.work / "b")
    assert "Removed 1 entry unused for 30 days" in new.cli("purge", "--older-than", "30d").stdout
    assert [entry["module"] for entry in new.json("list")["entries"]] == ["tests"]
    assert "unused for 1 minute " in new.cli("purge", "--older-than", "1m").stdout


@pytest.mark.slow
def test_doctor_says_when_a_bundle_has_nothing_for_this_machine(on):
    maker = on("oclgrind")
    maker.build(kernel_of(1))
    maker.cli("export", "b")
    for driver, status in (("oclgrind", "ok"), ("intel", "note")):
        *_, check = on(driver, PROGCACHE_BUNDLES=maker.work / "b").json("doctor")["findings"]
        assert check["status"] == status
    assert "nothing for the devices here" in check["detail"]
