"""Runs each release and then today's code. Keys depend on the device, so fixtures cannot do."""

import io
import json
import logging
import sys
import time

import pytest

from tests.inside import INCLUDING, SEES_NAN, flush, kernel_of
from tests.release import history, programs
from tests.release.programs import BUILDS, build_all, build_one
from tools.machine import ROOT, wait_until

HITS, MISSES = ["hit"] * BUILDS, ["miss"] * BUILDS
QUICK = ("intel", "oclgrind", "nvidia")


@pytest.fixture(params=[history.FIRST, history.SIGNING])
def both(request, on, releases):
    """Makes a machine, and the variables under which it runs a release."""

    def make(*drivers, **variables):
        machine = on(*drivers, **({"PROGCACHE_STRICT": 1} | variables))
        programs.write_headers(machine)
        machine.env |= history.importing_from(ROOT, machine)
        return machine, history.importing_from(releases[request.param], machine)

    return make


def format_of(machine):
    return machine.sql("SELECT value FROM meta WHERE name = 'oldest_format'")[0][0]


@pytest.mark.slow
def test_entries_of_format_1_open_but_serve_only_once_they_are_rebuilt(both):
    machine, release = both(*QUICK)
    assert machine.call(build_all, env=release) == MISSES
    machine.wait_for_worker()
    assert machine.call(build_all, env={"PROGCACHE_READONLY": 1}) == MISSES
    assert format_of(machine) == "1"
    assert len(machine.json("list")["entries"]) == BUILDS
    assert machine.json("export", "old.bundle")["entries"] == BUILDS
    assert machine.json("warm")["failed"] == []
    assert format_of(machine) == "3"
    assert machine.call(build_all) == HITS


@pytest.mark.parametrize("door", ["build", "hooked"])
@pytest.mark.one_case
def test_an_entry_of_format_1_that_a_settings_file_has_spoilt_does_not_serve(both, door):
    machine, release = both("intel")
    fast = machine.write("fast/cl.cfg", "CL_CONFIG_USE_FAST_RELAXED_MATH = True\n").parent
    assert machine.build(SEES_NAN, door=door, cwd=fast, env=release) == (0, "miss first-seen")
    assert [machine.build(SEES_NAN, door=door) for _ in range(2)] == [
        (1, "miss old-entry"),
        (1, "hit"),
    ]


@pytest.mark.parametrize("driver", ["intel", "pocl", "oclgrind"])
@pytest.mark.one_case
def test_the_last_releases_entries_hit_and_it_reads_todays_shared(on, releases, tmp_path, driver):
    machine, other = on(driver, PROGCACHE_REMOTE=tmp_path), on(driver)
    release = history.importing_from(releases[history.LAST], machine)
    for each in (machine, other):
        programs.write_headers(each)
    assert machine.call(build_all, env=release) == MISSES
    machine.cli("export", "app.bundle", env=release)
    assert machine.call(build_all) == HITS
    bundled = {"PROGCACHE_BUNDLES": machine.work / "app.bundle", "PROGCACHE_READONLY": 1}
    assert other.call(build_all, env=bundled) == HITS
    assert other.call(build_all, env={"PROGCACHE_REMOTE": tmp_path}) == HITS
    assert machine.call(build_all, 10) == MISSES
    machine.cli("export", "app.bundle")
    machine.cli("wait")
    for shared in (bundled, {"PROGCACHE_REMOTE": tmp_path}):
        new_store = {"PROGCACHE_DIR": other.home / "the-releases-store"}
        assert other.call(build_all, 10, env=release | shared | new_store) == HITS


def test_a_store_of_format_2_says_the_same_in_place_and_migrated(on, releases):
    def reports(**options):
        stats = machine.json("stats", **options)
        counts = {name: stats[name] for name in ("entries", "pending", "uploads")}
        counts |= {n: stats["modules"]["tests"][n] for n in ("entries", "size_bytes", "hits")}
        return counts, machine.json("list", **options), machine.json("explain", **options)

    machine = on(*QUICK, PROGCACHE_BACKGROUND=0)
    release = history.importing_from(releases[history.LAST], machine)
    for number in (1, 2):
        machine.write("v.h", f"#define V {number}\n")
        machine.build(INCLUDING, door="hooked", env=release)
    machine.build(f"{INCLUDING}\n// edited", door="hooked", env=release)
    machine.build(INCLUDING, door="hooked", env=release)
    machine.cli("wait", env=release)
    for rank, due in enumerate((0, -1, time.time())):
        some = "SELECT key, 'upload elsewhere', 1, ? FROM entries ORDER BY key LIMIT 1 OFFSET ?"
        machine.sql(f"INSERT INTO tasks {some}", due, rank)
    machine.sql("INSERT INTO meta VALUES ('upload elsewhere', 'it is down')")
    said = reports(env=release)
    assert [len(event["diff"]) for event in said[2]["events"]] == [2, 3, 0]
    assert all(event["where"] for event in said[2]["events"]) and said[0]["uploads"] == 3

    assert reports(env={"PROGCACHE_READONLY": 1}) == said and format_of(machine) == "2"
    assert reports() == said and format_of(machine) == "3"
    tasks = machine.sql("SELECT state, problem FROM tasks ORDER BY key")
    assert tasks == [(state, "it is down") for state in ("awaited", "sent", "waiting")]
    assert machine.sql("SELECT status, count FROM modules") == [("hit", 1)]
    sources = machine.sql("SELECT source, ingredients FROM entries")
    assert all(source == json.loads(ingredients)["source"] for source, ingredients in sources)


