"""When to try again what has failed."""

import time

from progcache.model import limits


class Backoff:
    """A pause that doubles with each failure in a row."""

    def __init__(self, first_seconds: float = limits.FIRST_PAUSE_SECONDS) -> None:
        self._first_seconds = first_seconds
        self.failures, self._until, self._next_seconds = 0, 0.0, first_seconds

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._until

    def fail(self) -> None:
        self._until = time.monotonic() + self._next_seconds
        self._next_seconds = min(2 * self._next_seconds, limits.LONGEST_PAUSE_SECONDS)
        self.failures += 1

    def reset(self) -> None:
        self.failures, self._until, self._next_seconds = 0, 0.0, self._first_seconds
