"""The way of every build, whichever door it came through."""

from __future__ import annotations

import threading
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING

from progcache.drivers import answers, patches, programs
from progcache.drivers.programs import Built, Keys, Order
from progcache.errors import Fault, Uncacheable
from progcache.faults import Faults
from progcache.ledger import Ledger
from progcache.outcomes import Cause, Reason, Verdict
from progcache.search import Search
from progcache.settings import Settings
from progcache.store.local import LocalStore
from progcache.warm.shelf import Shelf

if TYPE_CHECKING:
    import pyopencl as cl

    from progcache.keeper import Keeper
    from progcache.store.bundle import Bundle


class Flow:
    def __init__(self, settings: Settings, store: LocalStore, bundles: list[Bundle]) -> None:
        patches.apply()
        self._settings = settings
        self._store = store
        self.disabled = settings.disabled
        self._lock = threading.Lock()
        self.nearby: list[LocalStore | Bundle] = [store, *bundles]
        self.faults = Faults(settings.strict, lambda reason: store.count("note", reason.value))
        self.shelf = Shelf()
        self._ledger = Ledger(store, self.faults)
        self._keeper: Keeper | None = None
        self._resumed = not settings.background

    def program(self, order: Order, into: cl.Program | None = None) -> cl.Program:
        start = perf_counter()
        builds = self.shelf.builds
        builds.append(None)
        try:
            built, keys, verdict = self._obtain(order)
        finally:
            builds.pop()
        self._ledger.record(built, keys, verdict, perf_counter() - start)
        if verdict is None and not self._resumed:
            self._resume_worker()
        return answers.deliver(built, into)

    def _obtain(self, order: Order) -> tuple[Built, Keys, Verdict | None]:
        """With no verdict for a hit."""
        keys = self._keys(order)
        if isinstance(keys, Cause):
            return programs.from_source(order), {}, Verdict("bypass", keys)
        if ready := self.shelf.take(order, keys):
            return ready, keys, None
        built, verdict = self._load_or_compile(order, keys)
        return built, keys, verdict

    def _load_or_compile(self, order: Order, keys: Keys) -> tuple[Built, Verdict | None]:
        search = Search(order, keys, self.faults)
        if built := search.through(self.nearby):
            return built, None
        keeper = self.keeper
        with keeper.turn(search):  # compile once on this machine, and once in the fleet
            if built := search.through(self.nearby) or keeper.from_shared_store(search):
                return built, None
            verdict = keeper.diagnose(search)
            built = programs.from_source(order, keys)
            return built, keeper.keep(built, search, verdict)

    def prepare(self, order: Order, keys: Keys, may_compile: bool) -> Built | None:
        """For `warm`: a load is counted only when a build comes for it."""
        if not may_compile:
            return Search(order, keys, self.faults).through(self.nearby)
        start = perf_counter()
        built, verdict = self._load_or_compile(order, keys)
        if verdict:
            self._ledger.record(built, keys, verdict, perf_counter() - start)
        return built

    def flush(self, timeout: float | None) -> bool:
        if not self._ledger.keys:
            return True
        return self.keeper.flush(set(self._ledger.keys), timeout)

    @property
    def keeper(self) -> Keeper:
        """All that only a miss needs, and a run of hits never imports."""
        if self._keeper is None:
            from progcache.keeper import Keeper

            with self._lock:
                self._keeper = self._keeper or Keeper(self._settings, self._store, self.faults)
        return self._keeper

    def _keys(self, order: Order) -> Keys | Cause:
        if self.disabled:
            return Cause.of(Reason.DISABLED)
        try:
            return programs.keys_of(order)
        except Uncacheable as why:
            return Cause(why.reason, why.detail)

    def _resume_worker(self) -> None:
        """Work left by a worker that was killed, or outlasted by an outage, needs no new miss."""
        self._resumed = True
        with suppress(Fault):  # a hit does not depend on it
            if self._store.has_overdue_tasks(uploads=bool(self._settings.remote)):
                from progcache.warm.launch import Launcher

                Launcher(self._store, self._settings.remote).start()
