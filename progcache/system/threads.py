"""The threads on which progcache runs its tasks. They are the system's own, also under gevent.

Python's ThreadPoolExecutor does not fit. At exit it runs its whole queue and joins every thread, so
a server that does not answer would hang the program.
"""

import atexit
import sys
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from progcache import limits
from progcache.system.forks import ForkAware
from progcache.system.signals import interruptibly
from progcache.unpatched import Lock, thread, time

T = TypeVar("T")


def start_thread(function: Callable[..., object], *arguments: object) -> None:
    """Python does not wait for the thread at exit. Raises RuntimeError if none can be started."""
    started = Lock()
    started.acquire()

    def run() -> None:
        started.release()
        function(*arguments)

    thread.start_new_thread(run, ())
    # Until it runs, a thread has its creator's id, and would get an exception meant for that one.
    started.acquire(timeout=0 if sys.is_finalizing() else limits.STOPPED_SECONDS)


class Event:
    """As `threading.Event`, whose locks a program may have replaced. It is set once and for all."""

    def __init__(self) -> None:
        self._is_set, self._gate = False, Lock()
        self._gate.acquire()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        if not self._is_set:
            self._is_set = True
            self._open_gate()

    def wait(self, timeout: float | None = None) -> bool:
        seconds = -1 if timeout is None else min(max(timeout, 0), thread.TIMEOUT_MAX)
        try:
            if not self._is_set:
                interruptibly(self._gate.acquire, True, seconds)
        finally:
            if self._is_set:
                self._open_gate()  # for the next waiter
        return self._is_set

    def _open_gate(self) -> None:
        with suppress(RuntimeError):  # it is open
            self._gate.release()


class Task(Future[T], Generic[T]):
    """A Future. Our own code waits through `ended`, and a user as for any Future."""

    def __init__(self) -> None:
        super().__init__()
        ended = self.ended = Event()
        self.add_done_callback(lambda _: ended.set())

    def has_succeeded(self) -> bool:
        """Waits for the task's end."""
        return self.ended.wait() and not self.exception()


def _keep_gevent_going(task: Task[Any]) -> None:
    """gevent knows nothing of our threads. It would take a wait for this task for a deadlock."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        alarm = sys.modules["gevent"].get_hub().loop.async_()
        alarm.start(alarm.close)
        task.add_done_callback(lambda _: alarm.send())


class Pool(ForkAware):
    """Runs tasks in order on up to `size` threads. A thread ends when no task is left."""

    def __init__(self, size: int, awaited_at_exit: bool = False) -> None:
        """Set `awaited_at_exit` if the tasks compile, or the process would abort at exit."""
        self._size = size
        self._start_afresh()
        if awaited_at_exit:
            _awaited.add(self)
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = Lock()
        self._queue: deque[tuple[Callable[[], Any], Task[Any]]] = deque()
        self._threads: set[Event] = set()  # each is set when its thread ends
        self._unfinished: set[Task[Any]] = set()
        self.stopping = Event()  # a long task should end early once this is set

    def submit(self, work: Callable[[], T]) -> Task[T]:
        return self.submit_all([work])[0]

    def run_here(self, work: Callable[[], T]) -> Task[T]:
        """As `submit`, but the calling thread does the work, and the task has ended on return."""
        task: Task[T] = Task()
        try:
            task.set_result(work())
        except Exception as error:
            task.set_exception(error)
        return task

    def submit_all(self, works: Iterable[Callable[[], T]]) -> list[Task[T]]:
        new: list[tuple[Callable[[], T], Task[T]]] = [(work, Task()) for work in works]
        with self._lock:
            for work, task in new:
                self._unfinished.add(task)
                task.add_done_callback(self._forget)
                if self in _awaited:  # the user waits for these tasks
                    _keep_gevent_going(task)
                if self.stopping.is_set():
                    task.cancel()
                else:
                    self._queue.append((work, task))
            for _ in range(min(len(self._queue), self._size - len(self._threads))):
                ended = Event()
                start_thread(self._work, ended)
                self._threads.add(ended)
        return [task for _, task in new]

    def wait(self, timeout: float | None) -> bool:
        """Waits for the tasks that were submitted so far. Returns False if the time runs out."""
        start = time.monotonic()
        return all(
            task.ended.wait(None if timeout is None else timeout - (time.monotonic() - start))
            for task in self._unfinished.copy()
        )

    def close(self, wait: bool = False) -> None:
        """Cancels the queued tasks. With `wait`, it returns once the running ones have ended."""
        with self._lock:
            self.stopping.set()
            queued, self._queue = self._queue, deque()
            threads = list(self._threads)
        for _, task in queued:
            task.cancel()
            task.set_running_or_notify_cancel()
        if wait:
            for ended in threads:
                ended.wait()

    def _forget(self, task: Any) -> None:
        self._unfinished.discard(task)

    def _work(self, ended: Event) -> None:
        while self._run_next(ended):
            pass
        ended.set()

    def _run_next(self, ended: Event) -> bool:
        with self._lock:
            if not self._queue:
                self._threads.discard(ended)
                return False
            work, task = self._queue.popleft()
        if task.set_running_or_notify_cancel():
            try:
                task.set_result(work())
            except BaseException as error:  # it is raised again in the thread that takes the result
                task.set_exception(error)
        return True


_awaited: WeakSet[Pool] = WeakSet()


@atexit.register
def finish_awaited_pools() -> None:
    for wait in (False, True):  # close every pool first, so none starts a task while we wait
        for pool in list(_awaited):
            pool.close(wait)
