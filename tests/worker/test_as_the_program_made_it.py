"""The worker and `warm` use the program's driver and options, and fetch before they compile."""

import pytest

from tests.core.test_late import GENERIC, stored_code
from tests.inside import kernel_of
from tests.layer import native
from tests.worker.test_worker import NO_WORKER, killed_after_a_miss, miss


@pytest.mark.slow
def test_null_options_are_null_for_another_driver_too(on, program):
    intel, pocl = on("intel"), on("pocl", "pocl7")
    for first, second in ((intel, pocl), (pocl, intel)):
        first.cli("purge")
        second.env["PROGCACHE_DIR"] = first.env["PROGCACHE_DIR"]
        native.run(first, program("habits"), "null_options")
        assert second.json("warm")["stored"] == 1
        second.cli("run", "--require-hits", program("habits"), "null_options")


def test_the_worker_loads_a_driver_that_only_the_programs_loader_finds(pocl, program):
    native.run(pocl, program("late"), "keeping", "vanishing", **NO_WORKER)
    for icd in pocl.home.glob("vendors-*/*.icd"):
        icd.unlink()
    assert pocl.json("wait")["finished"] == 1


@pytest.mark.slow
def test_so_does_warm(on, program):
    machine = on("pocl7")  # no loader finds this one by itself
    native.run(machine, program("late"), "keeping")
    machine.sql("DELETE FROM binaries")
    machine.cli("warm", env={"OCL_ICD_VENDORS": None}, status=None)
    machine.cli("run", "--require-hits", program("late"), "keeping")


@pytest.mark.slow
def test_warm_takes_the_full_binary_for_a_program_that_asks_for_it(on, program):
    old, new = on("pocl"), on("pocl7")
    native.run(old, program("late"), "saving")
    old.cli("export", "--recipes", bundle := old.home / "old.bundle")
    assert new.json("warm", env={"PROGCACHE_BUNDLES": bundle})["stored"] == 1
    assert stored_code(new) == GENERIC


def test_warm_fetches_what_the_shared_store_has(another):
    first, second = another(), another()
    for machine in (first, second):
        machine.env["PROGCACHE_REMOTE"] = str(first.home / "shared")
        machine.write(
            "shop.py",
            "from progcache import ProgramSource, Registry\nregistry = Registry()\n"
            f"registry.add(ProgramSource('test', 'k', {kernel_of(1)!r}))",
        )
    for machine, counts in ((first, [1, 0]), (second, [0, 1])):
        summary = machine.json("warm", "--registry", "shop:registry")
        assert [summary["stored"], summary["fetched"]] == counts
    assert second.sql("SELECT origin FROM binaries") == [("fetched",)]
    assert second.build(kernel_of(1), env={"PROGCACHE_REMOTE": None}) == (1, "hit")


@pytest.mark.slow
def test_the_worker_fetches_too_but_only_what_is_trusted(on):
    first, trusting, wary = on("pocl"), on("pocl"), on("pocl", PROGCACHE_TRUSTED_KEYS="")
    for machine in (trusting, wary, first):
        machine.env["PROGCACHE_REMOTE"] = str(first.home / "shared")
        killed_after_a_miss(machine, kernel_of(1), env=NO_WORKER)
    for machine, origin in ((first, "built"), (trusting, "fetched"), (wary, "built")):
        machine.cli("wait")
        assert machine.sql("SELECT origin FROM binaries") == [(origin,)]
    assert trusting.call(miss) == (1, "hit")
