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
from progcache.store.write import Store
from progcache.system.processes import spare_cores
from progcache.values.request import is_excluded
from progcache.worker import builder, store_in_arguments
from progcache.worker.jobs import Job, RunAhead, recipe_in


def main() -> None:
    """Arguments after the store's: the program's pid, device, driver and destination; the keys."""
    program, identity, library, destination, *keys = sys.argv[3:]
    with Faults().guard(quiet=True), closing(store_in_arguments()) as store:
        processes = builder.builders_for(spare_cores())
        with store.lock(launch.AHEAD_LOCK) as lock:
            if processes and lock.acquire():
                excluded = {
                    each.key
                    for each in store.catalog.listing_of(keys)
                    if is_excluded(store.settings.exclude, f"{each.module}/{each.name}")
                }
                keys = [key for key in keys if key not in excluded]
                jobs = [partial(_job, store, key, identity, library, destination) for key in keys]
                # The program compiles too. Its share goes last, and is built here if time allows.
                its_share = jobs[:: processes + 1]
                del jobs[:: processes + 1]
                for _ in builder.run_all(
                    store,
                    jobs + its_share,
                    processes,
                    limits.WORKER_SECONDS,
                    lambda: not store.exists or not psutil.pid_exists(int(program)),
                ):
                    pass


def _job(store: Store, key: str, identity: str, library: str, destination: str) -> Job:
    """The job drops the recipe's driver variables, to use those inherited from the program."""
    recipe = recipe_in(store.catalog, key)._replace(
        identity=identity, code_variables={}, loader_variables={LIBRARY_VARIABLE: library}
    )
    if recipe.destination != destination:  # the entry is another project's, used at that time
        recipe = recipe._replace(destination="")
    return RunAhead(recipe)
