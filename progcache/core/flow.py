"""The flow, which conducts every build: the lookup, a miss if that fails, and the counting.

What this file imports at its top only reads the database. The code that writes is imported on first
use, by `miss_path_class`. A hit needs it only for upkeep, or if it must be compiled after all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from progcache import limits
from progcache.core.build import Build, Compiler, Keys, P, Result
from progcache.core.faults import Faults
from progcache.core.log import INFO
from progcache.core.lookup import Fetch, Lookup
from progcache.core.tally import Tally
from progcache.settings import Settings
from progcache.store import location
from progcache.store.journal import scan_lists_of
from progcache.store.read import BUILD, Reader
from progcache.system import report
from progcache.system.files import descriptors_are_short
from progcache.system.signals import hold_ctrl_c
from progcache.unpatched import thread, time
from progcache.values import reasons
from progcache.values.request import BuildRequest, Site
from progcache.values.verdict import Fault, Verdict

if TYPE_CHECKING:
    from progcache.bundles.bundle import Bundle
    from progcache.core.miss import MissPath
    from progcache.core.ready import Ready


_NO_HISTORY = (
    *(*reasons.HANDS_OFF, *reasons.NOTHING_TO_COMPILE),
    *(reasons.STORE_UNUSABLE, reasons.STORE_BUSY),
)


def miss_path_class() -> type[MissPath]:
    """Imports the code that compiles, locks, writes or starts a process. A hit needs none of it."""
    from progcache.core.miss import MissPath

    return MissPath


class Flow:
    """Runs the builds of one cache, from the lookup to the counters."""

    def __init__(self, settings: Settings, faults: Faults, owner: int = 0) -> None:
        """`owner` is the process id of the program that builds, if that is not this process."""
        self.settings, self.faults, self.owner = settings, faults, owner
        self.reader = Reader(location.store_directory(settings.directory), settings, _diagnose)
        self.bundles: list[Bundle] = []
        if settings.bundles:
            from progcache.bundles import bundle

            self.bundles = [bundle.Bundle(path, settings.trusted_keys) for path in settings.bundles]
        self.local: list[Fetch] = [("local", self.reader.fetch)]
        self.local += [("bundle", each.fetch) for each in self.bundles]
        self.scans = scan_lists_of(self.reader)
        self.tally = Tally(self.reader, faults)
        self.ready: Ready | None = None
        self.building_threads: set[int] = set()  # `Cache.warm` pauses while these threads build
        self._awaited: set[str] = set()  # the keys that `flush` waits for
        self._miss_path: MissPath | None = None
        self._next_look_at_tasks = float("-inf")

    @property
    def miss_path(self) -> MissPath:
        hold_ctrl_c()
        if self._miss_path is None:
            new = miss_path_class()
            made = new(self.settings, self.faults, self.reader, self.bundles, self.owner)
            self._miss_path = self._miss_path or made  # another thread may have been quicker
        return self._miss_path

    def prepare_for_a_miss(self) -> None:
        """Imports the miss path and the shared store's libraries, if no build can do without."""
        with self.faults.guard(quiet=True):
            is_new = not (self.settings.disabled or self.bundles or self.reader.signature())
            if is_new and (client := self.miss_path.client):
                client.prepare()

    def obtain(self, build: Build, compiler: Compiler[P]) -> Result[P]:
        """Loads or compiles the program. Raises only `compile`'s errors, or a Fault if strict."""
        self.finish_held_programs(everything=False)
        start = time.perf_counter()
        self.building_threads.add(thread.get_ident())
        try:
            result = self._obtain(build, compiler, self.ready)
        except compiler.failure:
            if not (build.bypass and build.bypass.reason in reasons.HANDS_OFF):
                self.count_bypass(build.request, build.site, reasons.BUILD_FAILED.bypass())
            raise
        finally:
            self.building_threads.discard(thread.get_ident())
        self._record(build.request, build.site, result, time.perf_counter() - start)
        if result.entries and self._miss_path:
            with self.faults.guard():
                self._miss_path.late.follow_hit(build, compiler, result)
        if result.entries and self.settings.background:
            self._restart_overdue_tasks()
        self._spare_descriptors()
        return result

    def only_counts(self, hit: Result[Any]) -> bool:
        """Whether all that `obtain` does after this hit is upkeep, which nobody need wait for."""
        is_watched = self.faults.strict or self.faults.log.takes(INFO) or report.is_wanted()
        is_followed = self._miss_path and self._miss_path.late.follows(hit)
        return not (is_watched or is_followed or hit.found_in == "remote")

    def count_bypass(
        self, request: BuildRequest, site: Site, verdict: Verdict, is_reported: bool = False
    ) -> bool:
        """Records a build that gave no program, or that went to the driver without `obtain`.

        With `is_reported`, `progcache run` knows of it. Returns whether the store is usable.
        """
        result = Result(None, reasons.DISABLED.bypass() if self.settings.disabled else verdict)
        result.is_reported = is_reported
        with self.faults.guard() as opening:
            if result.verdict.reason not in reasons.HANDS_OFF:
                self.reader.check()
        if opening.verdict:
            self._tell(request, site, result, set())
        else:
            self._record(request, site, result, 0.0)
        return not opening.verdict

    def in_full(self, build: Build, compiler: Compiler[P], keys: Sequence[str]) -> P | None:
        """Compiles a program that is asked for its binary, and counts that. See `Late.in_full`."""
        start = time.perf_counter()
        if not (result := self.miss_path.late.in_full(build, compiler, keys)):
            return None
        result.compile_seconds = time.perf_counter() - start
        self._record(build.request, build.site, result, result.compile_seconds)
        return result.program

    def load(self, build: Build, compiler: Compiler[P], keys: Keys) -> Result[P] | None:
        """Loads a program for `Cache.warm`, or returns None. The app's build counts the hit."""
        return Lookup(build, compiler, self.faults.guard(), self.scans).search(keys, self.local)

    def preload(self, build: Build, compiler: Compiler[P]) -> Result[P]:
        """Loads or compiles a program for `Cache.warm`. The app's build counts a hit."""
        start = time.perf_counter()
        result = self._obtain(build, compiler, None)
        if not result.entries:
            self._record(build.request, build.site, result, time.perf_counter() - start)
        return result

    def flush(self, timeout: float | None) -> bool:
        self.finish_held_programs(everything=True)
        with self.faults.guard():
            return not self._awaited or self.miss_path.launcher.flush(set(self._awaited), timeout)
        return False

    def close(self) -> None:
        if self.ready:
            self.ready.clear()
        self.finish_held_programs(everything=True)
        self._close_files()

    def finish_held_programs(self, everything: bool) -> None:
        if self._miss_path:
            with self.faults.guard():
                self._miss_path.finish_held_programs(everything)

    def _obtain(self, build: Build, compiler: Compiler[P], ready: Ready | None) -> Result[P]:
        chosen = self.settings
        if chosen.disabled:
            build = build._replace(bypass=reasons.DISABLED.bypass())
        elif not (build.bypass and build.bypass.reason in reasons.HANDS_OFF):
            build = build._replace(exclude=chosen.exclude, other_drivers=chosen.other_drivers)
        lookup = Lookup(build, compiler, self.faults.guard(), self.scans)
        if hit := lookup.run(ready, self.local):
            return hit
        with self.faults.guard() as crossing:
            miss_path = self.miss_path
        if crossing.problem:
            return Result(compiler.compile(build.options), reasons.INTERNAL_ERROR.bypass())
        return miss_path.obtain(lookup, self.local, self._spare_descriptors)

    def _record(
        self, request: BuildRequest, site: Site, result: Result[Any], seconds: float
    ) -> None:
        """Passes the verdict to the counters, the history, the log and `progcache run`."""
        result.seconds, verdict = seconds, result.verdict
        awaited = set() if verdict.status == "bypass" else {key.digest for key in result.keys}
        self._awaited |= awaited
        if verdict.reason not in reasons.HANDS_OFF:
            with self.faults.guard(quiet=True):
                if self.tally.add_to_journal(request, result) and not self.reader.readonly:
                    self.miss_path.store.fold_journal(wait=False, evict=True)
                for key in result.keys:
                    # A source without includes needs no scan list, unless its entry was found only
                    # after a scan, as happens when another version of the scan made its key.
                    if key.new_scan and (key.headers or result.entries):
                        self.scans.put(*key.new_scan)
        if verdict.reason and verdict.reason not in _NO_HISTORY:
            with self.faults.guard():
                self.miss_path.add_to_history(request, site, result)
        self._tell(request, site, result, awaited)

    def _tell(
        self, request: BuildRequest, site: Site, result: Result[Any], awaited: set[str]
    ) -> None:
        self.tally.count(result)
        with self.faults.guard():
            self.tally.log(request, site, result)
            self.tally.report(request, site, result, awaited)

    def _restart_overdue_tasks(self) -> None:
        """Tasks are overdue if their worker was killed, or the shared store was down for long."""
        if time.monotonic() < self._next_look_at_tasks:
            return
        self._next_look_at_tasks = time.monotonic() + limits.RESUME_SECONDS
        with self.faults.guard(quiet=True):
            kinds = self.reader.overdue_tasks()
            if BUILD in kinds or (kinds and self.settings.remote):
                self.miss_path.launcher.start_for(kinds)

    def _spare_descriptors(self) -> bool:
        """Closes our files if few descriptors are left, because the driver needs some too."""
        with self.faults.guard(quiet=True):
            if descriptors_are_short():
                self._close_files()
                return True
        return False

    def _close_files(self) -> None:
        for bundle in self.bundles:
            bundle.close()
        self.reader.close()
        if self._miss_path:
            self._miss_path.store.close()


def _diagnose(reader: Reader, error: Exception) -> Fault:
    return miss_path_class().diagnose_store(reader, error, not reader.settings.strict)
