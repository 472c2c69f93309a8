"""The guard that keeps the cache's faults from failing a build."""

from __future__ import annotations

from progcache.core.log import DEBUG, INFO, WARNING, Log
from progcache.errors import Error
from progcache.system.signals import is_from_another_thread
from progcache.values import reasons
from progcache.values.verdict import Fault, Reason, Uncacheable, Untrusted, Verdict

# These faults make the build a miss and not a bypass, because storing the entry again mends them.
_MENDED = (reasons.DAMAGED_ENTRY, reasons.DAMAGED_STORE, reasons.REFUSED)
_OF_A_TIER = (reasons.BAD_BUNDLE, reasons.REMOTE_DOWN)  # the build skips that bundle or store


class Faults:
    def __init__(self, strict: bool = False, log: Log | None = None) -> None:
        self.strict, self.log = strict, log or Log()
        self.of_tiers: list[Reason] = []  # uncounted faults of a bundle or the shared store
        self._warned: set[object] = set()

    def guard(self, quiet: bool = False) -> Guard:
        """A `quiet` guard logs and raises no fault: its work can wait, or its caller reports."""
        return Guard(self, quiet)

    def warn_once(self, subject: object, text: str, reason: Reason | None = None) -> None:
        level = INFO if subject in self._warned else WARNING
        self._warned.add(subject)
        self.log.write(level, text, reason=reason and reason.name)


class Guard:
    """Records our exceptions in a `with` block and goes on. In strict mode it raises instead."""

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
        if not isinstance(error, Exception) or is_from_another_thread(error):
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
            self._faults.warn_once(
                Untrusted, f"{error}; carrying on without that entry", error.reason
            )
        elif not self._quiet and isinstance(error, Fault):
            self.survive(error)
        elif not self._quiet:
            self.survive(Fault(reasons.INTERNAL_ERROR, self.problem), error)
        return True

    def survive(self, fault: Fault, cause: Exception | None = None) -> None:
        """Logs the fault, and lets it decide the build's verdict. In strict mode it raises."""
        reason, faults = fault.reason, self._faults
        if faults.strict:
            raise fault from cause or fault.__cause__
        subject: object = "store" if cause is None else reason
        if reason in _OF_A_TIER:
            faults.of_tiers.append(reason)
            subject = fault.detail if reason is reasons.BAD_BUNDLE else reason
        elif reason in _MENDED:
            self.decide(reason.miss(fault.detail))
        else:
            self.decide(reason.bypass(fault.detail))
        faults.warn_once(subject, f"{fault}; carrying on without it", reason)
        if cause:
            faults.log.write(DEBUG, "traceback of the internal error", cause)
