"""A thread that makes a tier's requests and renews its leases.

Requests need a thread of their own, because a server that has gone mute can hold a call for good.
"""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from progcache.model import limits, reasons, system
from progcache.model.errors import Fault
from progcache.remote.tier import Tier

T = TypeVar("T")


class Line:
    def __init__(self, tier: Tier, owner: int = 0) -> None:
        """The `owner` is the program that compiles under our leases, if it is another process."""
        self.tier = tier
        self.holder = os.urandom(8).hex()
        self.leases: dict[str, float] = {}  # to when each is renewed at most
        self._owner = owner
        self._requests: queue.SimpleQueue[tuple[Callable[[Tier], Any], Future[Any]]] = (
            queue.SimpleQueue()
        )
        self._lock = threading.Lock()
        self._serving = False
        self._last: Future[Any] | None = None
        self._given_up: Future[Any] | None = None

    @property
    def is_at_work(self) -> bool:
        return self._last is not None and not self._last.done()

    @property
    def is_stuck(self) -> bool:
        """In a request that nobody waits for any more."""
        return self._given_up is not None and not self._given_up.done()

    def call(self, request: Callable[[Tier], T], patience: float) -> T:
        return self.result_of(self.send(request), patience)

    def send(self, request: Callable[[Tier], T]) -> Future[T]:
        answer: Future[T] = Future()
        with self._lock:
            if not self._serving:
                threading.Thread(target=self._serve, daemon=True).start()
                self._serving = True
            self._requests.put((request, answer))
            self._last = answer
        return answer

    def result_of(self, answer: Future[T], patience: float) -> T:
        """Gives up after so many seconds of silence. A binary that keeps arriving is awaited."""
        start = time.monotonic()
        longest = max(patience, limits.REMOTE_TRANSFER_SECONDS)
        while not wait([answer], max(patience - self.silence_since(start), 0.0)).done:
            if self.silence_since(start) >= patience or time.monotonic() - start > longest:
                self._given_up = answer
                raise Fault(reasons.REMOTE_DOWN, f"{self.tier.name} did not answer in time")
        return answer.result()

    def silence_since(self, start: float) -> float:
        return time.monotonic() - max(start, self.tier.moved)

    def _serve(self) -> None:
        renewed = time.monotonic()
        while True:
            if time.monotonic() - renewed > limits.LEASE_SECONDS / 4:
                renewed = time.monotonic()
                # If this fails the leases lapse, and the next request reports the cause.
                self._requests.put((self._renew, Future()))
            try:
                request, answer = self._requests.get(timeout=limits.REMOTE_IDLE_SECONDS)
            except queue.Empty:
                self.tier.close()
                with self._lock:
                    if self._requests.empty() and not self.leases:
                        self._serving = False
                        return
                continue
            try:
                answer.set_result(request(self.tier))
            except Exception as error:  # on its way to the caller's thread
                answer.set_exception(error)

    def _renew(self, tier: Tier) -> None:
        leases, held = dict(self.leases), set()
        wanted = [key for key, until in leases.items() if until > time.monotonic()]
        try:
            if wanted and not system.is_stopped(self._owner):
                held = tier.renew(wanted, self.holder, limits.LEASE_SECONDS)
        finally:
            for key in leases.keys() - held:
                self.leases.pop(key, None)
