"""PROGCACHE_OTHER_DRIVERS. No such driver is here, so c/stand_in.c plays one around Oclgrind."""

import os
import signal
import zlib

import pyopencl as cl
import pytest

from tests.inside import INCLUDING, WITH_DEFAULT, build, context, hooked, kernel_of, seen, status
from tests.layer.native import compare, counts, run, values

NAMED = {"PROGCACHE_OTHER_DRIVERS": "ARM Platform, acme platform"}


@pytest.fixture
def acme(on, make):
    machine = on("oclgrind")
    real = machine.driver.library
    linking = ("-Wl,--no-as-needed", real, f"-Wl,-rpath,{os.path.dirname(real)}")
    library = make("libacme.so", "-shared", "-fPIC", f'-DOCLGRIND="{real}"', "stand_in.c", *linking)
    machine.env |= machine.driver._replace(library=str(library)).environment(machine.home)
    return machine


def test_nothing_is_cached_unless_the_platform_is_named(acme, program):
    for others in (None, "Oclgrind,Acme"):
        asked = {"PROGCACHE_OTHER_DRIVERS": others}
        assert acme.build(kernel_of(1), env=asked) == (1, "bypass unknown-driver")
    assert values(run(acme, program("special"), "starting_a_child")) == [24]
    assert "names only ['Oclgrind', 'Acme']" in acme.cli("explain", "--json").stdout
    assert acme.stats("entries", "reasons") == (0, {"unknown-driver": 3})


def test_a_named_platform_is_cached_through_both_doors(acme, program):
    acme.env |= NAMED | {"PROGCACHE_BACKGROUND": "0"}
    for number, outcome in ((1, "miss first-seen"), (1, "hit"), (2, "miss header-changed")):
        acme.write("v.h", f"#define V {number}\n")
        assert acme.build(INCLUDING, door="hooked") == (number, outcome)
    acme.cli("stats", "--reset")
    assert compare(acme, program("special"), "header_on_the_path", OPTIONS="-I .") == [2]


def test_the_setting_may_be_in_a_file_and_without_it_no_entry_serves(acme):
    file = acme.write("config.toml", 'other_drivers = ["Acme Platform"]\n')
    found = [
        acme.build(kernel_of(1), env={"PROGCACHE_CONFIG": each}) for each in (file, file, None)
    ]
    assert [outcome for _, outcome in found] == ["miss first-seen", "hit", "bypass unknown-driver"]


def test_every_variable_counts_but_those_of_shells_and_schedulers_and_none_is_stored(acme):
    acme.env |= NAMED | {"DB_PASSWORD": "hunter2", "SLURM_JWT": "hunter2"}
    next_job = {"SLURM_JOB_ID": 7, "SHLVL": 9, "OLDPWD": "/", "XDG_SESSION_ID": 7}
    found = [
        acme.build(WITH_DEFAULT, env=each) for each in ({}, {"ACME_TUNING": "-DV=2"}, next_job)
    ]
    assert found == [(1, "miss first-seen"), (2, "miss variable-changed"), (1, "hit")]
    acme.cli("export", "--recipes", "all.bundle")
    shown = "".join(acme.cli("show", key).stdout for (key,) in acme.sql("SELECT key FROM entries"))
    recipes = [zlib.decompress(recipe) for (recipe,) in acme.sql("SELECT recipe FROM recipes")]
    stored = [path.read_bytes() for path in (*acme.store.glob("store*"), acme.work / "all.bundle")]
    assert "ACME_TUNING" in shown and len(recipes) == 2
    assert not any(b"hunter2" in each for each in (shown.encode(), *recipes, *stored))


def test_a_hidden_value_that_changed_is_the_cause_and_not_another_variants_options(acme):
    def app():
        return [seen(build(WITH_DEFAULT, f"-DV={number}"))[1] for number in (1, 2)]

    acme.call(app, env=NAMED | {"TOKEN": "a"})
    assert acme.call(app, env=NAMED | {"TOKEN": "b"})[0] == "miss variable-changed"
    details = [event["detail"] for event in acme.json("explain")["events"]]
    assert any(detail.endswith("whose values are hidden, changed") for detail in details)


@pytest.mark.parametrize("typed", ['"Acme Platform"', "x, 'ACME platform' ,y"])
def test_the_name_may_be_in_quotes(acme, typed):
    assert acme.build(kernel_of(1), env={"PROGCACHE_OTHER_DRIVERS": typed})[1] == "miss first-seen"


def test_only_plain_builds_are_cached(acme):
    def app():
        counting = hooked("__global int n;" + kernel_of("++n"), "-cl-std=CL2.0")
        compiled = cl.Program(context(), kernel_of(1)).compile()
        return seen(counting), status(compiled), seen(cl.link_program(context(), [compiled]))

    untried = "bypass untried"
    assert acme.call(app, env=NAMED) == ((1, untried), untried, (1, untried))


def test_a_killed_program_and_warm_store_nothing_wrong(acme):
    def app():
        seen(build(WITH_DEFAULT))
        os.kill(os.getpid(), signal.SIGKILL)

    acme.env |= NAMED
    acme.python(acme.script(app), status=-signal.SIGKILL, env={"ACME_TUNING": "-DV=2"})
    acme.finish_entries()
    acme.cli("warm", status=None)
    assert acme.build(WITH_DEFAULT)[0] == 1
    assert acme.build(WITH_DEFAULT, env={"ACME_TUNING": "-DV=2"}) == (2, "hit")


@pytest.mark.slow
def test_doctor_tries_such_a_driver_and_advises_the_setting(acme):
    def finding(**variables):
        found = acme.json("doctor", env=variables)
        assert found["ok"]
        return found["findings"][0]

    first = finding()
    assert first["status"] == "note"
    assert "set PROGCACHE_OTHER_DRIVERS='Acme Platform'" in first["advice"]
    assert finding(**NAMED)["status"] == "ok" and counts(acme) == (0, 0, 0)
