"""Tells of each build: to `Cache.counts`, the store's journal, the log and `progcache run`."""

from collections import defaultdict
from typing import Any

from progcache.core.build import Result
from progcache.core.faults import Faults
from progcache.core.log import INFO
from progcache.store.journal import count_build, journal_line
from progcache.store.read import Reader
from progcache.system import report
from progcache.system.forks import ForkAware
from progcache.values import reasons
from progcache.values.request import BuildRequest, Site
from progcache.values.verdict import Counts


class Tally(ForkAware):
    def __init__(self, reader: Reader, faults: Faults) -> None:
        self._reader, self._faults = reader, faults
        self._counts: dict[tuple[str, str], int] = defaultdict(int)  # by status and reason
        self._credited: set[str] = set()  # the keys whose first compile has been counted
        super().__init__()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._counts.clear()

    def counts(self) -> Counts:
        statuses: dict[str, int] = defaultdict(int)
        by_reason: dict[str, int] = defaultdict(int)
        for (status, reason), count in self._counts.copy().items():
            statuses[status] += count
            by_reason[reason] += count
        by_reason.pop("", None)
        return Counts(statuses["hit"], statuses["miss"], statuses["bypass"], dict(by_reason))

    def count(self, result: Result[Any]) -> None:
        if _is_counted(result):
            self._counts[result.verdict.status, result.verdict.reason_name] += 1

    def add_to_journal(self, request: BuildRequest, result: Result[Any]) -> bool:
        """Returns whether the journal is full."""
        verdict, is_full = result.verdict, False
        if _is_counted(result):
            keys = {key.digest for key in result.keys}
            # A driver compiles a program more quickly the second time, so it counts only once.
            spared = 0.0 if keys <= self._credited else result.first_compile_seconds
            if result.entries:
                self._credited |= keys
            word = verdict.reason_name or result.found_in or ""
            spent = result.seconds - result.compile_seconds
            module = request.shown_module
            line = journal_line(verdict.status, word, keys, spent, spared, module)
            is_full = count_build(self._reader, line)
        while self._faults.of_tiers:
            is_full |= count_build(
                self._reader, journal_line("note", self._faults.of_tiers.pop().name)
            )
        return is_full

    def log(self, request: BuildRequest, site: Site, result: Result[Any]) -> None:
        if not self._faults.log.takes(INFO):
            return
        verdict, label = result.verdict, request.label_given(result.kernels)
        why = f": {verdict.reason_name} ({verdict.detail})" if verdict.reason else ""
        where = f", at {site.where}" if verdict.reason and site.where else ""
        self._faults.log.write(
            INFO,
            f"{verdict.status} {label}{why}, {result.seconds * 1000:.1f} ms{where}",
            status=verdict.status,
            program=label,
            reason=verdict.reason_name or None,
            key=result.keys[0].digest if result.keys else None,
            seconds=result.seconds,
            hit_from=result.found_in,
            where=site.where or None,
            test=site.without_parameters().test or None,
        )

    def report(
        self, request: BuildRequest, site: Site, result: Result[Any], awaited: set[str]
    ) -> None:
        if result.is_reported or not report.is_wanted():
            return
        verdict, label = result.verdict, request.label_given(result.kernels)
        directory = self._reader.directory
        is_cached = bool(awaited)
        # Report only keys that have tasks. With none, `run --wait` need not open the store.
        with self._faults.guard(quiet=True):
            awaited = set(filter(self._reader.has_tasks, awaited))
        if verdict.reason in reasons.NOTHING_TO_CACHE:
            report.tell(label, None, directory, reason=verdict.reason_name)
        elif verdict.reason:
            more = site._asdict() | {"is_cached": is_cached}
            report.tell(label, verdict.detail, directory, awaited, **more)
        elif awaited or report.wants(report.HITS):
            hit = result.keys[0].digest, result.first_compile_seconds
            report.tell(label, None, directory, awaited, hit=hit)


def _is_counted(result: Result[Any]) -> bool:
    """A program that `Cache.warm` compiled was counted as a miss, so taking it is no hit."""
    return bool(result.verdict.reason or result.entries)
