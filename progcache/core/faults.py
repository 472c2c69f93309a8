"""The guard that keeps the cache's faults from failing a build, and the log of those faults."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from progcache.errors import Error
from progcache.values import reasons
from progcache.values.text import printable
from progcache.values.verdict import Fault, Reason, Uncacheable, Untrusted, Verdict

if TYPE_CHECKING:
    from logging import Logger

DEBUG, INFO, WARNING = 10, 20, 30  # logging's levels

# These faults make the build a miss and not a bypass, because storing the entry again mends them.
_MENDED = (reasons.DAMAGED_ENTRY, reasons.DAMAGED_STORE, reasons.REFUSED)
_OF_A_TIER = (reasons.BAD_BUNDLE, reasons.REMOTE_DOWN)  # the build skips that bundle or store


class Faults:
    def __init__(self, strict: bool = False, log_level: str | None = None) -> None:
        self.strict = strict
        self.of_tiers: list[Reason] = []  # uncounted faults of a bundle or the shared store
        self._warned: set[object] = set()
        if log_level is not None:
            self._show_log(log_level)

    def guard(self, quiet: bool = False) -> Guard:
        """A `quiet` guard logs and raises no fault: its work can wait, or its caller reports."""
        return Guard(self, quiet)

    def warn_once(self, subject: object, text: str) -> None:
        level = INFO if subject in self._warned else WARNING
        self._warned.add(subject)
        self.log(level, text)

    def logs(self, level: int) -> bool:
        return self._logger.isEnabledFor(level)

    def log(self, level: int, text: str, error: Exception | None = None) -> None:
        """Uses `logging`, because a Python warning would fail the build under `-W error`."""
        self._logger.log(level, "progcache: %s", printable(text), exc_info=error)

    @cached_property
    def _logger(self) -> Logger:
        import logging

        return logging.getLogger("progcache")

    def _show_log(self, level: str) -> None:
        import logging

        self._logger.setLevel(level)
        if not self._logger.hasHandlers():
            self._logger.addHandler(logging.StreamHandler())


class Guard:
    """Records any exception in a `with` block and goes on. In strict mode it raises instead."""

    def __init__(self, faults: Faults, quiet: bool) -> None:
        self._faults, self._quiet = faults, quiet
        self.verdict: Verdict | None = None  # the build's verdict if it finds no entry
        self.problem: str | None = None  # the last exception, in words
        self.uncacheable = False  # whether that exception was Uncacheable, which is not a fault

    def decide(self, verdict: Verdict) -> None:
        """The first reason for a miss stands, unless a bypass overrules it."""
        if self.verdict is None or verdict.status == "bypass":
            self.verdict = verdict

    def __enter__(self) -> Guard:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        self.uncacheable = isinstance(error, Uncacheable)
        if isinstance(error, Uncacheable | Untrusted | Fault):
            self.problem = error.detail
        else:
            name = "" if isinstance(error, Error) else f"{type(error).__name__}: "
            self.problem = f"{name}{error}"
        if isinstance(error, Uncacheable):
            self.decide(error.reason.bypass(error.detail))
        elif isinstance(error, Untrusted):
            self.decide(error.reason.miss(error.detail))
            self._faults.warn_once(Untrusted, f"{error}; carrying on without that entry")
        elif not self._quiet and isinstance(error, Fault):
            self._survive(error, None)
        elif not self._quiet:
            self._survive(Fault(reasons.INTERNAL_ERROR, self.problem), error)
        return True

    def _survive(self, fault: Fault, cause: Exception | None) -> None:
        reason, faults = fault.reason, self._faults
        if faults.strict:
            raise fault from cause or fault.__cause__
        subject: object = "store" if cause is None else reason
        if reason in _OF_A_TIER:
            faults.of_tiers.append(reason)
            subject = fault.detail if reason is reasons.BAD_BUNDLE else reason
        else:
            self.decide((reason.miss if reason in _MENDED else reason.bypass)(fault.detail))
        faults.warn_once(subject, f"{fault}; carrying on without it")
        if cause:
            faults.log(DEBUG, "traceback of the internal error", cause)
