"""What a program's processes have reported of their builds, for `run` and the pytest plugin."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from progcache.layer.callers import module_and_file
from progcache.layer.loaders import can_load_us
from progcache.system import report
from progcache.system.environment import hiding_the_machines_icd, machine_wide_layer
from progcache.system.files import content_of
from progcache.values import reasons
from progcache.values.text import counted, duration

LOST = "some builds could not be reported; the temporary folder may be full"


class Compiled(NamedTuple):
    text: str  # the program, and why it was compiled
    is_cached: bool  # if not, it will be compiled next time too
    where: str
    test: str


class Builds:
    def __init__(self, path: str) -> None:
        """Reads a report, and passes it on if this process is under another `run` itself."""
        self.keys: dict[str, set[str]] = defaultdict(set)  # by the store's folder
        self.compiled: list[Compiled] = []
        self.warnings: list[str] = []
        self._loaders: set[str] = set()  # those that Pythons had loaded when they ended
        self.own_binaries: Counter[str] = Counter()  # by module
        self._failed = self._hits = self._passed_through = 0
        self._first_compiles: dict[str, float] = {}  # of the hits: seconds, by key
        for line in content_of(path).splitlines(keepends=True):
            report.pass_on(line)
            self.add(line)
        self.is_complete = report.is_complete(path)
        if not self.is_complete:
            report.mark_incomplete()

    def add(self, line: bytes) -> None:
        """Besides what `report.tell` always writes, a line may have one of these:

        `warning`; `reason`, if no cache could have served the build, with `callers` if the layer
        wrote the line; `where`, `test` and `is_cached`, for a compile; `hit`, which is the key and
        the seconds of its first compile. A line from `progcache_boot.py` has only `loaded`.
        """
        with suppress(ValueError):  # a killed process may leave half a line
            build = json.loads(line)
            if "loaded" in build:
                self._add_loaders(build["loaded"])
                return
            self.keys[build["directory"]].update(build["keys"])
            if build.get("warning"):
                self.warnings.append(build["warning"])
            elif build.get("reason") == reasons.OWN_BINARY.name:
                module = build["program"].partition("/")[0]
                if "callers" in build:
                    module, _ = module_and_file(bytes.fromhex(build["callers"]))
                self.own_binaries[module] += 1
            elif build.get("reason") == reasons.BUILD_FAILED.name:
                self._failed += 1
            elif build.get("reason") == reasons.PASS_THROUGH.name:
                self._passed_through += 1
            elif build["why"]:
                text = f"{build['program']}: {build['why']}"
                site = build.get("where", ""), build.get("test", "")
                is_cached = build.get("is_cached", bool(build["keys"]))
                self.compiled.append(Compiled(text, is_cached, *site))
            elif build.get("hit"):
                self._hits += 1
                key, seconds = build["hit"]
                self._first_compiles[key] = seconds

    def _add_loaders(self, loaded: list[str]) -> None:
        """The layer of `enable --system` reaches every loader, so then none is of interest."""
        if os.path.realpath(machine_wide_layer()) not in loaded or hiding_the_machines_icd():
            self._loaders.update(p for p in loaded if os.path.basename(p).startswith("libOpenCL"))

    @property
    def awaited(self) -> dict[str, set[str]]:
        """`keys`, without the stores that have nothing to wait for."""
        return {directory: keys for directory, keys in self.keys.items() if keys}

    @cached_property  # it reads each loader's file
    def unreached(self) -> list[str]:
        """A sentence for each loader whose builds may have gone unseen."""
        return [
            f"builds through {loader} are not seen, because that loader cannot load progcache; "
            "`progcache enable --system` reaches it"
            for loader in sorted(self._loaders)
            if os.path.exists(loader) and not can_load_us(loader)
        ]

    def summary(self) -> str:
        """It names no saving, because we cannot know what the driver's own cache had."""
        parts = [counted(self._hits, "hit"), counted(len(self.compiled), "compile")]
        if self._failed:
            parts.append(counted(self._failed, "failed build"))
        if self.own_binaries:
            parts.append(f"{self.own_binaries.total()} from the program's own binaries")
        if self._passed_through:
            parts.append(f"{self._passed_through} with nothing to compile")
        clauses = [", ".join(parts)]
        if self._hits:
            clauses.append(
                f"the hits first took {duration(sum(self._first_compiles.values()))} to compile"
            )
        if not self.is_complete:
            clauses.append(LOST)
        return "; ".join(clauses)