def test_a_program_goes_on_from_format_2_to_format_3_with_its_first_miss(on, releases):
    def app():
        results = [build_one(1), build_one(2), build_one(2)]
        flush()
        return results

    machine = on(*QUICK, PROGCACHE_STRICT=1)
    machine.call(build_one, 1, env=history.importing_from(releases[history.LAST], machine))
    machine.wait_for_worker()
    assert machine.call(app) == [(1, "hit"), (2, "miss source-changed"), (2, "hit")]
    assert format_of(machine) == "3" and machine.stats("hits", "misses") == (2, 2)


def test_a_python_without_alembic_hits_in_an_old_store_and_says_how_to_update_it(on, releases):
    def app():
        sys.modules["alembic"] = None
        logging.basicConfig(stream=(log := io.StringIO()))
        return build_one(1), build_one(2), log.getvalue()

    machine = on(*QUICK)
    machine.call(build_one, 1, env=history.importing_from(releases[history.LAST], machine))
    machine.wait_for_worker()
    hit, other, warning = machine.call(app)
    assert (hit, other) == ((1, "hit"), (2, "bypass store-unusable"))
    assert "run `progcache stats` once" in warning
    machine.cli("stats")
    assert machine.call(app)[1:] == ((2, "miss source-changed"), "")


@pytest.mark.long
def test_the_last_release_goes_on_using_a_migrated_database(on, releases, server):
    remote = {"PROGCACHE_REMOTE": server.url(server.new_database())}
    old, new = on(*QUICK, **remote), on(*QUICK, **remote)
    release = history.importing_from(releases[history.LAST], old)
    old.cli("remote", "init", env=release)
    for number in (1, 2):  # before the migration, and after it
        old.call(build_one, number, env=release)
        old.cli("wait", env=release)
        new.call(build_one, 10 + number)
        new.cli("wait")
        assert new.json("remote", "stats")["entries"] == 2 * number
        new.cli("remote", "init")


@pytest.mark.long
def test_a_release_refuses_todays_store_and_leaves_it_whole(both):
    machine, release = both(*QUICK, PROGCACHE_STRICT=0)
    machine.call(build_one, 1)
    machine.call(flush)
    assert machine.call(build_one, 1, env=release) == (1, "bypass store-too-new")
    assert machine.call(build_one, 1) == (1, "hit")


@pytest.mark.long
def test_a_releases_bundle_and_shared_store_open_and_take_new_entries(both, on, server):
    machine, release = both(*QUICK)
    remote = {"PROGCACHE_REMOTE": server.url(server.new_database())}
    machine.call(build_all, env=release)
    machine.cli("export", "--recipes", "app.bundle", "app", env=release)
    machine.cli("remote", "init", env=release | remote)
    machine.cli("remote", "push", "[ct]*", env=release | remote)  # the other modules

    new = on(machine.driver.name, PROGCACHE_BUNDLES=machine.work / "app.bundle", **remote)
    programs.write_headers(new)
    assert new.call(build_all) == MISSES  # it uploads to a database that is still in format 1
    assert new.json("import", machine.work / "app.bundle")["present"] >= 4
    new.cli("remote", "push")

    # A build waits only a moment for the server, so on a busy machine it may not get its answer.
    def hits_on_a_new_machine():
        new.env["PROGCACHE_DIR"] += "-again"
        return new.call(build_all) == HITS

    assert any(hits_on_a_new_machine() for _ in range(3))


@pytest.mark.long
def test_a_releases_pending_recipe_is_finished(both, shared_caches):
    machine, release = both("pocl", "pocl7", **shared_caches("pocl"))
    with_headers = (0, "pending", programs.INCLUDING, "-I inc -DN=6")

    def start_the_worker():
        build_one(1)
        flush()

    left = machine.call(build_one, *with_headers, env=release | {"PROGCACHE_BACKGROUND": 0})
    assert left == (7, "miss first-seen")
    assert machine.sql("SELECT state FROM entries") == [("pending",)]
    machine.call(start_the_worker)
    wait_until(lambda: ("pending",) not in machine.sql("SELECT state FROM entries"))
    assert machine.sql("SELECT state, reason FROM entries") == [("stored", None)] * 2
    assert machine.call(build_one, *with_headers) == (7, "hit")


@pytest.mark.parametrize("prefix", ["__TI, M, E, __", "__has, _inc, lu, de"])
@pytest.mark.long
def test_an_entry_that_a_releases_scan_should_not_have_allowed_is_not_served(both, prefix):
    machine, release = both(*QUICK)
    use = "#if J4({})(<v.h>)\n#endif\n" if "has" in prefix else "constant char t[] = J4({});\n"
    code = "#define J4(a, b, c, d) a##b##c##d\n" + use.format(prefix) + kernel_of(1)
    assert machine.call(build_one, 0, "k", code, env=release) == (1, "miss first-seen")
    assert machine.call(build_one, 0, "k", code)[1].startswith("bypass")
