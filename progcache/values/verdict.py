"""Whether a build was a hit, a miss or a bypass, and the exceptions that carry the reason."""

from typing import Literal, NamedTuple

from progcache.errors import Error

Status = Literal["hit", "miss", "bypass"]
Place = Literal["local", "bundle", "remote"]  # where a hit was found
PLACES: tuple[Place, ...] = ("local", "bundle", "remote")  # the nearest first


class Reason:
    """`reasons.py` lists all reasons. An Enum of so many would add a millisecond to every start."""

    def __init__(self, name: str, meaning: str) -> None:
        self.name, self.meaning = name, meaning

    def miss(self, detail: str = "") -> "Verdict":
        return Verdict("miss", self, detail or self.meaning)

    def bypass(self, detail: str = "") -> "Verdict":
        return Verdict("bypass", self, detail or self.meaning)


class Verdict(NamedTuple):
    """A build's status and, for a miss or a bypass, the reason."""

    status: Status
    reason: Reason | None = None
    detail: str = ""
    nearest: str | None = None  # the most similar stored key, which the detail compares with
    changed: tuple[str, ...] = ()  # the names of the ingredients in which that key differs

    @property
    def reason_name(self) -> str:
        return self.reason.name if self.reason else ""


HIT = Verdict("hit")


class Outcome(NamedTuple):
    """What users see of a verdict."""

    status: Status
    reason: str | None
    seconds: float
    key: str | None = None  # of the first device; None if the build has no sound key
    files: tuple[str, ...] = ()  # the source files and headers that the build depends on


class Counts(NamedTuple):
    """The builds of one cache in one process."""

    hits: int
    misses: int
    bypasses: int
    reasons: dict[str, int]  # of the misses and bypasses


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
    """No trusted key signed an entry. The build is a miss, even in strict mode."""


class Fault(_Reasoned):
    """A part of the cache is broken. The build's caller sees this error only in strict mode."""
