"""Starting the worker and the uploader, and waiting for them."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from progcache.core.faults import Faults
from progcache.model import layers, limits, reasons, settings
from progcache.model.backoff import Backoff
from progcache.model.errors import Fault
from progcache.model.import_path import import_path
from progcache.remote import destination_of, has_expiring_token, uploader_variables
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
    chosen = settings.Settings(sys.argv[1], int(sys.argv[2]), trusted_keys=settings.trusted_keys())
    return Store(chosen, patient=True, create=False, located=True)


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
    import signal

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
            waiting = store.tasks.of_kind(kind)
            if not any(kind == BUILD or (t.ready and t.due <= time.time()) for t in waiting):
                return


class _Start:
    """Our last start of the worker, or of an uploader."""

    def __init__(self) -> None:
        self.keys: set[str] = set()  # that were waiting for it
        self.pause = Backoff(limits.WORKER_START_SECONDS)


class Launcher:
    def __init__(self, store: Store, remote: str | None) -> None:
        self._store = store
        self._destination, self._for_uploader = destination_of(remote), uploader_variables(remote)
        self._has_expiring_token = bool(remote and has_expiring_token(remote))
        self._starts: dict[str, _Start] = {}  # by kind of task
        self._ran_ahead = float("-inf")

    @property
    def can_start(self) -> bool:
        """In a frozen or embedded interpreter, sys.executable would start the application again."""
        name = os.path.basename(sys.executable or "").lower()
        is_python = name.startswith(("python", "pypy")) and bool(sys.orig_argv)
        return is_python and not getattr(sys, "frozen", False)

    def start(self, builds: bool, uploads: bool) -> None:
        """Those that are asked for, unless they are running."""
        if builds and self.can_start:
            self._start("service", WORKER_LOCK, BUILD)
        if uploads and self.can_start:
            lock, kind = upload_lock(self._destination), upload_kind(self._destination)
            if kind not in self._starts and (
                self._has_expiring_token or self._store.tasks.upload_problem(self._destination)
            ):  # an earlier program's uploader has that program's credentials, and ours are newer
                self._store.lock(lock).take_away()
            self._start("uploader", lock, kind)

    def run_ahead(self, identity: str, keys: Sequence[str]) -> None:
        recent = time.monotonic() < self._ran_ahead + limits.USED_TOGETHER_SECONDS
        if self.can_start and spare_cores() and not recent and not self._store.readonly:
            self._ran_ahead = time.monotonic()
            self._spawn("ahead", os.getpid(), identity, self._destination, *keys)

    def flush(self, keys: Collection[str], timeout: float | None) -> bool:
        """Raises a Fault if uploads had to be put off, or the worker comes to nothing."""
        deadline = None if timeout is None else time.monotonic() + timeout
        tasks, hurried = self._store.tasks, False
        for start in self._starts.values():
            start.pause.reset()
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
            elif not builds and all(task.due > 0 for task in uploads):
                tasks.check_uploads(self._destination)
            self.start(bool(builds), bool(uploads))
            if any(start.pause.failures > limits.WORKER_STARTS for start in self._starts.values()):
                raise Fault(reasons.WORKER_FAILED, "the worker does not start, or cannot go on")
            if deadline is not None and time.monotonic() >= deadline:
                return False
            time.sleep(limits.POLL_SECONDS)

    def _start(self, module: str, lock_name: str, kind: str) -> None:
        """While starts finish none of their tasks, the pause between them grows."""
        start = self._starts.setdefault(kind, _Start())
        if self._store.lock(lock_name).has_live_holder():
            return
        waiting = {task.key for task in self._store.tasks.of_kind(kind, limit=-1)}
        if start.keys - waiting:
            start.pause.reset()
        if start.pause.is_over:
            start.keys = waiting
            start.pause.fail()  # until we see that it has done something
            self._spawn(module)

    def _spawn(self, module: str, *arguments: object) -> None:
        """One that finds another at work exits."""
        from progcache.model import system

        store = self._store
        environment = unhooked(os.environ) | settings.trust_variables(store.trusted)
        argv = command(f"progcache.worker.{module}", store.directory, store.max_size, *arguments)
        if module == "uploader":
            environment |= self._for_uploader
        try:
            # The program may wait for the one that runs ahead.
            system.detach(argv, environment, low_priority=module != "ahead")
        except (OSError, RuntimeError) as error:
            raise Fault(reasons.WORKER_FAILED, f"cannot start the worker: {error}") from None
