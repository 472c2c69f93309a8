"""Child processes that build recipes, under limits of time and memory."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import IO, Literal, NamedTuple

from progcache import drivers
from progcache.core.faults import Faults
from progcache.model import environment, limits, reasons, settings, system
from progcache.model.errors import Uncacheable
from progcache.model.outcomes import Reason
from progcache.model.recipe import Recipe
from progcache.store import Store, locks, scratch
from progcache.store.catalog import Catalog
from progcache.worker import launch
from progcache.worker.child_clock import ChildClock

# A driver that crashes ends with another signal. These come from a user or the system.
_FROM_OUTSIDE = {
    -getattr(signal, name) for name in ("SIGTERM", "SIGKILL", "SIGINT", "SIGHUP") if os.name != "nt"
}


class Job(NamedTuple):
    recipe: Recipe
    key: str | None = None  # the one to arrive at, on the recipe's own driver; or else:
    device: int | None = None  # a place among the devices that are here now
    last_used: float | None = None
    unasked: bool = False  # the worker's, as opposed to `warm`'s
    ahead: bool = False  # of a running program, on the recipe's device

    def environment(self) -> dict[str, str]:
        """A value that the recipe hides has to come from our own environment."""
        ours, wanted = launch.unhooked(os.environ), self.recipe.code_variables
        known = {name: value for name, value in wanted.items() if value != drivers.HIDDEN}
        if self.key is None:
            return known | ours
        dropped = drivers.of_any_driver(ours).difference(wanted)
        neutral = {name: value for name, value in ours.items() if name not in dropped}
        return neutral | self.recipe.loader_variables | known

    def start_directory(self) -> str:
        """A driver reads its settings file where its process starts. Most jobs can share one."""
        directory = self.recipe.directory
        return directory if environment.settings_in(directory) else os.path.abspath(os.sep)

    def encode(self) -> bytes:
        return json.dumps([self.recipe.encode().hex(), *self[1:]]).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Job:
        recipe, *rest = json.loads(line)
        return cls._make([Recipe.decode(bytes.fromhex(recipe)), *rest])


class Answer(NamedTuple):
    status: Literal["started", "stored", "present", "failed", "stopped", "interrupted"]
    key: str | None = None
    reason: str = ""
    detail: str = ""

    @classmethod
    def failure(cls, key: str | None, reason: Reason, detail: str = "") -> Answer:
        return cls("failed", key, reason.name, detail or reason.meaning)


class Builder:
    """Keeps its child for the next job with the same environment: drivers are slow to start."""

    def __init__(self, store: Store, should_stop: Callable[[], bool]) -> None:
        self._store = store
        self._should_stop = should_stop
        self._child: subprocess.Popen[bytes] | None = None
        self._started_with: tuple[dict[str, str], str] | None = None
        self._scratch = ExitStack()

    def run(self, job: Job, seconds: float, memory: int = limits.WORKER_MEMORY_BYTES) -> Answer:
        """Builds and stores the binary, or records in the store why not."""
        variables = job.environment() | settings.trust_variables(self._store.trusted)
        for pause in (*limits.WORKER_RETRY_SECONDS, None):
            child = self._child_for(variables, job.start_directory())
            threading.Thread(target=_send, args=(child.stdin, job.encode()), daemon=True).start()
            answer = self._await(child, job.key, seconds, memory)
            if answer.status != "interrupted":
                break
            if pause is None:
                cause = "its process was killed or stopped again and again"
                answer = Answer.failure(answer.key, reasons.WORKER_CRASH, cause)
            time.sleep(pause or 0.0)
        if answer.status == "failed" and answer.key and not job.ahead:
            verdict = reasons.BY_NAME[answer.reason].bypass(answer.detail)
            self._store.tasks.give_up(answer.key, verdict)
        return answer

    def close(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.kill()
            child.wait()
            with suppress(OSError):
                child.stdin and child.stdin.close()
            if self._store.exists:
                locks.sweep(self._store.directory, older_than=0.0, kinds="export-")
        self._scratch.close()

    def _await(
        self, child: subprocess.Popen[bytes], key: str | None, seconds: float, memory: int
    ) -> Answer:
        clock = ChildClock(child.pid)
        while not self._should_stop():
            with suppress(queue.Empty):
                answer = self._answers.get(timeout=6 * limits.POLL_SECONDS)
                if answer is None:
                    with suppress(subprocess.TimeoutExpired):  # or our own kill would be its end
                        child.wait(limits.STOPPED_SECONDS)
                    self.close()
                    if child.returncode in _FROM_OUTSIDE:
                        return Answer("interrupted", key)
                    # Above zero, it was Python that gave up, not the driver that crashed.
                    reason = (
                        reasons.WORKER_FAILED if child.returncode == 1 else reasons.WORKER_CRASH
                    )
                    return Answer.failure(key, reason)
                if answer.status != "started":
                    return answer._replace(key=key)
                key = answer.key
            clock.look()
            if clock.is_stopped:
                self.close()
                return Answer("interrupted", key)
            if (late := clock.seconds > seconds) or clock.memory > memory:
                self.close()
                return Answer.failure(
                    key, reasons.WORKER_TIMEOUT if late else reasons.WORKER_MEMORY
                )
        self.close()
        return Answer("stopped", key)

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
            launch.command("progcache.worker.child", store.directory, store.max_size, work),
            env=variables,
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **system.apart(),  # Ctrl-C is ours to handle, and no crash of the driver's
        )
        self._answers: queue.SimpleQueue[Answer | None] = queue.SimpleQueue()
        reading = (self._child.stdout, self._answers)
        threading.Thread(target=_receive, args=reading, daemon=True).start()
        return self._child


def run_all(
    store: Store,
    jobs: Sequence[Callable[[], Job]],
    processes: int,
    seconds: float,
    should_stop: Callable[[], bool] = bool,
) -> Generator[tuple[int, Answer], None, None]:
    """Each job's place and answer. Closing the iterator stops the builders."""
    waiting = deque(enumerate(jobs))
    answers: queue.SimpleQueue[tuple[int, Answer]] = queue.SimpleQueue()
    closed = threading.Event()

    def stopping() -> bool:
        return closed.is_set() or should_stop()

    def work() -> None:
        with closing(Builder(store, stopping)) as builder, suppress(IndexError):
            while not stopping():
                place, job = waiting.popleft()
                with Faults().guard(quiet=True) as guard:
                    answer = builder.run(job(), seconds)
                if guard.problem:
                    answer = Answer.failure(None, reasons.WORKER_FAILED, guard.problem)
                answers.put((place, answer))

    workers = [threading.Thread(target=work) for _ in range(min(processes, len(jobs)))]
    try:
        for worker in workers:
            worker.start()
        while any(worker.is_alive() for worker in workers) or not answers.empty():
            with suppress(queue.Empty):
                yield answers.get(timeout=limits.POLL_SECONDS)
    finally:
        closed.set()
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join()


def recipe_in(catalog: Catalog, key: str) -> Recipe:
    if (recipe := catalog.recipe_to_build(key)) is None:
        raise Uncacheable(reasons.EVICTED)
    return recipe


def _send(pipe: IO[bytes], line: bytes) -> None:
    with suppress(OSError, ValueError):  # the child has died, which `_receive` reports
        pipe.write(line)
        pipe.flush()


def _receive(pipe: IO[bytes], answers: queue.SimpleQueue[Answer | None]) -> None:
    with pipe:
        for line in pipe:
            with suppress(ValueError, TypeError):  # printed by a start-up file of the site's
                answers.put(Answer(*json.loads(line)))
    answers.put(None)
