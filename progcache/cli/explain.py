"""`explain`: the history of misses and bypasses, with the lines that changed."""

from __future__ import annotations

import difflib
import os
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any

from progcache import limits
from progcache.cli import output
from progcache.cli.common import as_fields, local_store, matching
from progcache.cli.terminal import OK
from progcache.core.diagnosis import header_names
from progcache.key import options
from progcache.store.write import Store
from progcache.system.files import without_links
from progcache.values import reasons
from progcache.values.recipe import Recipe
from progcache.values.record import PastBuild
from progcache.values.text import readable

_VARYING = {reasons.SOURCE_CHANGED.name: "text", reasons.OPTIONS_CHANGED.name: "options"}


def explain(arguments: Namespace) -> int:
    store = local_store()
    history = store.catalog.queries.past_builds(arguments.pattern)
    events = [_shown(store, event) for event in history[: limits.SHOWN_EVENTS]]
    never_hits = _never_hits(history)
    if not events:
        matching(store, arguments.pattern)
    if arguments.json:
        output.as_json({"events": events, "never_hits": never_hits})
        return OK
    if not events:
        scope = "" if arguments.pattern == "*" else " for that pattern"
        output.line(f"No compile on record{scope}.")
    for event in events:
        output.line(
            output.moment(event["time"]) + "  {program}  {status} ({reason})".format(**event)
        )
        if event["detail"] != event["reason"].replace("-", " "):
            output.line(f"    {event['detail']}")
        if event["where"]:
            output.line(f"    asked for at {event['where']}")
        if event["test"]:
            output.line(f"    in the test {event['test']}")
        output.verbatim(event["diff"], indent=6)
    for program in never_hits:
        output.line()
        words = "{program} never hits: its {varies} differed in each of the last {runs} runs."
        output.line(words.format(**program))
        output.line("Pass what varies as a kernel argument, or make the generator repeatable.")
    return OK


def _shown(store: Store, event: PastBuild) -> dict[str, Any]:
    return {
        "time": event.time,
        "program": f"{event.module}/{event.name}",
        "status": event.status,
        "reason": event.reason,
        "detail": without_links(event.detail),
        "diff": list(map(without_links, _diff(store, event))),
        **as_fields(event.site),
    }


def _never_hits(history: list[PastBuild]) -> list[dict[str, Any]]:
    """The programs that never hit, because their source or options differ in every run."""
    streaks, settled = defaultdict(list), set()
    for event in history:
        program = f"{event.module}/{event.name}"
        if event.hits or event.reason not in (*_VARYING, reasons.FIRST_SEEN.name):
            settled.add(program)
        elif program not in settled:
            streaks[program].append(event)
    return [
        {"program": program, "varies": " and ".join(varies), "runs": runs}
        for program, streak in streaks.items()
        if (runs := len({event.run for event in streak})) >= limits.NEVER_HITS_RUNS
        and (varies := sorted({_VARYING[e.reason] for e in streak if e.reason in _VARYING}))
    ]


def _diff(store: Store, event: PastBuild) -> list[str]:
    old, new = map(store.catalog.recipe, (event.nearest, event.key))
    if old is None or new is None:
        return []
    lines = _source_changes(old, new) if "source" in event.changed else []
    for ingredient in header_names(event.changed)[: limits.SHOWN_CAUSES]:
        lines += _header_changes(ingredient.partition("header ")[2], old, new)
    return lines


def _source_changes(old: Recipe, new: Recipe) -> list[str]:
    are_text = old.request.kind == new.request.kind == "text"
    return _changed_lines(old.request.code, new.request.code) if are_text else []


def _header_changes(name: str, old: Recipe, new: Recipe) -> Iterator[str]:
    """Diffs the file that a driver finds first for this header, if both recipes kept its text."""
    before, after = _candidates(name, old), _candidates(name, new)
    if before and after:
        first, *hidden = after
        if hidden and (first not in before or len(before) < len(after)):
            yield f"{first} shadows {', '.join(hidden)}"
        if (was := next(iter(before.values()))) and (now := after[first]):
            yield from _changed_lines(was, now, f"{first} ")


def _candidates(name: str, recipe: Recipe) -> dict[str, bytes]:
    """The texts of the headers called `name`, by path, in the search order of `#include "name"`."""
    directories = options.parse(recipe.request.options).directories
    on_the_path = [os.path.join(os.fsdecode(directory), name) for directory in directories]

    def rank(path: str) -> int:
        if path in on_the_path:
            return on_the_path.index(path)
        return len(on_the_path) if path.startswith("/usr/") else -1

    texts = dict(recipe.request.headers + recipe.header_texts)
    paths = [path for path in texts if f"/{path.replace(os.sep, '/')}".endswith(f"/{name}")]
    return {path: texts[path] for path in sorted(paths, key=rank)}


def _changed_lines(before: bytes, after: bytes, title: str = "") -> list[str]:
    if before != after and before.splitlines() == after.splitlines():
        return [f"{title or 'it '}differs only in its line endings"]
    old, new = (readable(text).split("\n") for text in (before, after))
    # difflib takes quadratic time, so compare only a window that starts at the first difference.
    same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
    window, most = slice(same, same + 200), limits.SHOWN_DIFF_LINES
    changes = islice(difflib.unified_diff(old[window], new[window], n=0, lineterm=""), 2, None)
    lines = [line[:200] for line in changes if not line.startswith("@@")]
    if len(lines) > most:
        lines[most:] = ["..."]
    return [f"{title}from line {same + 1}:", *lines] if lines else []
