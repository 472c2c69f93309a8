"""A distant tier as a build sees it: never waited for beyond a small allowance.

Requests run on a thread of their own, because a server that has gone mute can hold a call for good.
"""

from __future__ import annotations

import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from progcache.model import limits, reasons
from progcache.model.errors import Fault
from progcache.model.forks import ForkAware
from progcache.model.outcomes import Reason
from progcache.remote.tier import Fetched, Tier

T = TypeVar("T")
Warn = Callable[[Reason, str], None]


class Client(ForkAware):
    def __init__(self, open_tier: Callable[[], Tier]) -> None:
        self.name = "the shared store"
        self._open_tier = open_tier
        self._allowance = limits.REMOTE_WAIT_SECONDS
        self._down = False  # for the rest of the process
        self._tier: Tier | None = None
        self._start_afresh()
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # the parent's is kept, so that nothing here closes its connection
            self._parents, self._tier = self._tier, None
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._holder = os.urandom(8).hex()
        self._leases: dict[str, float] = {}  # to when each is renewed at most
        self._requests: queue.SimpleQueue[tuple[Callable[[Tier], Any], Future[Any]]] = (
            queue.SimpleQueue()
        )
        self._lock = threading.Lock()
        self._serving = False

    def fetch(self, key: str, queue_up: bool, volunteer: bool, warn: Warn) -> Fetched | None:
        """The whole entry, after waiting for a machine that is compiling it if `queue_up`.

        On None, a `volunteer` may hold the key's lease until its upload or `withdraw`.
        """
        deadline = time.monotonic() + limits.LOCK_WAIT_SECONDS
        pause = 0.05
        while not self._down:
            entry, taken = self.call(lambda tier: self._look(tier, key, queue_up, volunteer, warn))
            if entry or not taken or time.monotonic() > deadline:
                return entry
            time.sleep(pause)
            pause = min(pause * 1.3, 1.0)
        return None

    def read_ahead(self, keys: Sequence[str]) -> None:
        """Nobody waits for it. If it fails, the next request reports the cause."""
        if keys:
            self._send(lambda tier: tier.read_ahead(keys), Future())

    def withdraw(self, key: str) -> None:
        def give_back(tier: Tier) -> None:
            if self._leases.pop(key, None):
                tier.renew([key], self._holder, 0.0)

        if self._down:  # a request that we gave up on may yet take the lease
            if self._serving:
                self._send(give_back, Future())
        elif key in self._leases:
            self.call(give_back)

    def call(self, request: Callable[[Tier], T], allowance: float | None = None) -> T:
        """After one failure, `fetch` asks no more."""
        self._allowance = self._allowance if allowance is None else allowance
        answer: Future[T] = Future()
        try:
            self._await(answer, self._send(request, answer))
            return answer.result()
        finally:
            self._down |= not answer.done() or answer.exception() is not None

    def _send(self, request: Callable[[Tier], T], answer: Future[T]) -> Tier:
        with self._lock:
            self._tier = tier = self._tier or self._open_tier()
            self.name = tier.name
            if not self._serving:
                threading.Thread(target=self._serve, args=[tier], daemon=True).start()
                self._serving = True
            self._requests.put((request, answer))
        return tier

    def _await(self, answer: Future[Any], tier: Tier) -> None:
        """Only silence draws on the allowance: time for a binary that arrives is well spent."""
        start = time.monotonic()
        longest = max(self._allowance, limits.REMOTE_TRANSFER_SECONDS)

        def silence() -> float:
            return time.monotonic() - max(start, tier.moved) - limits.REMOTE_PROMPT_SECONDS

        while not wait([answer], max(self._allowance - silence(), 0.0)).done:
            if silence() >= self._allowance or time.monotonic() - start > longest:
                raise Fault(reasons.REMOTE_DOWN, f"{tier.name} did not answer in time")
        self._allowance = max(self._allowance - max(silence(), 0.0), 0.0)

    def _look(
        self, tier: Tier, key: str, queue_up: bool, volunteer: bool, warn: Warn
    ) -> tuple[Fetched | None, bool]:
        """The entry if it is there, and whether another machine is at work on it."""

        def whole() -> Fetched | None:
            found = tier.read(key)
            if found and not found.entry.is_whole(key):
                warn(reasons.DAMAGED_ENTRY, f"an entry in {tier.name} is damaged")
                return None
            return found

        if entry := whole():
            return entry, False
        if hindrance := tier.hindrance():
            warn(reasons.REMOTE_DOWN, f"uploads are waiting: {hindrance}")
        if not queue_up or not tier.has_leases:
            return None, False
        volunteer = volunteer and tier.may_write() and not hindrance
        if not tier.claim(key, self._holder) if volunteer else tier.is_leased(key):
            return None, True
        if volunteer:
            self._leases[key] = time.monotonic() + limits.LOCK_WAIT_SECONDS
        return whole(), False  # an upload may have ended the last lease a moment ago

    def _serve(self, tier: Tier) -> None:
        renewed = time.monotonic()
        while True:
            if time.monotonic() - renewed > limits.LEASE_SECONDS / 4:
                renewed = time.monotonic()
                # If this fails the leases lapse, and the next request reports the cause.
                self._requests.put((self._renew, Future()))
            try:
                request, answer = self._requests.get(timeout=limits.REMOTE_IDLE_SECONDS)
            except queue.Empty:
                tier.close()
                with self._lock:
                    if self._requests.empty() and not self._leases:
                        self._serving = False
                        return
                continue
            try:
                answer.set_result(request(tier))
            except Exception as error:  # on its way to the caller's thread
                answer.set_exception(error)

    def _renew(self, tier: Tier) -> None:
        leases, held = dict(self._leases), set()
        wanted = [key for key, until in leases.items() if until > time.monotonic()]
        try:
            if wanted and not self._down:
                held = tier.renew(wanted, self._holder, limits.LEASE_SECONDS)
        finally:
            for key in leases.keys() - held:
                self._leases.pop(key, None)
