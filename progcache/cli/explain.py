"""The history of misses and bypasses, made ready for reading."""

from __future__ import annotations

import re
from argparse import Namespace
from collections import defaultdict
from typing import Any

from progcache.cli import OK, changes, output
from progcache.cli.common import local_store, matching
from progcache.model import limits, reasons
from progcache.store import Store
from progcache.store.history import Event
from progcache.store.staging import without_links

_VARYING = {reasons.SOURCE_CHANGED.name: "text", reasons.OPTIONS_CHANGED.name: "options"}


def explain(arguments: Namespace) -> int:
    store = local_store()
    history = store.history.events(arguments.pattern)
    events = [_shown(store, event) for event in history[: limits.SHOWN_EVENTS]]
    never_hits = _never_hits(history)
    if not events:
        matching(store, arguments.pattern)
    if arguments.json:
        output.as_json({"events": events, "never_hits": never_hits})
        return OK
    if not events:
        output.say("No miss or bypass on record.")
    for event in events:
        output.say(
            output.moment(event["time"]) + "  {program}  {status} ({reason})".format(**event)
        )
        if event["detail"] != event["reason"].replace("-", " "):
            output.say(f"    {event['detail']}")
        output.verbatim(event["diff"], indent=6)
    for program in never_hits:
        output.say()
        words = "{program} never hits: its {varies} differed in each of the last {runs} runs."
        output.say(words.format(**program))
        output.say("Pass what varies as a kernel argument, or make the generator repeatable.")
    return OK


def _shown(store: Store, event: Event) -> dict[str, Any]:
    detail = event.detail
    return {
        "time": event.time,
        "program": f"{event.module}/{event.name}",
        "status": event.status,
        "reason": event.reason,
        "detail": without_links(detail),
        "diff": list(map(without_links, _diff(store, event, detail))),
    }


def _never_hits(history: list[Event]) -> list[dict[str, Any]]:
    """The programs that are new in every run."""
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


def _diff(store: Store, event: Event, detail: str) -> list[str]:
    old, new = map(store.catalog.recipe, (event.nearest, event.key))
    if old is None or new is None:
        return []
    lines = changes.of_source(old, new) if "source changed" in detail else []
    for name in re.findall(r"header (.+?) changed(?:;|,|$)", detail):
        lines += changes.of_header(name, old, new)
    return lines
