"""Starts the worker, the uploader and the process that compiles ahead, and waits for tasks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence

from progcache import limits
from progcache.limits import Backoff
from progcache.remote.urls import destination_of, files_named, has_expiring_token
from progcache.store.queue import Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store, upload_kind
from progcache.system import signals
from progcache.system.confinement import has_own_filter
from progcache.system.processes import detach, own_environment, python_command, spare_cores
from progcache.unpatched import os, time
from progcache.values import reasons
from progcache.values.recipe import Recipe
from progcache.values.verdict import Fault

WORKER_LOCK, AHEAD_LOCK = "worker", "worker-ahead"
FIRST_RECIPE = "_PROGCACHE_PREPARE"  # the worker's variable for `Launcher.prepare`


def upload_lock(destination: str) -> str:
    return f"upload-{destination}"


class _LastStart:
    """The last time that this process started the worker or an uploader."""

    def __init__(self) -> None:
        self.keys: set[str] = set()  # the keys whose tasks were waiting then
        self.pause = Backoff(limits.WORKER_START_SECONDS)


class Launcher:
    def __init__(self, store: Store) -> None:
        self._store, self._tasks = store, Tasks(store)
        self.destination = destination_of(store.settings)
        self._named_files = files_named()
        self._has_expiring_token = has_expiring_token(store.settings.remote)
        self._starts: dict[str, _LastStart] = {}  # by kind of task
        self._ran_ahead = float("-inf")

    @property
    def can_start(self) -> bool:
        """In a frozen or embedded interpreter, sys.executable would start the application again.

        A seccomp filter of the program's own may kill it at a fork.
        """
        name = os.path.basename(sys.executable or "").lower()
        is_python = name.startswith(("python", "pypy")) and bool(sys.orig_argv)
        return is_python and not getattr(sys, "frozen", False) and not has_own_filter()

    def start(self, builds: bool, uploads: bool) -> None:
        """Starts the worker if `builds` and the uploader if `uploads`, unless already running."""
        if builds and self.can_start:
            self._start("service", WORKER_LOCK, BUILD)
        if uploads and self.can_start:
            lock, kind = upload_lock(self.destination), upload_kind(self.destination)
            # Replace an earlier program's uploader, because this program has newer credentials.
            if kind not in self._starts and (
                self._has_expiring_token or self._tasks.upload_problem(self.destination)
            ):
                self._dismiss_uploader()
            self._start("uploader", lock, kind)

    def prepare(self, recipe: Recipe) -> None:
        """Starts the worker ahead of its first task, with a builder for this recipe's device."""
        if self.can_start and BUILD not in self._starts:
            self._start("service", WORKER_LOCK, BUILD, **{FIRST_RECIPE: recipe.encode().hex()})

    def start_for(self, kinds: Collection[str]) -> None:
        """Starts the processes for these kinds of task, except uploads to another shared store."""
        self.start(BUILD in kinds, upload_kind(self.destination) in kinds)

    def run_ahead(self, identity: str, library: str, keys: Sequence[str]) -> None:
        recent = time.monotonic() < self._ran_ahead + limits.USED_TOGETHER_SECONDS
        if self.can_start and spare_cores() and not recent and not self._store.readonly:
            self._ran_ahead = time.monotonic()
            self._spawn("ahead", os.getpid(), identity, library, *keys)

    def flush(
        self,
        keys: Collection[str],
        timeout: float | None,
        uploads: bool = True,
        show: Callable[[int, int], object] | None = None,
    ) -> bool:
        """Whether the keys' tasks ended in time. Raises a Fault if uploads or the worker fail.

        `show` is told how many of those tasks have ended, and how many there were.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        tasks, hurried, replaced, total = self._tasks, False, False, 0
        for start in self._starts.values():
            if start.pause.failures > 1:  # the first pause stays, as that process may be starting
                start.pause.reset()
        while True:
            builds = tasks.among(keys, BUILD)
            sending = tasks.among(keys, upload_kind(self.destination)) if uploads else []
            if not builds and not sending:
                return True
            if not self.can_start or self._store.readonly:
                return False
            total = max(total, left := len(builds) + len(sending))
            if show:
                show(total - left, total)
            if not hurried:
                tasks.hurry(task.key for task in builds + sending)
                hurried = True
            elif not builds and all(task.state == "waiting" for task in sending):
                # Another program's uploader may have failed for a password that we have mended.
                # Only once, or programs would wait in turn for a server that is down.
                if sending[0].owner != self._program and not replaced:
                    self._dismiss_uploader()
                    hurried, replaced = False, True
                    continue
                tasks.check_uploads(self.destination)
            self.start(bool(builds), bool(sending))
            if any(start.pause.failures > limits.WORKER_STARTS for start in self._starts.values()):
                raise Fault(reasons.WORKER_FAILED, "the worker does not start, or finishes no task")
            if deadline is not None and time.monotonic() >= deadline:
                return False
            signals.sleep(limits.POLL_SECONDS)

    @property
    def _program(self) -> int:
        return self._store.owner or os.getpid()

    def _dismiss_uploader(self) -> None:
        """The running uploader exits, and the next `start` begins another one at once."""
        self._store.lock(upload_lock(self.destination)).take_away()
        self._starts[upload_kind(self.destination)] = _LastStart()

    def _start(self, module: str, lock_name: str, kind: str, **variables: str) -> None:
        """The pause between starts grows for as long as the started processes finish no task."""
        start = self._starts.setdefault(kind, _LastStart())
        if self._store.lock(lock_name).has_live_holder():
            return
        waiting = {task.key for task in self._tasks.of_kind(kind, limit=-1)}
        if start.keys - waiting:
            start.pause.reset()
        if start.pause.is_over:
            start.keys = waiting
            start.pause.fail()  # the start counts as failed until a task is seen to be finished
            self._spawn(module, self._program, **variables)

    def _spawn(self, module: str, *arguments: object, **variables: str) -> None:
        """Starting one process too many is harmless: it exits if another has the lock."""
        environment = own_environment(self._store.settings) | self._named_files | variables
        argv = python_command(f"progcache.worker.{module}", self._store.directory, *arguments)
        try:
            # The program may wait for what is compiled ahead, so that runs at normal priority.
            detach(argv, environment, low_priority=module != "ahead")
        except (OSError, RuntimeError) as error:
            raise Fault(reasons.WORKER_FAILED, f"cannot start the worker: {error}") from None
