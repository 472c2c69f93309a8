"""The worker: one process for each store, which builds pending entries' binaries, then exits.

It takes up a recipe once the program has exited or is quiet, so that it slows no program. When
somebody waits, it starts at once and adds builders, up to the number of cores.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from functools import partial

import psutil

from progcache import limits
from progcache.core import launch
from progcache.store.queue import Task, Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store
from progcache.system.locks import Lock
from progcache.system.processes import give_way, spare_cores
from progcache.system.threads import Pool
from progcache.values import reasons
from progcache.worker import serve_alone
from progcache.worker.builder import Builder, builders_for
from progcache.worker.jobs import Finish


def main() -> None:
    """The argument after the store's is the id of the program that wants the worker."""
    give_way()
    serve_alone(launch.WORKER_LOCK, BUILD, _serve)


def _serve(store: Store, lock: Lock) -> None:
    """Stays while there are tasks, and a little longer while a program that left one runs on."""
    programs, busy = Programs(), time.monotonic()
    programs.watch(map(int, sys.argv[3:]))
    with closing(_Crew(store, lock)) as crew:
        while lock.is_in_place:
            if waiting := Tasks(store).of_kind(BUILD):
                busy = time.monotonic()
                crew.take_up(programs.due_among(waiting))
            elif not programs.running() or time.monotonic() - busy > limits.QUIET_SECONDS:
                return
            time.sleep(limits.POLL_SECONDS * (1 if crew.is_at_work else 2))


class _Crew:
    """The worker's builders. There is one, unless somebody waits for enough work to share."""

    def __init__(self, store: Store, lock: Lock) -> None:
        self._store, self._lock = store, lock
        self._pool = Pool(limits.PARALLEL_BUILDS)
        self._idle: list[Builder] = []
        self._running: dict[str, Future[None]] = {}  # by key

    @property
    def is_at_work(self) -> bool:
        return bool(self._running)

    def take_up(self, due: list[Task]) -> None:
        # `due` was read before now, so it may still list the tasks that have just ended.
        new = [task for task in due if task.key not in self._running]
        for key in [key for key, future in self._running.items() if future.done()]:
            self._running.pop(key).result()
        awaited_seconds = sum(task.compile_seconds for task in due if task.is_awaited)
        worthwhile = 1 + int(awaited_seconds / limits.BUILDER_START_SECONDS)
        size = max(builders_for(min(worthwhile, spare_cores() + 1)), 1)
        for task in new[: max(size - len(self._running), 0)]:
            self._running[task.key] = self._pool.submit(partial(self._finish, task.key))

    def close(self) -> None:
        self._pool.close(wait=True)
        for builder in self._idle:
            builder.close()

    def _finish(self, key: str) -> None:
        if (recipe := self._store.catalog.recipe(key)) is None:
            Tasks(self._store).give_up(key, reasons.DAMAGED_ENTRY.bypass())
            return
        try:
            builder = self._idle.pop()
        except IndexError:
            builder = Builder(self._store, self._should_stop)
        try:
            builder.run(Finish(recipe, key), limits.WORKER_SECONDS)
        finally:
            self._idle.append(builder)

    def _should_stop(self) -> bool:
        return self._pool.stopping.is_set() or not (self._store.exists and self._lock.is_in_place)


class Programs:
    """Watches the programs that have left tasks.

    A program that is still starting up may yet launch a kernel, whose code PoCL then adds to the
    binary. Most programs soon exit, and store that binary themselves.
    """

    def __init__(self) -> None:
        self._processes: dict[int, psutil.Process] = {}  # by id
        self._loads: dict[int, tuple[float, bool]] = {}  # when measured, and whether it computed

    def watch(self, owners: Iterable[int]) -> None:
        for owner in set(owners) - self._processes.keys():
            with suppress(psutil.Error, ValueError, OverflowError):
                self._processes[owner] = psutil.Process(owner)

    def due_among(self, waiting: list[Task]) -> list[Task]:
        """A task waits while its program misses or computes, for PUT_OFF_SECONDS at most."""
        now = time.time()
        quiet_at: dict[int, float] = {}
        for task in waiting:
            quiet_at[task.owner] = max(task.due, quiet_at.get(task.owner, 0.0))
        self.watch(quiet_at)
        at_work = {
            owner
            for owner in self.running() & quiet_at.keys()
            if now < quiet_at[owner] or self._computes(owner)
        }
        # A due time further off than any task is given means that the clock was set back.
        earliest, latest = now - limits.PUT_OFF_SECONDS, now + 2 * limits.WARM_SECONDS
        return [t for t in waiting if t.owner not in at_work or not earliest < t.due < latest]

    def running(self) -> set[int]:
        for owner in [owner for owner, each in self._processes.items() if not each.is_running()]:
            del self._processes[owner]
            self._loads.pop(owner, None)
        return set(self._processes)

    def _computes(self, owner: int) -> bool:
        measured, computed = self._loads.get(owner, (0.0, True))
        if time.monotonic() - measured > limits.LOAD_SECONDS:
            percent = 0.0
            with suppress(psutil.Error):
                percent = self._processes[owner].cpu_percent()  # since the last call
            computed = percent > 10 or owner not in self._loads
            self._loads[owner] = time.monotonic(), computed
        return computed
