"""The three kinds of job that a builder's child does, and its answer. Each is one JSON line."""

from __future__ import annotations

import json
from typing import Literal, NamedTuple

from progcache.store.catalog import Catalog
from progcache.values import reasons
from progcache.values.recipe import Recipe
from progcache.values.verdict import Reason, Uncacheable


class Finish(NamedTuple):
    """Get the binary for a pending key, on the driver that the recipe was made with."""

    recipe: Recipe
    key: str
    may_hold_gpu: bool = False  # `warm` may use a GPU in exclusive mode; the worker may not


class Rebuild(NamedTuple):
    """Build a recipe for a device on this machine, for `progcache warm`."""

    recipe: Recipe
    device: int | None  # an index into `all_devices()`; None for the driver that the recipe names
    last_used: float | None = None  # of the entry that the recipe came from


class RunAhead(NamedTuple):
    """Build a recipe that a running program is likely to ask for next."""

    recipe: Recipe


Job = Finish | Rebuild | RunAhead
_KINDS: dict[str, type[Job]] = {kind.__name__: kind for kind in (Finish, Rebuild, RunAhead)}


Outcome = Literal["stored", "fetched", "present", "stopped"]


class Answer(NamedTuple):
    status: Outcome | Literal["started", "failed", "interrupted"]
    key: str | None = None
    reason: str = ""
    detail: str = ""

    @classmethod
    def failure(cls, key: str | None, reason: Reason, detail: str = "") -> Answer:
        return cls("failed", key, reason.name, detail or reason.meaning)


def encode(job: Job) -> bytes:
    fields = job._asdict() | {"recipe": job.recipe.encode().hex()}
    return json.dumps([type(job).__name__, fields]).encode() + b"\n"


def decode(line: bytes) -> Job:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields | {"recipe": Recipe.decode(bytes.fromhex(fields["recipe"]))})


def recipe_in(catalog: Catalog, key: str) -> Recipe:
    if (recipe := catalog.recipe_to_build(key)) is None:
        raise Uncacheable(reasons.EVICTED)
    return recipe
