"""The worker: one process for each store, which builds pending entries' binaries, then exits.

It takes up a recipe once the program has exited or has stopped missing. When somebody waits, it
starts at once and adds builders, up to the number of cores.
"""

from __future__ import annotations

import os
import sys
import time
from concurrent.futures import Future
from contextlib import closing
from functools import partial

import psutil

from progcache import limits
from progcache.core import launch
from progcache.store.queue import Task, Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store
from progcache.system.locks import FileLock
from progcache.system.processes import give_way, spare_cores
from progcache.system.threads import Pool
from progcache.values import reasons
from progcache.values.recipe import Recipe
from progcache.worker import serve_alone
from progcache.worker.builder import Builder, builders_for
from progcache.worker.jobs import Job


def main() -> None:
    """The argument after the store's is the id of the program that wants the worker."""
    give_way()
    serve_alone(launch.WORKER_LOCK, BUILD, _serve)


def _serve(store: Store, lock: FileLock) -> None:
    """Stays while there are tasks, and a little longer while a program that left one runs on."""
    programs, busy = {int(sys.argv[2])}, time.monotonic()
    with closing(_Crew(store, lock)) as crew:
        if recipe := Recipe.decode(bytes.fromhex(os.environ.pop(launch.FIRST_RECIPE, ""))):
            crew.prepare(recipe)
        while lock.is_in_place:
            if waiting := Tasks(store).of_kind(BUILD):
                busy = time.monotonic()
                programs.update(task.owner for task in waiting)
                crew.take_up(due_among(waiting))
            else:
                is_quiet = time.monotonic() - busy > limits.QUIET_SECONDS
                if is_quiet or not any(map(_is_running, programs)):
                    crew.await_replies()
                    return
            time.sleep(limits.POLL_SECONDS * (1 if crew.is_at_work else 2))


class _Crew:
    """The worker's builders. There is one, unless somebody waits for enough work to share."""

    def __init__(self, store: Store, lock: FileLock) -> None:
        self._store, self._lock = store, lock
        self._pool = Pool(limits.PARALLEL_BUILDS)
        self._idle: list[Builder] = []
        self._running: dict[str, Future[None]] = {}  # by key

    @property
    def is_at_work(self) -> bool:
        return bool(self._running)

    def prepare(self, recipe: Recipe) -> None:
        self._running[""] = self._pool.submit(partial(self._run, Job(recipe, only_prepares=True)))

    def take_up(self, due: list[Task]) -> None:
        # `due` was read before now, so it may still list the tasks that have just ended.
        new = [task for task in due if task.key not in self._running]
        for key in [key for key, future in self._running.items() if future.done()]:
            self._running.pop(key).result()
        awaited_seconds = sum(task.compile_seconds for task in new if task.state == "awaited")
        worthwhile = 1 + int(awaited_seconds / limits.BUILDER_START_SECONDS)
        started = len(self._running) + len(self._idle) if awaited_seconds else 0
        size = max(builders_for(min(worthwhile, spare_cores() + 1)), started, 1)
        for task in new[: max(size - len(self._running), 0)]:
            self._running[task.key] = self._pool.submit(partial(self._finish, task.key))

    def await_replies(self) -> None:
        """A builder ends its task before it replies. Closing at once would log it as stopped."""
        self._pool.wait(limits.WORKER_IDLE_SECONDS)

    def close(self) -> None:
        self._pool.close(wait=True)
        for builder in self._idle:
            builder.close()

    def _finish(self, key: str) -> None:
        if (recipe := self._store.catalog.recipe(key)) is None:
            Tasks(self._store).give_up(key, reasons.DAMAGED_ENTRY.bypass())
        else:
            self._run(Job(recipe, key))

    def _run(self, job: Job) -> None:
        try:
            builder = self._idle.pop()
        except IndexError:
            builder = Builder(self._store, self._should_stop)
        try:
            builder.run(job, limits.WORKER_SECONDS)
        finally:
            self._idle.append(builder)

    def _should_stop(self) -> bool:
        return self._pool.stopping.is_set() or not (self._store.exists and self._lock.is_in_place)


def due_among(waiting: list[Task]) -> list[Task]:
    """A task waits while its program goes on missing, for PUT_OFF_SECONDS at most.

    A program that is still starting up may yet launch a kernel, whose code PoCL then adds to the
    binary. Most programs soon exit, and store that binary themselves.
    """
    still_missing = set(filter(_is_running, {t.owner for t in waiting if not t.is_due}))
    long_ago = time.time() - limits.PUT_OFF_SECONDS
    return [
        task
        for task in waiting
        if task.owner not in still_missing or task.state != "waiting" or task.due < long_ago
    ]


def _is_running(program: int) -> bool:
    return 0 < program < 2**31 and psutil.pid_exists(program)  # the id may be damaged
