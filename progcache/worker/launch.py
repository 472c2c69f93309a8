"""Starting the worker and the uploader, and waiting for them."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from progcache.core.faults import Faults
from progcache.model import layers, limits, reasons
from progcache.model.errors import Fault
from progcache.model.import_path import import_path
from progcache.model.settings import Settings
from progcache.remote import destination_of, uploader_variables
from progcache.store import BUILD, Store, upload_kind

if TYPE_CHECKING:
    from progcache.store.locks import Lock

WORKER_LOCK, AHEAD_LOCK = "worker", "worker-ahead"

# The null device takes the place of a script's directory, which `command` moves to the end.
_BOOT = (
    "import os, sys; sys.path[:] = [os.devnull, *sys.argv.pop(1).split(os.pathsep)]; "
    "import {0}; {0}.main()"
)


def command(module: str, *arguments: object) -> list[str]:
    """Runs a module's `main` with our import path. It needs an `unhooked` environment."""
    from progcache.model import system

    return [system.python()[0], "-c", _BOOT.format(module), import_path(), *map(str, arguments)]


def store_in_arguments() -> Store:
    """In a process started with a store's directory and its cap. It never recreates the store."""
    return Store(Settings(sys.argv[1], int(sys.argv[2])), patient=True, create=False, located=True)


def unhooked(environment: Mapping[str, str]) -> dict[str, str]:
    from progcache.model import system

    ours = ("PROGCACHE_", "_PROGCACHE_", "PYTHONPATH", "PYTHONINSPECT", "PYTHONWARNINGS")
    kept = {name: value for name, value in environment.items() if not name.startswith(ours)}
    if kept.pop(layers.VARIABLE, None) and (others := layers.listed(environment, ours=False)):
        kept[layers.VARIABLE] = os.pathsep.join(others)
    return kept | system.python()[1]


def spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (cores or 1) - 1


def upload_lock(destination: str) -> str:
    return f"upload-{destination}"


def serve_alone(lock_name: str, kind: str, serve: Callable[[Store, Lock], None]) -> None:
    """The life of the one process of a store that takes this kind of task."""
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
            waiting = store.tasks.of_kind(kind)
            if not any(kind == BUILD or (t.ready and t.due <= time.time()) for t in waiting):
                return


class Launcher:
    def __init__(self, store: Store, remote: str | None) -> None:
        self._store = store
        self._destination, self._for_uploader = destination_of(remote), uploader_variables(remote)
        self._started: dict[str, float] = {}  # by lock

    @property
    def can_start(self) -> bool:
        """In a frozen or embedded interpreter, sys.executable would start the application again."""
        name = os.path.basename(sys.executable or "").lower()
        is_python = name.startswith(("python", "pypy")) and bool(sys.orig_argv)
        return is_python and not getattr(sys, "frozen", False)

    def start(self, builds: bool, uploads: bool) -> bool:
        """Returns whether those that are asked for were running already."""
        wanted = [("service", WORKER_LOCK)] * builds
        wanted += [("uploader", upload_lock(self._destination))] * uploads
        idle = [(module, lock) for module, lock in wanted if not self._is_running(lock)]
        for module, lock in idle if self.can_start else ():
            if time.monotonic() >= self._started.get(lock, -1e9) + limits.WORKER_START_SECONDS:
                self._started[lock] = time.monotonic()
                self._spawn(module)
        return not idle

    def run_ahead(self, identity: str, keys: Sequence[str]) -> None:
        recent = (
            time.monotonic() < self._started.get(AHEAD_LOCK, -1e9) + limits.USED_TOGETHER_SECONDS
        )
        if self.can_start and spare_cores() and not recent and not self._store.readonly:
            self._started[AHEAD_LOCK] = time.monotonic()
            self._spawn("ahead", os.getpid(), identity, self._destination, *keys)

    def flush(self, keys: Collection[str], timeout: float | None) -> bool:
        """Raises a Fault if uploads had to be put off."""
        deadline = None if timeout is None else time.monotonic() + timeout
        tasks, hurried, seen = self._store.tasks, False, time.monotonic()
        while True:
            builds = tasks.among(keys, BUILD)
            uploads = tasks.among(keys, upload_kind(self._destination))
            if not builds and not uploads:
                return True
            if not self.can_start or self._store.readonly:
                return False
            if not hurried:
                tasks.hurry(task.key for task in builds + uploads)
                hurried = True
            elif not builds and all(task.due > time.time() for task in uploads):
                tasks.check_uploads(self._destination)
            if self.start(bool(builds), bool(uploads)):
                seen = time.monotonic()
            now = time.monotonic()
            if now - seen > limits.WORKER_STARTS * limits.WORKER_START_SECONDS:
                raise Fault(reasons.WORKER_FAILED, "the worker does not start")
            if deadline is not None and now >= deadline:
                return False
            time.sleep(limits.POLL_SECONDS)

    def _is_running(self, lock: str) -> bool:
        running = self._store.is_locked(lock)
        if running:
            self._started.pop(lock, None)
        return running

    def _spawn(self, module: str, *arguments: object) -> None:
        """One that finds another at work exits."""
        from progcache.model import system

        store, environment = self._store, unhooked(os.environ)
        argv = command(f"progcache.worker.{module}", store.directory, store.max_size, *arguments)
        if module == "uploader":
            environment |= self._for_uploader
        try:
            # The program may wait for the one that runs ahead.
            system.detach(argv, environment, low_priority=module != "ahead")
        except (OSError, RuntimeError) as error:
            raise Fault(reasons.WORKER_FAILED, f"cannot start the worker: {error}") from None
