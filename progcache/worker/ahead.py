"""Running ahead: after a header or driver changes, compiling what a program will ask for next."""

from __future__ import annotations

import sys
from contextlib import closing
from functools import partial

import psutil

from progcache import limits
from progcache.core import launch
from progcache.core.faults import Faults
from progcache.drivers import LIBRARY_VARIABLE
from progcache.remote.urls import destination_of
from progcache.store.write import Store
from progcache.system.processes import spare_cores
from progcache.values.request import is_excluded
from progcache.worker import builder, store_in_arguments
from progcache.worker.jobs import Job


def main() -> None:
    """Arguments after the store: the program's pid, its device's identity and driver, the keys."""
    program, identity, library, *keys = sys.argv[2:]

    def is_pointless() -> bool:
        return not store.exists or not psutil.pid_exists(int(program))

    with Faults().guard(quiet=True), closing(store_in_arguments()) as store:
        processes = builder.builders_for(spare_cores())
        with store.lock(launch.AHEAD_LOCK) as lock:
            if processes and lock.acquire():
                jobs = [
                    partial(_job, store, each.key, identity, library)
                    for each in store.catalog.listing_of(keys)
                    if not is_excluded(store.settings.exclude, each.label)
                ]
                # The program compiles too. Its share goes last, and is built here if time allows.
                its_share = jobs[:: processes + 1]
                ours = [job for job in jobs if job not in its_share]
                seconds = limits.WORKER_SECONDS
                list(builder.run_all(store, ours + its_share, processes, seconds, is_pointless))


def _job(store: Store, key: str, identity: str, library: str) -> Job:
    """The job drops the recipe's driver variables, to use those inherited from the program."""
    recipe = store.catalog.recipe_to_build(key)._replace(
        identity=identity, code_variables={}, loader_variables={LIBRARY_VARIABLE: library}
    )
    if recipe.destination != destination_of(store.settings):  # it is another project's entry
        recipe = recipe._replace(destination="")
    return Job(recipe, is_a_guess=True)
