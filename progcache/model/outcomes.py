"""What became of a build, and why."""

from typing import Literal, NamedTuple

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
