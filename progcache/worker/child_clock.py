"""How long a builder's child has had for its work."""

from __future__ import annotations

import time
from contextlib import suppress

import psutil

from progcache.model import limits

_LONGEST_STEP = 1.0  # between two looks; a longer one means that we were frozen too
_LEAST_SHARE = 0.05  # so that the time runs out even where a hung child is said to be running


class ChildClock:
    """It stands still while the child is stopped, and slows while others have the child's core."""

    def __init__(self, pid: int) -> None:
        self.seconds = self.stopped_seconds = 0.0
        self.memory = 0
        self._pid, self._looked = pid, time.monotonic()
        self._cpu: float | None = None

    @property
    def is_stopped(self) -> bool:
        return self.stopped_seconds > limits.STOPPED_SECONDS

    def look(self) -> None:
        step = min(time.monotonic() - self._looked, _LONGEST_STEP)
        self._looked = time.monotonic()
        with suppress(psutil.Error):
            child = psutil.Process(self._pid)
            status, cpu, self.memory = child.status(), child.cpu_times(), child.memory_info().rss
            before, self._cpu = self._cpu, cpu.user + cpu.system
            if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                self.stopped_seconds += step
                return
            if status == psutil.STATUS_RUNNING and before is not None:
                step = min(max(self._cpu - before, _LEAST_SHARE * step), step)
        self.seconds, self.stopped_seconds = self.seconds + step, 0.0
