"""The programs that a cache holds in memory, in one table of bounded size.

A program that `Cache.warm` has made ready is handed out once. A program of `Cache.kernels` stays,
and is shared by all its kernels. When the table is full, the least recently used program goes.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from progcache import limits
from progcache.core.build import Build, Keys, Result
from progcache.key import essence_of
from progcache.system.forks import ForkAware
from progcache.system.threads import Event, start_thread
from progcache.unpatched import Lock, RLock
from progcache.values.verdict import HIT


class Address(NamedTuple):
    # A held program keeps its context alive, so no other context can get the same handle.
    handles: tuple[int, ...]  # of the context, and then of the devices
    program: Hashable


class _Holder:
    def __init__(self) -> None:
        # Held while the program is being made. Under gevent, that thread may come here again.
        self.busy = RLock()
        self.result: Result[Any] | None = None  # set by `warm`
        self.shared: object = None  # set by `share`
        self.expires = False


class Ready(ForkAware):
    def __init__(self) -> None:
        self._parents: list[object] = []
        self._start_afresh()
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # keep the parent's programs: releasing is unsafe without the driver's threads
            self._parents.append(self._holders)
            self._start_afresh()

    def _start_afresh(self) -> None:
        self._lock = Lock()
        self._holders: dict[Address, _Holder] = {}  # the least recently used first
        self._turns: WeakValueDictionary[Address, _Holder] = WeakValueDictionary()
        self._asked: set[Address] = set()  # what builds have asked for during a warm-up
        self._warming = 0
        self._keep_on = Event()  # setting it calls off `_expire`

    def shared(self, address: Address) -> object:
        """What `share` was given for this address, or None."""
        with self._lock:
            if holder := self._holders.pop(address, None):
                self._holders[address] = holder
        return holder and holder.shared

    @contextmanager
    def turn(self, address: Address) -> Iterator[None]:
        """Lets one thread make a program to share, while others that want it wait."""
        with self._lock:
            holder = self._turns.setdefault(address, _Holder())
        with holder.busy:
            yield

    def share(self, address: Address, shared: object) -> None:
        holder = _Holder()
        holder.shared = shared
        with self._lock:
            self._add(address, holder)

    def forget(self, address: Address) -> None:
        with self._lock:
            self._holders.pop(address, None)

    @property
    def is_full_of_unclaimed(self) -> bool:
        with self._lock:
            return (
                sum(not holder.shared for holder in self._holders.values()) >= limits.READY_PROGRAMS
            )

    def take(self, build: Build, keys: Keys) -> Result[Any] | None:
        """Removes and returns a program of `warm`. Waits for it if it is still being prepared."""
        address = _address(build, keys)
        with self._lock:
            holder = self._holders.pop(address, None)
            if self._warming:
                self._asked.add(address)
        if holder is None:
            return None
        with holder.busy:
            if not (ready := holder.result):
                return None
        # `warm` may have found equal headers in other folders, so this build's own keys go on.
        pairs = zip(keys, ready.keys, strict=True)
        keys = tuple(own._replace(digest=key.digest) for own, key in pairs)
        hit = Result(ready.program, HIT, keys, ready.entries)
        hit.kernels, hit.found_in = ready.kernels, ready.found_in
        return hit

    @contextmanager
    def filling(self, build: Build, keys: Keys) -> Iterator[_Holder | None]:
        """Yields a holder to fill, or None if the program has one or was already asked for."""
        address, holder = _address(build, keys), _Holder()
        with holder.busy:
            with self._lock:
                is_wanted = address not in self._holders and address not in self._asked
                if is_wanted:
                    self._holders[address] = holder
            try:
                yield holder if is_wanted else None
            finally:
                with self._lock:
                    if self._holders.get(address) is holder:
                        del self._holders[address]
                        if holder.result:
                            self._add(address, holder)

    @contextmanager
    def warming(self) -> Iterator[None]:
        with self._lock:
            self._warming += 1
            self._keep_on.set()
        try:
            yield
        finally:
            with self._lock:
                self._warming -= 1
                self._asked.clear()
                if any(holder.expires for holder in self._holders.values()):
                    self._keep_on.set()
                    self._keep_on = Event()
                    with suppress(RuntimeError):  # the interpreter is exiting
                        start_thread(self._expire, self._keep_on)

    def clear(self) -> None:
        with self._lock:
            self._holders.clear()
            self._keep_on.set()

    def _expire(self, keep_on: Event) -> None:
        if keep_on.wait(limits.READY_SECONDS):
            return
        with self._lock:
            self._holders = {
                each: holder for each, holder in self._holders.items() if not holder.expires
            }

    def _add(self, address: Address, holder: _Holder) -> None:
        """A context may take much of a device's memory, so their number is bounded too."""
        holders = self._holders
        holders.pop(address, None)
        holders[address] = holder
        alike = [each for each in reversed(holders) if each.handles[1:] == address.handles[1:]]
        kept = list(dict.fromkeys(each.handles for each in alike))[: limits.READY_CONTEXTS]
        for each in alike:
            if each.handles not in kept:
                del holders[each]
        for each in list(holders)[: -limits.READY_PROGRAMS]:
            del holders[each]


def _address(build: Build, keys: Keys) -> Address:
    return Address(build.handles, essence_of(keys))
