"""The worker: one process for each store, which builds pending entries' binaries, then exits."""

from __future__ import annotations

import os
import time
from contextlib import closing, suppress

import psutil

from progcache import limits
from progcache.core import launch
from progcache.store.queue import Task, Tasks
from progcache.store.read import BUILD
from progcache.store.write import Store
from progcache.system.locks import Lock
from progcache.values import reasons
from progcache.worker import serve_alone
from progcache.worker.builder import Builder
from progcache.worker.jobs import Finish


def main() -> None:
    serve_alone(launch.WORKER_LOCK, BUILD, _serve)


def _serve(store: Store, lock: Lock) -> None:
    busy = time.monotonic()
    with closing(Builder(store, lambda: not (store.exists and lock.is_in_place))) as builder:
        while lock.is_in_place and time.monotonic() - busy < limits.WORKER_IDLE_SECONDS:
            waiting = Tasks(store).of_kind(BUILD)
            if (task := _next_due(waiting)) is None or is_at_work(task):
                time.sleep(2 * limits.POLL_SECONDS)
            elif recipe := store.catalog.recipe(task.key):
                builder.run(Finish(recipe, task.key), limits.WORKER_SECONDS)
            else:
                Tasks(store).give_up(task.key, reasons.DAMAGED_ENTRY.bypass())
            if waiting:
                busy = time.monotonic()


def _next_due(waiting: list[Task]) -> Task | None:
    """A program's tasks wait until it has stopped missing, so that its kernels get to run first."""
    now = time.time()
    quiet_at: dict[int, float] = {}
    for task in waiting:
        quiet_at[task.owner] = max(task.due, quiet_at.get(task.owner, 0.0))
    running = {owner for owner in quiet_at if 0 < owner < 1 << 31 and psutil.pid_exists(owner)}
    for task in waiting:
        due = min(quiet_at[task.owner], task.due + limits.PUT_OFF_SECONDS)
        # A due time further off than any task is given means that the clock was set back.
        if task.owner not in running or not now < due < now + 2 * limits.WARM_SECONDS:
            return task
    return None


def is_at_work(task: Task) -> bool:
    """Whether the worker should wait because the task's program is computing, and not in `flush`.

    The program may yet launch a kernel, whose code PoCL then adds to the binary. After
    PUT_OFF_SECONDS, the worker waits only if the machine has no idle core.
    """
    with suppress(psutil.Error, ValueError, OverflowError):
        if task.due:
            program, cores = psutil.Process(task.owner), os.cpu_count() or 1
            program.cpu_percent()
            busy_cores = psutil.cpu_percent(limits.LOAD_SECONDS) / 100 * cores
            recent = abs(time.time() - task.due) < limits.PUT_OFF_SECONDS
            return program.cpu_percent() > 10 and (recent or busy_cores > cores - 0.75)
    return False
