"""How long a shared store may take, whatever its kind.

A `Deadline` ends one wait or transfer. The `Allowance` bounds the sum of a process's waits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from progcache import limits
from progcache.system.threads import Work
from progcache.unpatched import time
from progcache.values import reasons
from progcache.values.verdict import Fault

T = TypeVar("T")


class Deadline:
    """Each tier has one. It moves on while the tier's data keeps arriving."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._moved = 0.0  # when a transfer last made progress
        self._unnoted = 0  # the bytes that have arrived since then
        self._given_up: Work[Any] | None = None

    @property
    def is_stuck(self) -> bool:
        """Whether a request that timed out is still running."""
        return self._given_up is not None and not self._given_up.done()

    def silence_since(self, start: float) -> float:
        return time.monotonic() - max(start, self._moved)

    def result_of(self, request: Work[T], patience: float) -> T:
        """Gives up after `patience` seconds of silence. Waits longer while data keeps arriving."""
        start = time.monotonic()
        longest = max(patience, limits.REMOTE_TRANSFER_SECONDS)
        while not request.ended.wait(patience - self.silence_since(start)):
            if self.silence_since(start) >= patience or time.monotonic() - start > longest:
                self._given_up = request
                raise self._too_late()
        return request.result()

    def watch(self, pieces: Iterable[T], size_of: Callable[[T], int]) -> Iterator[T]:
        """Passes a transfer's pieces on. Ends one that is too slow, even if nobody waits for it."""
        end = time.monotonic() + limits.REMOTE_TRANSFER_SECONDS
        for piece in pieces:
            end += size_of(piece) / limits.REMOTE_BYTES_A_SECOND
            if time.monotonic() > end:
                raise self._too_late()
            self._unnoted += size_of(piece)
            if self._unnoted >= limits.REMOTE_BYTES_A_SECOND // 4:  # a trickle counts as silence
                self._moved, self._unnoted = time.monotonic(), 0
            yield piece

    def take(self, pieces: Iterator[bytes], at_least: int) -> bytes:
        """Reads `at_least` bytes, or to the end."""
        taken, watched = [], self.watch(pieces, len)
        while at_least > 0 and (piece := next(watched, b"")):
            taken.append(piece)
            at_least -= len(piece)
        return b"".join(taken)

    def _too_late(self) -> Fault:
        return Fault(reasons.REMOTE_DOWN, f"{self._name} did not answer in time")


class Allowance:
    """Time lost in the last minute shortens the next wait, down to a moment."""

    def __init__(self, pause: limits.Backoff) -> None:
        """After a failure, builds skip the shared store during the `pause`."""
        self._pause = pause
        self._lost: list[tuple[float, float]] = []  # each wait's end, and the seconds that it lost

    def result_of(self, request: Work[T], deadline: Deadline) -> T:
        start = time.monotonic()
        self._lost = [each for each in self._lost if each[0] > start - limits.REMOTE_MINUTE_SECONDS]
        left = max(limits.REMOTE_WAIT_SECONDS - sum(seconds for _, seconds in self._lost), 0.0)
        free = 0.0 if self._pause.failures else limits.REMOTE_PROMPT_SECONDS
        patience = min(max(free + left, limits.BRIEF_WAIT_SECONDS), limits.REMOTE_SILENCE_SECONDS)
        try:
            return deadline.result_of(request, patience)
        finally:
            lost = min(deadline.silence_since(start), patience)  # the process may have been stopped
            if not request.done():
                request.add_done_callback(partial(self._note_late_answer, start))
            elif not request.exception():
                lost -= limits.REMOTE_PROMPT_SECONDS
            if lost > 0:
                self._lost.append((time.monotonic(), lost))

    def _note_late_answer(self, asked: float, request: Future[Any]) -> None:
        if not request.exception() and time.monotonic() - asked < limits.REMOTE_PROMPT_SECONDS:
            self._pause.reset()
