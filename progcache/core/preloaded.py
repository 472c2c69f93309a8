"""Holds the programs that `Cache.warm` has made ready. Each is handed out once."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from progcache import limits
from progcache.core.build import Build, Keys, Result
from progcache.system.forks import ForkAware
from progcache.values.verdict import HIT

Place = tuple[Hashable, frozenset[str]]


class _Slot:
    def __init__(self) -> None:
        self.done = threading.Event()
        self.result: Result[Any] | None = None


class Preloaded(ForkAware):
    def __init__(self) -> None:
        self._start_afresh()
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # keep the parent's programs: releasing is unsafe without the driver's threads
            self._parents = self._slots
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._slots: dict[Place, _Slot] = {}
        self._asked: set[Place] = set()  # what builds have asked for during a warm-up
        self._warming = 0
        self._timer: threading.Timer | None = None

    @property
    def full(self) -> bool:
        return len(self._slots) >= limits.READY_PROGRAMS

    def take(self, build: Build, keys: Keys) -> Result[Any] | None:
        """Removes and returns the preloaded program. Waits for it if it is still being prepared."""
        if not self._warming and not self._slots:
            return None
        place = _place(build, keys)
        with self._lock:
            slot = self._slots.pop(place, None)
            if self._warming:
                self._asked.add(place)
        if slot is None:
            return None
        slot.done.wait()
        ready = slot.result
        return ready and Result(ready.program, HIT, ready.keys, ready.entries)

    @contextmanager
    def filling(self, build: Build, keys: Keys) -> Iterator[_Slot | None]:
        """Yields a slot to fill, or None if the program has a slot or was already asked for."""
        place = _place(build, keys)
        with self._lock:
            wanted = place not in self._slots and place not in self._asked
            slot = self._slots.setdefault(place, _Slot()) if wanted else None
        try:
            yield slot
        finally:
            if slot:
                with self._lock:
                    if not slot.result and self._slots.get(place) is slot:
                        del self._slots[place]
                slot.done.set()

    @contextmanager
    def warming(self) -> Iterator[None]:
        with self._lock:
            self._warming += 1
            if self._timer:
                self._timer.cancel()
        try:
            yield
        finally:
            with self._lock:
                self._warming -= 1
                self._asked.clear()
                if self._slots:
                    self._timer = threading.Timer(limits.READY_SECONDS, self.clear)
                    self._timer.daemon = True
                    with suppress(RuntimeError):  # the interpreter is exiting
                        self._timer.start()

    def clear(self) -> None:
        with self._lock:
            self._slots.clear()
            if self._timer:
                self._timer.cancel()


def _place(build: Build, keys: Keys) -> Place:
    # A held program keeps its context alive, so no other context can get the same handle.
    return build.place, frozenset(key.digest for key in keys)
