"""Why a key has no entry: worked out at the miss, while the nearest entry is still there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from progcache import drivers
from progcache.drivers import VARIABLE
from progcache.key import Key, difference
from progcache.model import reasons
from progcache.model.outcomes import Verdict
from progcache.model.request import BuildRequest
from progcache.store import Store

if TYPE_CHECKING:
    from progcache.remote.bundle import Bundle


def of(
    key: Key,
    request: BuildRequest,
    store: Store,
    bundles: Sequence[Bundle],
    outdated: Verdict | None,
) -> Verdict:
    """`outdated` is why an entry under this very key did not serve."""
    progress = store.catalog.progress(key.digest)
    if progress and not (outdated and progress.state == "stored"):
        failure = progress.failure or reasons.PENDING
        return failure.bypass() if failure in reasons.LASTING else failure.miss()
    verdict = (
        outdated
        or store.history.removal(key.digest)
        or _against_namesakes(key, request, store, bundles)
    )
    if store.readonly:
        return reasons.READ_ONLY.miss(f"{verdict.detail}, and the store is read-only")
    return verdict


def outdated_with(key: Key, verdict: Verdict, store: Store) -> list[str]:
    """The keys that followed its predecessor last time, and that the same change has outdated."""
    store.catch_up()
    catalog, nearest = store.catalog, verdict.nearest or ""
    later = catalog.used_after(nearest)
    if verdict.reason is reasons.HEADER_CHANGED and later:
        old = catalog.ingredients_of(nearest)
        files = (name for name in difference.header_names(old) if name.startswith("header "))
        gone = {(name, old[name]) for name in files if key.headers.get(name) != old[name]}
        return [each for each in later if not gone.isdisjoint(catalog.ingredients_of(each).items())]
    return later


def _against_namesakes(
    key: Key, request: BuildRequest, store: Store, bundles: Sequence[Bundle]
) -> Verdict:
    stored = {
        other: ingredients
        for catalog in (store.catalog, *(bundle.catalog for bundle in bundles))
        for other, ingredients in catalog.namesakes(request.shown_module, request.name)
        if other != key.digest
    }
    fields = key.identity.fields
    hidden = [name.removeprefix(VARIABLE) for name in fields if fields[name] == drivers.HIDDEN]
    return difference.diagnose(key.ingredients, stored, hidden)
