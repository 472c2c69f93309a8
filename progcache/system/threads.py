"""The thread pool on which progcache runs its tasks.

Python's ThreadPoolExecutor does not fit. At exit it runs its whole queue and joins every thread, so
a server that does not answer would hang the program.
"""

import atexit
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent import futures
from concurrent.futures import Future
from typing import Any, TypeVar
from weakref import WeakSet

from progcache.system.forks import ForkAware

T = TypeVar("T")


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
        self._lock = threading.Lock()
        self._queue: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._threads: set[threading.Thread] = set()
        self._unfinished: set[Future[Any]] = set()
        self.stopping = threading.Event()  # a long task should end early once this is set

    def submit(self, task: Callable[[], T]) -> Future[T]:
        return self.submit_all([task])[0]

    def submit_all(self, tasks: Iterable[Callable[[], T]]) -> list[Future[T]]:
        new: list[tuple[Callable[[], T], Future[T]]] = [(task, Future()) for task in tasks]
        with self._lock:
            for task, future in new:
                self._unfinished.add(future)
                future.add_done_callback(self._unfinished.discard)
                future.cancel() if self.stopping.is_set() else self._queue.append((task, future))
            for _ in range(min(len(self._queue), self._size - len(self._threads))):
                thread = threading.Thread(target=self._work, name="progcache", daemon=True)
                thread.start()
                self._threads.add(thread)
        return [future for _, future in new]

    def wait(self, timeout: float | None) -> bool:
        """Waits for the tasks that were submitted so far. Returns False if the time runs out."""
        return not futures.wait(self._unfinished.copy(), timeout).not_done

    def close(self, wait: bool = False) -> None:
        """Cancels the queued tasks. With `wait`, it returns once the running ones have ended."""
        with self._lock:
            self.stopping.set()
            queued, self._queue = self._queue, deque()
            threads = list(self._threads)
        for _, future in queued:
            future.cancel()
            future.set_running_or_notify_cancel()
        for thread in threads if wait else ():
            thread.join()

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._lock:
            if not self._queue:
                self._threads.discard(threading.current_thread())
                return False
            task, future = self._queue.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:  # it is raised again in the thread that takes the result
                future.set_exception(error)
        return True


_awaited: WeakSet[Pool] = WeakSet()


@atexit.register
def finish_awaited_pools() -> None:
    for wait in (False, True):  # close every pool first, so none starts a task while we wait
        for pool in list(_awaited):
            pool.close(wait)
