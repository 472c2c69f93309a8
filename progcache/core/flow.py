"""The way of every build, whichever door it came through."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from time import monotonic, perf_counter
from typing import TYPE_CHECKING

from progcache.core.build import Build, Keys, P, Result
from progcache.core.faults import Faults
from progcache.core.lookup import Lookup
from progcache.core.recorder import Recorder
from progcache.model import descriptors, limits, reasons
from progcache.model.settings import Settings
from progcache.remote import Tiers
from progcache.store import Store

if TYPE_CHECKING:
    from progcache.core.interfaces import Compiler, HoldsEntries, Worker
    from progcache.core.miss import Miss
    from progcache.core.preloaded import Preloaded


class Flow:
    def __init__(
        self, settings: Settings, store: Store, open_worker: Callable[[], Worker], faults: Faults
    ) -> None:
        self.settings = settings
        self.store = store
        self._open_worker = open_worker
        self._worker: Worker | None = None
        self.tiers = Tiers(settings, store.owner)
        self.faults = faults
        self.preloaded: Preloaded | None = None
        self.under_way: list[None] = []  # an item for each of the app's builds
        self._local: list[HoldsEntries] = [store, *self.tiers.bundles]
        self._recorder = Recorder(store, self.faults)
        self._next_resume = float("-inf" if settings.background else "inf")

    @property
    def worker(self) -> Worker:
        self._worker = self._worker or self._open_worker()
        return self._worker

    def obtain(self, build: Build, compiler: Compiler[P]) -> Result[P]:
        """Raises only what `compiler.compile` raises and, in strict mode, a Fault."""
        start = perf_counter()
        self.under_way.append(None)
        try:
            result = self._obtain(build, compiler, self.preloaded)
        finally:
            self.under_way.pop()
        self._recorder.record(build.request, result, perf_counter() - start)
        if result.entries and monotonic() >= self._next_resume:
            self._resume_worker()
        self._spare_descriptors()
        return result

    def _obtain(
        self, build: Build, compiler: Compiler[P], preloaded: Preloaded | None
    ) -> Result[P]:
        if self.settings.disabled:
            build = build._replace(bypass=reasons.DISABLED.bypass())
        lookup = Lookup(build, compiler, self.faults.guard(), self.store.scans)
        for keys in lookup.candidates():
            if hit := (preloaded and preloaded.take(build, keys)) or lookup.search(
                keys, self._local
            ):
                return hit
        if (miss := self._begin_miss(lookup)) is None:
            return Result(compiler.compile(build.options), reasons.INTERNAL_ERROR.bypass())
        with closing(miss):
            if lookup.keys:  # or else it is a bypass
                miss.wait_for_turn()  # compile once on this machine, and once in the fleet
                if hit := lookup.search(lookup.keys, self._local) or miss.ask_the_shared_store():
                    return hit
                miss.diagnose()
                miss.run_ahead()
            self._spare_descriptors(miss)
            return miss.compile_and_keep()

    def load(self, build: Build, compiler: Compiler[P], keys: Keys) -> Result[P] | None:
        """For `warm`: only what is at hand. It is counted when a build comes for it."""
        lookup = Lookup(build, compiler, self.faults.guard(), self.store.scans)
        return lookup.search(keys, self._local)

    def preload(self, build: Build, compiler: Compiler[P]) -> Result[P]:
        """For `warm`: `obtain`, but only a compile is counted now."""
        start = perf_counter()
        result = self._obtain(build, compiler, None)
        if not result.entries:
            self._recorder.record(build.request, result, perf_counter() - start)
        return result

    def flush(self, timeout: float | None) -> bool:
        with self.faults.guard():
            return not self._recorder.keys or self.worker.flush(set(self._recorder.keys), timeout)
        return False

    def close(self) -> None:
        if self.preloaded:
            self.preloaded.clear()
        self.tiers.close()
        self.store.close()

    def _begin_miss(self, lookup: Lookup[P]) -> Miss[P] | None:
        with self.faults.guard():
            from progcache.core.miss import Miss

            return Miss(lookup, self.store, self.tiers, self.worker, self.settings, self.faults)
        return None

    def _spare_descriptors(self, miss: Miss[P] | None = None) -> None:
        """If few are left, the driver gets ours: it opens files to compile, and to launch."""
        with self.faults.guard(quiet=True):
            if descriptors.are_short():
                self.tiers.close()
                self.store.close()
                if miss:
                    miss.end_turn()

    def _resume_worker(self) -> None:
        """Starts the worker or the uploader if tasks are overdue, as after a kill or an outage."""
        self._next_resume = monotonic() + limits.RESUME_SECONDS
        with self.faults.guard(quiet=True):
            if any(overdue := self.store.overdue_tasks(self.tiers.destination)):
                self.worker.start(*overdue)
