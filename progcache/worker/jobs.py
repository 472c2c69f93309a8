"""The job that a builder's child does, and its reply. Each is one line of JSON."""

from __future__ import annotations

import json
from typing import Literal, NamedTuple

from progcache.values.recipe import Recipe
from progcache.values.verdict import Reason


class Job(NamedTuple):
    """Builds a recipe again, and stores whatever its entry lacks."""

    recipe: Recipe
    key: str | None = None  # the pending key, if the build must come out under that one
    device: int | None = None  # an index into `all_devices()`; None for the recipe's own device
    last_used: float | None = None  # the entry's time of last use; None means now
    is_asked_for: bool = False  # by `warm`, which may use a GPU that admits only one process
    is_a_guess: bool = False  # a running program will probably ask for it, and goes first
    only_prepares: bool = False  # the child loads the driver for later jobs, and builds nothing

    def encode(self) -> bytes:
        return json.dumps([self.recipe.encode().hex(), *self[1:]]).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Job:
        recipe, *rest = json.loads(line)
        return cls._make([Recipe.decode(bytes.fromhex(recipe)), *rest])


Ending = Literal["stored", "fetched", "present", "stopped"]


class Reply(NamedTuple):
    status: Ending | Literal["started", "failed", "interrupted"]
    key: str | None = None
    reason: str = ""
    detail: str = ""

    @classmethod
    def failure(cls, key: str | None, reason: Reason, detail: str = "") -> Reply:
        return cls("failed", key, reason.name, detail or reason.meaning)
