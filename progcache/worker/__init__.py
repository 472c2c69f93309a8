"""Work that is done in other processes: finishing entries, uploading them, and running ahead.

`core/launch.py` starts those processes. This file has what they share.
"""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import closing

from progcache import limits, settings
from progcache.core.faults import Faults
from progcache.store.queue import Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store
from progcache.system.locks import Lock


def store_in_arguments() -> Store:
    """The first two arguments are the store's folder and its cap. A deleted store stays deleted."""
    chosen = settings.load(max_size=int(sys.argv[2]))
    return Store(chosen, patient=True, may_create=False, directory=sys.argv[1])


def serve_alone(lock_name: str, kind: str, serve: Callable[[Store, Lock], None]) -> None:
    """The life of the one process of a store that takes this kind of task."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that its lock and child go with it
    # A fault means that the store is gone or unusable. Whatever is pending stays so.
    with Faults().guard(quiet=True), closing(store_in_arguments()) as store:
        while True:
            with store.lock(lock_name) as lock:
                if not lock.acquire(10 * limits.POLL_SECONDS):  # a program may be testing it
                    return
                serve(store, lock)
                if not lock.is_in_place:
                    return
            # A program that saw our lock a moment ago is counting on us.
            waiting = Tasks(store).of_kind(kind)
            if not any(kind == BUILD or (t.ready and t.due <= time.time()) for t in waiting):
                return
