"""Child processes that build recipes, under limits of time and memory."""

from __future__ import annotations

import json
import os
import queue
import re
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import IO

import psutil

from progcache import drivers, limits
from progcache.core.faults import Faults
from progcache.core.log import INFO, Log
from progcache.remote.urls import files_named
from progcache.store.queue import Tasks
from progcache.store.write import Store
from progcache.system import locks, scratch
from progcache.system.environment import (
    LAYER_FOLDER_VARIABLE,
    LAYERS_VARIABLE,
    of_this_process,
    settings_in,
)
from progcache.system.processes import detached_options, own_environment, python_command
from progcache.system.threads import Pool
from progcache.values import reasons
from progcache.values.recipe import Recipe
from progcache.worker.jobs import Job, Reply

# These signals come from a user or the system. A crash in the driver raises a different one.
_FROM_OUTSIDE = {
    -getattr(signal, name) for name in ("SIGTERM", "SIGKILL", "SIGINT", "SIGHUP") if os.name != "nt"
}
# A recipe has a build as the driver got it, so no OpenCL layer may change it again.
_NO_LAYERS = {LAYERS_VARIABLE: "", LAYER_FOLDER_VARIABLE: os.devnull}
# Libraries that this Python needs and no driver does, and that programs bring in other versions.
_OF_PYTHON = re.compile(rb" (/[^\s:]*/lib(?:sqlite3|python3)[^/\s:]*)$", re.MULTILINE)


class Builder:
    """Runs jobs in a child, which is reused for the same environment: drivers start slowly."""

    def __init__(self, store: Store, should_stop: Callable[[], bool]) -> None:
        self._store = store
        self._log = Log(store.settings)
        self._should_stop = should_stop
        self._child: subprocess.Popen[bytes] | None = None
        self._started_with: tuple[dict[str, str], str] | None = None
        self._scratch = ExitStack()

    def run(self, job: Job, seconds: float, memory: int = limits.WORKER_MEMORY_BYTES) -> Reply:
        """Builds and stores the binary, or records in the store why that failed."""
        ours = own_environment(self._store.settings) | files_named()
        variables = _environment(job, ours) | _NO_LAYERS
        variables |= _keeping_our_libraries(variables)
        for pause in (*limits.WORKER_RETRY_SECONDS, None):
            child = self._child_for(variables, _start_directory(job.recipe))
            threading.Thread(target=_send, args=(child.stdin, job.encode()), daemon=True).start()
            reply = self._await(child, job.key, seconds, memory)
            if reply.status != "interrupted":
                break
            if pause is None:
                cause = "the process that builds it was repeatedly killed or stopped"
                reply = Reply.failure(reply.key, reasons.WORKER_CRASH, cause)
            time.sleep(pause or 0.0)
        if reply.status == "failed" and reply.key and not job.is_a_guess:
            verdict = reasons.BY_NAME[reply.reason].bypass(reply.detail)
            Tasks(self._store).give_up(reply.key, verdict)
        self._log_reply(job, reply)
        return reply

    def _log_reply(self, job: Job, reply: Reply) -> None:
        if self._log.takes(INFO) and not job.only_prepares:
            entries = self._store.catalog.listing_of([reply.key or ""])
            label = next((e.label for e in entries), job.recipe.request.label)
            is_superseded = reply.reason == reasons.INPUT_CHANGED.name
            status = "superseded" if is_superseded else reply.status
            why = f": {reply.reason} ({reply.detail})" if reply.reason else ""
            self._log.write(INFO, f"worker: {status} {label}{why}")

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.kill()
            child.wait()
            with suppress(OSError):
                if child.stdin:
                    child.stdin.close()
            if self._store.exists:
                locks.sweep(self._store.directory, older_than=0.0)
        self._scratch.close()

    def _await(
        self, child: subprocess.Popen[bytes], key: str | None, seconds: float, memory: int
    ) -> Reply:
        clock = ChildClock(child.pid)
        while not self._should_stop():
            with suppress(queue.Empty):
                reply = self._replies.get(timeout=6 * limits.POLL_SECONDS)
                if reply is None:
                    with suppress(subprocess.TimeoutExpired):  # a kill would hide its exit status
                        child.wait(limits.STOPPED_SECONDS)
                    self.close()
                    if child.returncode in _FROM_OUTSIDE:
                        return Reply("interrupted", key)
                    # Status 1 means that Python gave up. Any other is taken for the driver's crash.
                    reason = (
                        reasons.WORKER_FAILED if child.returncode == 1 else reasons.WORKER_CRASH
                    )
                    return Reply.failure(key, reason)
                if reply.status != "started":
                    return reply._replace(key=key)
                key = reply.key
            clock.look()
            if clock.is_stopped:
                self.close()
                return Reply("interrupted", key)
            if (late := clock.seconds > seconds) or clock.memory > memory:
                self.close()
                return Reply.failure(key, reasons.WORKER_TIMEOUT if late else reasons.WORKER_MEMORY)
        self.close()
        return Reply("stopped", key)

    def _child_for(self, variables: dict[str, str], directory: str) -> subprocess.Popen[bytes]:
        if (
            self._child
            and (variables, directory) == self._started_with
            and self._child.poll() is None
        ):
            return self._child
        self.close()
        self._started_with = variables, directory
        store, work = self._store, self._scratch.enter_context(scratch.temporary())
        self._child = subprocess.Popen(
            python_command("progcache.worker.child", store.directory, work),
            env=variables,
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **detached_options(new_session=False),  # this process handles Ctrl-C
        )
        self._replies: queue.SimpleQueue[Reply | None] = queue.SimpleQueue()
        reading = (self._child.stdout, self._replies)
        threading.Thread(target=_receive, args=reading, daemon=True).start()
        return self._child


