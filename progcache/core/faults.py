"""The one place where a fault of the cache is caught, logged and, unless strict, survived."""

from __future__ import annotations

from typing import TYPE_CHECKING

from progcache.model import reasons
from progcache.model.errors import Error, Fault, Uncacheable, Untrusted
from progcache.model.outcomes import Reason, Verdict
from progcache.model.text import printable

if TYPE_CHECKING:
    from logging import Logger

    from progcache.core.interfaces import Log

DEBUG, INFO, WARNING = 10, 20, 30  # logging's levels

_MENDED = (reasons.DAMAGED_ENTRY, reasons.DAMAGED_STORE, reasons.REFUSED)  # by storing it again
_OF_A_TIER = (reasons.BAD_BUNDLE, reasons.REMOTE_DOWN)  # the build goes on without that tier


def logger(level: str | None = None) -> Logger:
    """Warnings go through logging: under `-W error` a Python warning would fail the build."""
    import logging  # the layer's helper does without it, and starts 6 ms sooner

    log = logging.getLogger("progcache")
    if level is not None:
        log.setLevel(level)
        if not log.hasHandlers():
            log.addHandler(logging.StreamHandler())
    return log


class Faults:
    def __init__(self, strict: bool = False, log: Log | None = None) -> None:
        self.strict = strict
        self.log = log or logger()
        self.of_tiers: list[Reason] = []  # yet to be counted; the others become a build's reason
        self._warned: set[object] = set()

    def guard(self, quiet: bool = False) -> Guard:
        """`quiet` is for chores that can wait, and for callers that pass the problem on."""
        return Guard(self, quiet)

    def warn_once(self, subject: object, text: str) -> None:
        level = INFO if subject in self._warned else WARNING
        self._warned.add(subject)
        self.log.log(level, "progcache: %s", printable(text))


class Guard:
    """`with guard:` ends at any exception, and the program goes on after the block."""

    def __init__(self, faults: Faults, quiet: bool) -> None:
        self._faults, self._quiet = faults, quiet
        self.verdict: Verdict | None = None  # for a build that finds no entry
        self.problem: str | None = None  # the last exception, in words
        self.uncacheable = False  # whether that was no fault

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
            faults.log.log(DEBUG, "progcache: its traceback", exc_info=cause)
