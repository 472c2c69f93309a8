"""Works out why a key has no entry. This runs at the miss, while the nearest entry still exists."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from progcache import drivers, limits
from progcache.bundles.bundle import Bundle
from progcache.core.build import Build
from progcache.drivers import VARIABLE
from progcache.key import Key
from progcache.store import history
from progcache.store.catalog import Catalog
from progcache.store.write import Store
from progcache.values import reasons
from progcache.values.request import BuildRequest
from progcache.values.verdict import Verdict

Ingredients = dict[str, str]
_SOURCE = {
    "source": "source changed",
    "kind": "the kind of source changed",
    "code hash": "code_hash changed",
    "constants": "a specialization constant changed",
    "inputs": "an input of the link changed",
}
_LAYOUT = {
    "header layout": "a header is found in another place",
    "header order": "the embedded headers are in another order",
    "header paths": "a header that may use __FILE__ has moved",
}
_SHOWN = ("driver", "device", "platform")
_NOT_IDENTITY = ("module", "name", "step", "options", *_SOURCE)


def by_own_past(key: Key, store: Store, outdated: Verdict | None) -> Verdict | None:
    """What became of this very key, if known. `outdated` is why its entry could not be used."""
    progress = store.catalog.progress(key.digest)
    if progress and not (outdated and progress.state == "stored"):
        failure = progress.failure or reasons.PENDING
        return failure.bypass() if failure in reasons.LASTING else failure.miss()
    verdict = outdated or history.removal(store.reader, key.digest)
    return verdict and _for_store(verdict, store)


def by_versions(
    key: Key, build: Build, kernels: bytes | None, store: Store, bundles: Sequence[Bundle]
) -> Verdict:
    """Compares the key with the other versions of its program. `kernels` is None before a compile.

    A program that the user has named is a version of those with that name. Any other is a version
    of those with its source, and of those that are named after its kernel and have a similar text.
    A generator's programs are all similar, but one run asks for them at different lines.
    """
    request, module, source = build.request, build.request.shown_module, key.program["source"]
    has_name = kernels is not None or not request.caller
    stored: dict[str, Ingredients] = {}
    catalogs = (store.catalog, *map(Catalog, bundles))
    for catalog in catalogs:
        named = catalog.namesakes(module, request.shown_name(kernels or b"")) if has_name else {}
        if request.caller and request.code:
            others = history.keys_from_other_lines(store.reader, build.site) if named else ()
            latest = [each for each in named if each not in others][: limits.COMPARED_TEXTS]
            named = {each: named[each] for each in latest if _is_similar(request, catalog, each)}
            named |= catalog.with_source(module, source)
        stored |= named
    stored.pop(key.digest, None)
    fields = key.identity.fields
    hidden = [name.removeprefix(VARIABLE) for name in fields if fields[name] == drivers.HIDDEN]
    verdict = _against_nearest(key.ingredients, stored, hidden)
    # An entry without provenance may have the calling package in its key, which is no cause.
    renamed = (each for each in stored if stored[each].get("module") != request.module)
    if not verdict.nearest and any(c.lacks_provenance(each) for each in renamed for c in catalogs):
        verdict = reasons.OLD_ENTRY.miss()
    return _for_store(verdict, store)


def _is_similar(request: BuildRequest, catalog: Catalog, key: str) -> bool:
    """Whether most words of the two sources are the same. Without a recipe, the name must do."""
    if (recipe := catalog.recipe(key)) is None or request.kind != "text":
        return True
    old, new = (set(re.findall(rb"\w+", code)) for code in (recipe.request.code, request.code))
    return 2 * len(old & new) >= len(old | new)


def _for_store(verdict: Verdict, store: Store) -> Verdict:
    if store.readonly:
        return reasons.READ_ONLY.miss(f"{verdict.detail}, and the store is read-only")
    return verdict


def outdated_with(key: Key, verdict: Verdict, store: Store) -> list[str]:
    """The keys that were used after this program last time, and that the same change outdates."""
    store.catch_up()
    catalog, nearest = store.catalog, verdict.nearest or ""
    later = catalog.used_after(nearest)
    if verdict.reason is reasons.HEADER_CHANGED and later:
        old = catalog.ingredients_of(nearest)
        files = (name for name in header_names(old) if name.startswith("header "))
        gone = {(name, old[name]) for name in files if key.headers.get(name) != old[name]}
        return [each for each in later if not gone.isdisjoint(catalog.ingredients_of(each).items())]
    return later


def _against_nearest(
    new: Ingredients, stored: dict[str, Ingredients], hidden: list[str]
) -> Verdict:
    """Explains a miss by the stored key that differs least. In a tie, the first key is taken.

    `hidden` are the variables whose values the ingredients do not show.
    """
    causes = {
        key: list(_differences(old, new))
        for key, old in stored.items()
        if old.get("step") == new["step"]
    }
    candidates = [key for key in causes if causes[key] or hidden]
    if (key := min(candidates, key=lambda key: len(causes[key]), default=None)) is None:
        return reasons.FIRST_SEEN.miss()
    if not causes[key]:
        which = " or ".join(hidden)
        if len(hidden) > 3:
            which = f"one of {len(hidden)} variables, whose values are hidden,"
        return reasons.VARIABLE_CHANGED.miss(f"{which} changed")._replace(nearest=key)
    detail = "; ".join(cause.detail for cause in causes[key][: limits.SHOWN_CAUSES])
    changed = tuple(_changed(stored[key], new))
    return causes[key][0]._replace(detail=detail, nearest=key, changed=changed)


def header_names(ingredients: Iterable[str]) -> list[str]:
    """The names of the ingredients that hold a digest of a header's content."""
    return [n for n in ingredients if n.startswith(("header ", "embedded ")) and n not in _LAYOUT]


