"""Where a build's verdict goes: the counters, the history, the log and `run`."""

from __future__ import annotations

import os
from typing import Any

from progcache.core.build import Result
from progcache.core.faults import INFO, Faults
from progcache.key import may_read_files
from progcache.model import limits, reasons, report
from progcache.model.request import BuildRequest
from progcache.model.settings import REPORT_VARIABLE
from progcache.model.text import printable
from progcache.store import Store

# For these, nothing may be written beside the store.
_HANDS_OFF = (reasons.DISABLED, reasons.STORE_TOO_NEW, reasons.STORE_UNTRUSTED)
_NO_HISTORY = (*_HANDS_OFF, reasons.STORE_UNUSABLE, reasons.STORE_BUSY, reasons.PASS_THROUGH)
# Misses that are likely to come again in every run.
_RECURRING = (
    *(reasons.HEADERS_VANISHED, reasons.DEVICE_MISSING),
    *(reasons.DEVICE_EXCLUSIVE, reasons.WORKER_FAILED),
)


def _avoided(result: Result[Any]) -> float:
    return max((entry.compile_seconds for entry in result.entries), default=0.0)


class Recorder:
    def __init__(self, store: Store, faults: Faults) -> None:
        self._store = store
        self._faults = faults
        self._under_run = REPORT_VARIABLE in os.environ
        self.keys: set[str] = set()  # that `flush` answers for

    def record(self, request: BuildRequest, result: Result[Any], seconds: float) -> None:
        result.seconds, verdict = seconds, result.verdict
        keys = {key.digest for key in result.keys}
        awaited = set() if verdict.status == "bypass" else keys
        self.keys |= awaited
        if verdict.reason not in _HANDS_OFF:
            with self._faults.guard(quiet=True):
                self._count(result, keys)
                for key in result.keys if awaited else ():
                    # Other texts are found without a scan, unless their entry is an older one.
                    if key.scan and (key.headers or result.entries or may_read_files(request)):
                        self._store.scans.put(*key.scan)
        if verdict.reason and verdict.reason not in _NO_HISTORY:
            with self._faults.guard():
                self._warn_if_it_will_recur(request, result)
                if not self._store.readonly:
                    self._store.history.add(request, min(keys, default=None), verdict)
        if self._faults.log.isEnabledFor(INFO):
            why = f": {verdict.reason_name} ({verdict.detail})" if verdict.reason else ""
            words = printable(f"{verdict.status} {request.label}{why}")
            self._faults.log.log(INFO, "progcache: %s, %.1f ms", words, seconds * 1000)
        if self._under_run:
            with self._faults.guard():
                compiled = verdict.reason not in (None, reasons.PASS_THROUGH)
                why = verdict.detail if compiled else ""
                saved = _avoided(result) - seconds if verdict.status == "hit" else None
                report.tell(request.label, why or None, self._store.directory, awaited, saved)

    def _count(self, result: Result[Any], keys: set[str]) -> None:
        verdict = result.verdict
        if verdict.reason or result.entries:  # what `warm` compiled was counted then, as a miss
            spent = result.seconds - result.compile_seconds
            self._store.count(verdict.status, verdict.reason_name, keys, spent, _avoided(result))
        while self._faults.of_tiers:
            self._store.count("note", self._faults.of_tiers.pop().name)

    def _warn_if_it_will_recur(self, request: BuildRequest, result: Result[Any]) -> None:
        """A bypass loses pyopencl's own cache too, so it may be slower than without us."""
        verdict = result.verdict
        slow = verdict.status == "bypass" and result.compile_seconds >= limits.SLOW_BYPASS_SECONDS
        if (slow and verdict.reason is not reasons.INTERNAL_ERROR) or verdict.reason in _RECURRING:
            self._faults.warn_once(
                verdict.reason,
                f"{request.label} is not cached, and took {result.compile_seconds:.1f} s to "
                f"compile: {verdict.detail} ({verdict.reason_name})",
            )
