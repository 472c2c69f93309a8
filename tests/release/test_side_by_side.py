"""Runs each release and then today's code. Keys depend on the device, so fixtures cannot do."""

import pytest

import progcache
from tests.inside import WITH_DEFAULT, context, flush, kernel_of
from tests.release import history, programs
from tests.release.programs import BUILDS, build_all, build_one
from tools.machine import ROOT, wait_until

HITS, MISSES = ["hit"] * BUILDS, ["miss"] * BUILDS
QUICK = ("intel", "oclgrind", "nvidia")


@pytest.fixture(params=history.COMMITS)
def both(request, on, releases):
    """Makes a machine, and the variables under which it runs a release."""

    def make(*drivers, **variables):
        machine = on(*drivers, **({"PROGCACHE_STRICT": 1} | variables))
        programs.write_headers(machine)
        machine.env |= history.importing_from(ROOT, machine)
        return machine, history.importing_from(releases[request.param], machine)

    return make


def warm_and_build():
    with progcache.Cache() as cache:
        warmed = cache.warm(context()).result()
    return sorted(set(warmed.loaded)), warmed.compiled, list(warmed.failed), build_all()


def format_of(machine):
    return machine.sql("SELECT value FROM meta WHERE name = 'oldest_format'")[0][0]


def test_a_releases_store_hits_before_and_after_its_migration(both):
    machine, release = both(*QUICK)
    assert machine.call(build_all, env=release) == MISSES
    machine.wait_for_worker()
    assert machine.call(build_all, env={"PROGCACHE_READONLY": 1}) == HITS
    assert format_of(machine) == "1"
    assert machine.call(build_all, 10) == MISSES
    assert format_of(machine) == "2"
    loaded, compiled, failed, statuses = machine.call(warm_and_build)
    assert {"café/plain", "app/disk", "app/memory", "tests/k"} <= set(loaded)
    assert (compiled, failed, statuses) == ([], [], HITS)
    origins = "SELECT origin, count(*) FROM binaries GROUP BY origin"
    assert machine.sql(origins) == [(None, BUILDS), ("built", BUILDS)]


@pytest.mark.slow
def test_a_releases_entry_that_was_made_with_intels_options_variable_does_not_serve(both):
    machine, release = both("intel")
    added = {"OPENCL_PROGRAM_COMPILE_OPTIONS": "-D V=2"}
    options = "-I folder -D W=3 -cl-mad-enable"
    assert machine.build(WITH_DEFAULT, env=release | added) == (2, "miss first-seen")
    assert machine.build(WITH_DEFAULT, options, env=release)[0] == 1
    runs = [machine.build(WITH_DEFAULT, each) for each in (None, None, options)]
    assert runs == [(1, "miss variable-changed"), (1, "hit"), (1, "hit")]


@pytest.mark.slow
def test_a_release_refuses_todays_store_and_leaves_it_whole(both):
    machine, release = both(*QUICK, PROGCACHE_STRICT=0)
    machine.call(build_one, 1)
    machine.call(flush)
    assert machine.call(build_one, 1, env=release) == (1, "bypass store-too-new")
    assert machine.call(build_one, 1) == (1, "hit")


@pytest.mark.slow
def test_a_releases_bundle_and_shared_store_hit_and_take_new_entries(both, on, server):
    machine, release = both(*QUICK)
    remote = {"PROGCACHE_REMOTE": server.url(server.new_database())}
    machine.call(build_all, env=release)
    machine.cli("export", "--recipes", "app.bundle", "app", env=release)
    machine.cli("remote", "init", env=release | remote)
    machine.cli("remote", "push", "[ct]*", env=release | remote)  # the other modules

    new = on(machine.driver.name, PROGCACHE_BUNDLES=machine.work / "app.bundle", **remote)
    programs.write_headers(new)
    # A build waits only a moment for the server, so on a busy machine it may not get its answer.
    for _ in range(3):
        new.env["PROGCACHE_DIR"] += "-again"
        if (statuses := new.call(build_all)) == HITS:
            break
    assert statuses == HITS
    assert new.json("import", machine.work / "app.bundle")["added"] == 5
    assert new.json("remote", "push")["uploaded"] == 5  # to a database that is still in format 1


@pytest.mark.slow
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
@pytest.mark.slow
def test_an_entry_that_a_releases_scan_should_not_have_allowed_is_not_served(both, prefix):
    machine, release = both(*QUICK)
    use = "#if J4({})(<v.h>)\n#endif\n" if "has" in prefix else "constant char t[] = J4({});\n"
    code = "#define J4(a, b, c, d) a##b##c##d\n" + use.format(prefix) + kernel_of(1)
    assert machine.call(build_one, 0, "k", code, env=release) == (1, "miss first-seen")
    assert machine.call(build_one, 0, "k", code)[1].startswith("bypass")