def _changed(old: Ingredients, new: Ingredients) -> list[str]:
    return [name for name in new | old if old.get(name) != new.get(name)]


def _differences(old: Ingredients, new: Ingredients) -> Iterator[Verdict]:
    changed = _changed(old, new)
    headers = header_names(changed)
    variables = [name for name in changed if name.startswith(("variable ", "file "))]
    identity = [n for n in changed if n not in (*_NOT_IDENTITY, *_LAYOUT, *headers, *variables)]

    for name in variables:
        words = _change(name.removeprefix("variable "), old.get(name), new.get(name))
        if name.startswith("file "):
            # The driver's own file is an ingredient only once edited, so it never "appears".
            verb = "changed" if name.endswith("beside the driver") else _verb(name, old, new)
            words = f"the {name} {verb}"
        yield reasons.VARIABLE_CHANGED.miss(words)
    if identity:
        shown = [f"{n} {old.get(n)} became {new.get(n)}" for n in _SHOWN if n in identity]
        yield reasons.DRIVER_CHANGED.miss(", ".join(shown) or f"{', '.join(identity)} changed")
    yield from (reasons.SOURCE_CHANGED.miss(_SOURCE[n]) for n in changed if n in _SOURCE)
    if "options" in changed:
        yield reasons.OPTIONS_CHANGED.miss(_option_changes(old.get("options", ""), new["options"]))
    for name in headers:
        yield reasons.HEADER_CHANGED.miss(f"{name} {_verb(name, old, new)}")
    if not headers and not {"source", "options"}.intersection(changed):
        yield from (reasons.HEADER_CHANGED.miss(_LAYOUT[n]) for n in changed if n in _LAYOUT)


def _verb(name: str, old: Ingredients, new: Ingredients) -> str:
    return "appeared" if name not in old else "changed" if name in new else "is gone"


def _change(name: str, old: str | None, new: str | None) -> str:
    if old is None:
        return f"{name} was set"
    return f"{name} was unset" if new is None else f"{name} {old!r} became {new!r}"


def _option_changes(old: str, new: str) -> str:
    from difflib import SequenceMatcher

    before, after = (text.replace("-D ", "-D").split()[:200] for text in (old, new))
    phrases = []
    for tag, i, j, k, m in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        was, now = " ".join(before[i:j]), " ".join(after[k:m])
        if tag == "replace":
            phrases.append(f"option {was} became {now}")
        elif tag != "equal":
            phrases.append(f"option {now} was added" if now else f"option {was} was removed")
    return ", ".join(phrases) or reasons.OPTIONS_CHANGED.meaning