def builders_for(wanted: int) -> int:
    """How many of the wanted builders this machine has the memory for."""
    room = psutil.virtual_memory().available // limits.BUILDER_MEMORY_BYTES
    return min(wanted, limits.PARALLEL_BUILDS, room)


def run_all(
    store: Store,
    jobs: Sequence[Callable[[], Job]],
    processes: int,
    seconds: float,
    is_pointless: Callable[[], bool] | None = None,
) -> Generator[tuple[int, Reply], None, None]:
    """Yields each job's index and reply. Closing the iterator stops the builders."""
    waiting = deque(enumerate(jobs))
    replies: queue.SimpleQueue[tuple[int, Reply]] = queue.SimpleQueue()
    pool = Pool(processes)

    def stopping() -> bool:
        return pool.stopping.is_set() or bool(is_pointless and is_pointless())

    def work() -> None:
        with closing(Builder(store, stopping)) as builder, suppress(IndexError):
            while not stopping():
                index, job = waiting.popleft()
                with Faults().guard(quiet=True) as guard:
                    reply = builder.run(job(), seconds)
                if guard.problem:
                    reply = Reply.failure(None, reasons.WORKER_FAILED, guard.problem)
                replies.put((index, reply))

    try:
        pool.submit_all([work] * min(processes, len(jobs)))
        while not pool.wait(0) or not replies.empty():
            with suppress(queue.Empty):
                yield replies.get(timeout=limits.POLL_SECONDS)
    finally:
        pool.close(wait=True)


def _environment(job: Job, ours: dict[str, str]) -> dict[str, str]:
    """The child's variables. A value that the recipe hides as a secret comes from this process."""
    wanted = job.recipe.code_variables
    known = {name: value for name, value in wanted.items() if value != drivers.HIDDEN}
    if job.is_a_guess:  # this process has the program's variables
        return ours | job.recipe.loader_variables
    if job.device is not None:  # for a driver as it is set up here
        return known | ours
    dropped = drivers.of_any_driver(ours).difference(wanted)
    neutral = {name: value for name, value in ours.items() if name not in dropped}
    return neutral | job.recipe.loader_variables | known


def _keeping_our_libraries(variables: dict[str, str]) -> dict[str, str]:
    """The driver needs the program's library path, which must not change Python's libraries."""
    if variables.get("LD_LIBRARY_PATH") in (None, os.getenv("LD_LIBRARY_PATH")):
        return {}
    loaded = sorted(map(os.fsdecode, set(_OF_PYTHON.findall(of_this_process("maps")))))
    return {"LD_PRELOAD": ":".join(filter(None, [*loaded, variables.get("LD_PRELOAD")]))}


def _start_directory(recipe: Recipe) -> str:
    """A driver reads its settings file in the folder where its process starts. Most have none."""
    return recipe.directory if settings_in(recipe.directory) else os.path.abspath(os.sep)


def _send(pipe: IO[bytes], line: bytes) -> None:
    with suppress(OSError, ValueError):  # the child has died, which `_receive` reports
        pipe.write(line)
        pipe.flush()


def _receive(pipe: IO[bytes], replies: queue.SimpleQueue[Reply | None]) -> None:
    with pipe:
        for line in pipe:
            with suppress(ValueError, TypeError):  # skips what a sitecustomize or .pth file prints
                replies.put(Reply(*json.loads(line)))
    replies.put(None)


class ChildClock:
    """Times a child. The clock pauses while the child is stopped, and slows if it lacks a core."""

    def __init__(self, pid: int) -> None:
        self.seconds = self.stopped_seconds = 0.0
        self.memory = 0
        self._pid, self._looked = pid, time.monotonic()
        self._cpu: float | None = None

    @property
    def is_stopped(self) -> bool:
        return self.stopped_seconds > limits.STOPPED_SECONDS

    def look(self) -> None:
        step = min(time.monotonic() - self._looked, limits.CLOCK_STEP_SECONDS)
        self._looked = time.monotonic()
        with suppress(psutil.Error):
            child = psutil.Process(self._pid)
            status, cpu, self.memory = child.status(), child.cpu_times(), child.memory_info().rss
            before, self._cpu = self._cpu, cpu.user + cpu.system
            if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                self.stopped_seconds += step
                return
            if status == psutil.STATUS_RUNNING and before is not None:
                step = min(max(self._cpu - before, limits.CLOCK_LEAST_SHARE * step), step)
        self.seconds, self.stopped_seconds = self.seconds + step, 0.0
