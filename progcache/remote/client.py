"""A shared store as builds see it: never waited for long, and never given up for good.

After a failure builds leave it alone for a pause that grows. Time that was lost in the last minute
is taken from the next wait. When none is left a build still asks, but waits only for a moment.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from progcache.model import limits, reasons
from progcache.model.backoff import Backoff
from progcache.model.errors import Fault
from progcache.model.forks import ForkAware
from progcache.model.outcomes import Reason
from progcache.remote.line import Line
from progcache.remote.tier import Fetched, Tier

T = TypeVar("T")
Warn = Callable[[Reason, str], None]


class Client(ForkAware):
    def __init__(self, open_tier: Callable[[], Tier], owner: int = 0) -> None:
        self.name = "the shared store"
        self._open_tier, self._owner = open_tier, owner
        self._pause = Backoff()
        self._lost: list[tuple[float, float]] = []  # when, and how many seconds
        self._lines: list[Line] = []  # the last is in use, and the others have been stuck
        self._lock = threading.Lock()
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # the parent's are kept, so that nothing here closes their connections
            self._parents, self._lines, self._lock = self._lines, [], threading.Lock()

    def fetch(self, key: str, queue_up: bool, volunteer: bool, warn: Warn) -> Fetched | None:
        """The whole entry, after waiting for a machine that is compiling it if `queue_up`.

        On None, a `volunteer` may hold the key's lease until its upload or `withdraw`.
        """
        deadline = time.monotonic() + limits.LOCK_WAIT_SECONDS
        pause = 0.05
        while self._pause.is_over:
            entry, taken = self._ask(lambda line: _look(line, key, queue_up, volunteer, warn))
            if entry or not taken or time.monotonic() > deadline:
                return entry
            time.sleep(pause)
            pause = min(pause * 1.3, 1.0)
        return None

    def read_ahead(self, keys: Sequence[str]) -> None:
        """Nobody waits for it. If it fails, the next request reports the cause."""
        if keys:
            self._line().send(lambda tier: tier.read_ahead(keys))

    def withdraw(self, key: str) -> None:
        def give_back(line: Line, tier: Tier) -> None:
            if line.leases.pop(key, None):
                tier.renew([key], line.holder, 0.0)

        for line in self._lines:
            may_yet_take_it = line.tier.has_leases and line.is_at_work
            if may_yet_take_it or key in line.leases:
                answer = line.send(partial(give_back, line))
                if key in line.leases and not line.is_stuck:
                    self._await(line, answer)

    def _ask(self, request: Callable[[Line], T]) -> T:
        failures = self._pause.failures
        try:
            line = self._line()
            result = self._await(line, line.send(lambda _: request(line)))
        except Exception:
            if self._pause.failures == failures:  # or else another thread has met the same fault
                self._pause.fail()
            raise
        self._pause.reset()
        return result

    def _await(self, line: Line, answer: Future[T]) -> T:
        start = time.monotonic()
        self._lost = [each for each in self._lost if each[0] > start - limits.REMOTE_MINUTE_SECONDS]
        left = max(limits.REMOTE_WAIT_SECONDS - sum(seconds for _, seconds in self._lost), 0.0)
        free = 0.0 if self._pause.failures else limits.REMOTE_PROMPT_SECONDS
        patience = min(max(free + left, limits.BRIEF_WAIT_SECONDS), limits.REMOTE_SILENCE_SECONDS)
        try:
            return line.result_of(answer, patience)
        finally:
            lost = min(line.silence_since(start), patience)  # we may have been frozen ourselves
            if answer.done() and not answer.exception():
                lost -= limits.REMOTE_PROMPT_SECONDS
            elif not answer.done():
                answer.add_done_callback(partial(self._note_late_answer, start))
            if lost > 0:
                self._lost.append((time.monotonic(), lost))

    def _note_late_answer(self, asked: float, answer: Future[Any]) -> None:
        if not answer.exception() and time.monotonic() - asked < limits.REMOTE_PROMPT_SECONDS:
            self._pause.reset()

    def _line(self) -> Line:
        with self._lock:
            if not self._lines or self._lines[-1].is_stuck:
                self._lines = [line for line in self._lines if line.is_stuck or line.leases]
                if len(self._lines) >= limits.REMOTE_STUCK_REQUESTS:
                    raise Fault(reasons.REMOTE_DOWN, f"{self.name} still does not answer")
                self._lines = [*self._lines, Line(self._open_tier(), self._owner)]
                self.name = self._lines[-1].tier.name
            return self._lines[-1]


def _look(
    line: Line, key: str, queue_up: bool, volunteer: bool, warn: Warn
) -> tuple[Fetched | None, bool]:
    """The entry if it is there, and whether another machine is at work on it."""
    tier = line.tier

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
    if not tier.claim(key, line.holder) if volunteer else tier.is_leased(key):
        return None, True
    if volunteer:
        line.leases[key] = time.monotonic() + limits.LOCK_WAIT_SECONDS
    return whole(), False  # an upload may have ended the last lease a moment ago
