"""Work that is done in other processes: finishing entries, uploading them, and running ahead.

`core/launch.py` starts those processes. This file has what they share.
"""

import signal
import sys
from collections.abc import Callable
from contextlib import closing

from progcache import limits, settings
from progcache.core.faults import Faults
from progcache.store.queue import Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store
from progcache.system.locks import FileLock


def store_in_arguments() -> Store:
    """The first argument is the store's folder. A deleted store stays deleted."""
    return Store(settings.load(), patient=True, may_create=False, directory=sys.argv[1])


def serve_alone(lock_name: str, kind: str, serve: Callable[[Store, FileLock], None]) -> None:
    """Runs `serve` as the store's only process for this kind of task, or exits if one runs."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds, to release lock and child
    # A fault means that the store is gone or unusable. Its tasks then stay pending.
    with Faults().guard(quiet=True), closing(store_in_arguments()) as store:
        while True:
            with store.lock(lock_name) as lock:
                if not lock.acquire(10 * limits.POLL_SECONDS):  # a program may hold it briefly
                    return
                serve(store, lock)
                if not lock.is_in_place:
                    return
            # A program may have added a task and, seeing the lock held, started no other process.
            waiting = Tasks(store).of_kind(kind)
            if not any(kind == BUILD or (t.is_ready and t.is_due) for t in waiting):
                return
