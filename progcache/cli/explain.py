from __future__ import annotations

from argparse import Namespace

from progcache.cli import OK, output
from progcache.cli.common import local_store
from progcache.store import explain as history


def explain(arguments: Namespace) -> int:
    events, restless = history.explain(local_store(), arguments.pattern)
    if arguments.json:
        output.as_json(
            {
                "events": [event._asdict() for event in events],
                "never_hits": [program._asdict() for program in restless],
            }
        )
        return OK
    if not events:
        output.say("No miss or bypass on record.")
    for event in events:
        output.say(f"{output.moment(event.time)}  {event.program}  {event.status} ({event.reason})")
        output.say(f"    {event.detail}")
        for line in event.diff:
            output.say(f"      {line.expandtabs(4)}")
    for program, varies, runs in restless:
        output.say()
        output.say(f"{program} never hits: its {varies} differed in each of the last {runs} runs.")
        output.say("Pass what varies as a kernel argument, or make the generator repeatable.")
    return OK
