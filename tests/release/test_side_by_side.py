"""Runs each release and then today's code. Keys depend on the device, so fixtures cannot do."""

import pytest

from tests.inside import SEES_NAN, flush, kernel_of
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


def test_entries_of_format_1_open_but_serve_only_once_they_are_rebuilt(both):
    machine, release = both(*QUICK)
    assert machine.call(build_all, env=release) == MISSES
    machine.wait_for_worker()
    assert machine.call(build_all, env={"PROGCACHE_READONLY": 1}) == MISSES
    assert format_of(machine) == "1"
    assert len(machine.json("list")["entries"]) == BUILDS
    assert machine.json("export", "old.bundle")["entries"] == BUILDS
    assert machine.json("warm")["failed"] == []
    assert format_of(machine) == "2"
    assert machine.call(build_all) == HITS


@pytest.mark.parametrize("door", ["build", "hooked"])
def test_an_entry_of_format_1_that_a_settings_file_has_spoilt_does_not_serve(both, door):
    machine, release = both("intel")
    fast = machine.write("fast/cl.cfg", "CL_CONFIG_USE_FAST_RELAXED_MATH = True\n").parent
    assert machine.build(SEES_NAN, door=door, cwd=fast, env=release) == (0, "miss first-seen")
    assert [machine.build(SEES_NAN, door=door) for _ in range(2)] == [
        (1, "miss old-entry"),
        (1, "hit"),
    ]


@pytest.mark.parametrize("driver", ["intel", "pocl", "oclgrind"])
def test_the_last_releases_entries_hit_and_it_reads_todays(on, releases, tmp_path, driver):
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
    assert machine.call(build_all, 10, env=release) == HITS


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
