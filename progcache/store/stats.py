"""A local store's statistics: of all builds, or of those of some modules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from progcache.store import location
from progcache.store.files import ALL_FILES
from progcache.store.history import HITS_FROM, REASON
from progcache.store.read import size_on_disk
from progcache.store.write import Store
from progcache.values import reasons
from progcache.values.record import Totals
from progcache.values.request import matches
from progcache.values.verdict import PLACES

_BUILDS = ("hits", "misses", "bypasses")


class Stats(NamedTuple):
    directory: str
    per_host: bool
    size_bytes: int
    max_size_bytes: int
    entries: int
    pending: int
    failed: int
    uploads: int
    hits: int
    misses: int
    bypasses: int
    hit_rate: float | None
    seconds_avoided: float
    seconds_spent: float
    reasons: dict[str, int]
    modules: Totals
    devices: Totals
    hits_from: dict[str, int]


def stats_of(store: Store, pattern: str = "*") -> Stats:
    """Builds are counted by module, so a pattern selects whole modules."""
    queries = store.catalog.queries
    by_module, chosen = queries.counters_by_module(), None
    if pattern == "*":
        counted = queries.counters()
    else:
        chosen = {each.module for each in queries.listing(pattern)}
        chosen |= {module for module in by_module if matches(pattern, module, "")}
        by_module = {module: by_module.get(module, {}) for module in chosen}
        counted = _sum_of(by_module.values())
    hits, misses, bypasses = (int(counted.get(name, 0)) for name in _BUILDS)
    stored, pending, failed = queries.count_states(chosen)
    modules, devices = queries.totals(chosen)
    for module in modules.keys() | by_module.keys():
        builds = {name: int(by_module.get(module, {}).get(name, 0)) for name in _BUILDS}
        modules[module] = modules.get(module, {"entries": 0, "size_bytes": 0}) | builds
    afar: dict[str, int] = {each: int(counted.get(HITS_FROM + each, 0)) for each in PLACES[1:]}
    return Stats(
        directory=store.directory,
        per_host=location.is_per_host(store.directory),
        size_bytes=size_on_disk(store.directory, *ALL_FILES),
        max_size_bytes=store.settings.max_size,
        entries=stored,
        pending=pending,
        failed=failed,
        uploads=queries.count_uploads(of_modules=chosen),
        hits=hits,
        misses=misses,
        bypasses=bypasses,
        hit_rate=hits / (hits + misses + bypasses) if hits + misses + bypasses else None,
        seconds_avoided=round(counted.get("seconds_avoided", 0.0), 6),
        seconds_spent=round(counted.get("seconds_spent", 0.0), 6),
        reasons={
            name.removeprefix(REASON): int(value)
            for name, value in sorted(counted.items(), key=lambda item: -item[1])
            if name.startswith(REASON)
        },
        modules=dict(sorted(modules.items())),
        devices=devices,
        hits_from={"local": hits - sum(afar.values())} | afar,
    )


def own_binaries(store: Store, pattern: str = "*") -> dict[str, int]:
    """By module, how many builds were from a program's own binaries."""
    name = REASON + reasons.OWN_BINARY.name
    return {
        module: int(counted[name])
        for module, counted in store.catalog.queries.counters_by_module().items()
        if name in counted and matches(pattern, module, "")
    }


def _sum_of(counters: Iterable[dict[str, float]]) -> dict[str, float]:
    total: dict[str, float] = defaultdict(float)
    for each in counters:
        for name, amount in each.items():
            total[name] += amount
    return total
