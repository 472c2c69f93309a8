"""What became of a build, and why."""

from typing import Literal, NamedTuple

from progcache.errors import Error

Status = Literal["hit", "miss", "bypass"]


class Reason:
    """`reasons.py` has them all. An Enum of so many would add a millisecond to every start."""

    def __init__(self, name: str, meaning: str) -> None:
        self.name, self.meaning = name, meaning

    def miss(self, detail: str = "") -> "Verdict":
        return Verdict("miss", self, detail or self.meaning)

    def bypass(self, detail: str = "") -> "Verdict":
        return Verdict("bypass", self, detail or self.meaning)


class Verdict(NamedTuple):
    """What became of a build and, unless it is a hit, why."""

    status: Status
    reason: Reason | None = None
    detail: str = ""
    nearest: str | None = None  # the stored key that it was compared with

    @property
    def reason_name(self) -> str:
        return self.reason.name if self.reason else ""


HIT = Verdict("hit")


class Outcome(NamedTuple):
    """What users see of a verdict."""

    status: Status
    reason: str | None
    seconds: float


class _Reasoned(Error):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail or reason.meaning

    def __str__(self) -> str:
        return f"{self.detail} ({self.reason.name})"


class Uncacheable(_Reasoned):
    """This build cannot be cached soundly. Nothing is broken, so strict mode lets it pass."""


class Untrusted(_Reasoned):
    """No trusted key signed this. It is a miss, in strict mode too."""


class Fault(_Reasoned):
    """Something of the cache's own is broken. Only strict mode lets it reach a build's caller."""
