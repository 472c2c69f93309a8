"""After an invalidation, other processes compile what the program will ask for next."""

import os
import time
from pathlib import Path

import pytest

from progcache.system.processes import spare_cores
from tests.inside import KERNEL, build, flush, kernel_of, seen
from tools.machine import workers_of

pytestmark = pytest.mark.skipif(not spare_cores(), reason="needs a second core")


def app(wait=False):
    store, results = Path(os.environ["PROGCACHE_DIR"]), []
    for number in range(4):
        code = f'#include "v.h"\n{KERNEL.replace("V", f"V + {number}")}'
        results.append(seen(build(code if number != 2 else kernel_of(0), name=str(number))))
        while wait and not number and running_ahead(store):
            time.sleep(0.05)
    flush()
    return results, running_ahead(store)


def running_ahead(store):
    return any("worker.ahead" in str(each.info["cmdline"]) for each in workers_of(store))


@pytest.fixture
def filled(on):
    machine = on("nvidia", "intel")
    machine.write("v.h", "#define V 10\n")
    first = "miss first-seen"
    assert machine.call(app) == ([(10, first), (11, first), (0, first), (13, first)], False)
    return machine


def test_after_an_edit_to_a_shared_header_the_later_builds_hit(filled):
    filled.write("v.h", "#define V 20\n")
    later = [(21, "hit"), (0, "hit"), (23, "hit")]
    assert filled.call(app, True)[0] == [(20, "miss header-changed"), *later]
    assert filled.call(app) == ([(20, "hit"), *later], False)

    filled.write("v.h", "#define V 30\n")
    results, _ = filled.call(app, True, env={"PROGCACHE_BACKGROUND": 0})
    assert [status for _, status in results].count("miss header-changed") == 3


def test_after_a_change_of_driver_too_even_in_a_race_with_the_program(filled, on):
    for wait in (True, False):
        new = on("oclgrind", "pocl", PROGCACHE_DIR=filled.store)
        results, _ = new.call(app, wait, cwd=filled.work)
        assert [value for value, _ in results] == [10, 11, 0, 13]
        if wait and not new.driver.is_pocl:
            assert [status for _, status in results] == ["miss driver-changed", *["hit"] * 3]
        filled.sql("DELETE FROM entries WHERE device_kind NOT LIKE ?", f"{filled.driver.name}%")
