"""The threads on which progcache does its work. They are the system's own, also under gevent.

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


class Work(Future[T], Generic[T]):
    """A Future. Our own code waits through `ended`, and a user as for any Future."""

    def __init__(self) -> None:
        super().__init__()
        ended = self.ended = Event()
        self.add_done_callback(lambda _: ended.set())

    def has_succeeded(self) -> bool:
        """Waits for its end."""
        return self.ended.wait() and not self.exception()


def _keep_gevent_going(work: Work[Any]) -> None:
    """gevent knows nothing of our threads. It would take a wait for this work for a deadlock."""
    if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
        alarm = sys.modules["gevent"].get_hub().loop.async_()
        alarm.start(alarm.close)
        work.add_done_callback(lambda _: alarm.send())


class Pool(ForkAware):
    """Does work in order on up to `size` threads. A thread ends when none is left."""

    def __init__(self, size: int, awaited_at_exit: bool = False) -> None:
        """Set `awaited_at_exit` if the work compiles, or the process would abort at exit."""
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
        self._queue: deque[tuple[Callable[[], Any], Work[Any]]] = deque()
        self._threads: set[Event] = set()  # each is set when its thread ends
        self._unfinished: set[Work[Any]] = set()
        self.stopping = Event()  # long work should end early once this is set

    def submit(self, call: Callable[[], T]) -> Work[T]:
        return self.submit_all([call])[0]

    def run_here(self, call: Callable[[], T]) -> Work[T]:
        """As `submit`, but the calling thread does the work, which has ended on return."""
        work: Work[T] = Work()
        try:
            work.set_result(call())
        except Exception as error:
            work.set_exception(error)
        return work

    def submit_all(self, calls: Iterable[Callable[[], T]]) -> list[Work[T]]:
        new: list[tuple[Callable[[], T], Work[T]]] = [(call, Work()) for call in calls]
        with self._lock:
            for call, work in new:
                self._unfinished.add(work)
                work.add_done_callback(self._forget)
                if self in _awaited:  # the user waits for this work
                    _keep_gevent_going(work)
                if self.stopping.is_set():
                    work.cancel()
                else:
                    self._queue.append((call, work))
            for _ in range(min(len(self._queue), self._size - len(self._threads))):
                ended = Event()
                start_thread(self._work, ended)
                self._threads.add(ended)
        return [work for _, work in new]

    def wait(self, timeout: float | None) -> bool:
        """Waits for the work that was submitted so far. Returns False if the time runs out."""
        start = time.monotonic()
        return all(
            work.ended.wait(None if timeout is None else timeout - (time.monotonic() - start))
            for work in self._unfinished.copy()
        )

    def close(self, wait: bool = False) -> None:
        """Cancels the queued work. With `wait`, it returns once the running work has ended."""
        with self._lock:
            self.stopping.set()
            queued, self._queue = self._queue, deque()
            threads = list(self._threads)
        for _, work in queued:
            work.cancel()
            work.set_running_or_notify_cancel()
        if wait:
            for ended in threads:
                ended.wait()

    def _forget(self, work: Any) -> None:
        self._unfinished.discard(work)

    def _work(self, ended: Event) -> None:
        while self._run_next(ended):
            pass
        ended.set()

    def _run_next(self, ended: Event) -> bool:
        with self._lock:
            if not self._queue:
                self._threads.discard(ended)
                return False
            call, work = self._queue.popleft()
        if work.set_running_or_notify_cancel():
            try:
                work.set_result(call())
            except BaseException as error:  # it is raised again in the thread that takes the result
                work.set_exception(error)
        return True


_awaited: WeakSet[Pool] = WeakSet()


@atexit.register
def finish_awaited_pools() -> None:
    for wait in (False, True):  # close every pool first, so none starts work while we wait
        for pool in list(_awaited):
            pool.close(wait)
