"""The file in which processes tell `progcache run` what they built, a line of JSON for each."""

from collections.abc import Iterable
from contextlib import suppress

from progcache.system.files import wait_to_append
from progcache.unpatched import os, variable

REPORT_VARIABLE = "_PROGCACHE_REPORT"  # holds the path of that file
WANTS_VARIABLE = "_PROGCACHE_WANTS"  # holds those of the next two words that apply
HITS, WAIT = "hits", "wait"  # `run` counts the hits; `run` waits for the entries afterwards


def is_wanted() -> bool:
    return bool(variable(REPORT_VARIABLE))


def wants(word: str) -> bool:
    return word in variable(WANTS_VARIABLE).split()


def tell(
    program: str, why: str | None, directory: str = "", keys: Iterable[str] = (), **more: object
) -> None:
    """Reports one build. `why` is why it was, or may have been, compiled.

    `Builds.add` in cli/run/builds.py says what `more` may hold.
    """
    if is_wanted():
        import json

        line = {"program": program, "why": why, "directory": directory, "keys": sorted(keys)}
        pass_on(json.dumps(line | more).encode() + b"\n")


def step_aside(why: str) -> None:
    """Reports that this process builds without the cache, so `run` does not assume it had hits."""
    tell("all builds of one process", why)


def pass_on(line: bytes) -> None:
    with suppress(OSError):
        file = os.open(variable(REPORT_VARIABLE), os.O_WRONLY | os.O_APPEND)
        try:
            wait_to_append(file)
            if os.write(file, line) == len(line):
                return
        finally:
            os.close(file)
    mark_incomplete()


def mark_incomplete() -> None:
    """Marks the report by making it read-only, which needs neither disk space nor a descriptor."""
    with suppress(OSError):  # there is no `run`, or this process has outlived it
        os.chmod(variable(REPORT_VARIABLE), 0o400)


def is_complete(path: str) -> bool:
    return os.path.exists(path) and bool(os.stat(path).st_mode & 0o200)
