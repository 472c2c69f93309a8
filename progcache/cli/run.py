"""`progcache run`: any command, with the hook and the layer on for it and its children.

Every program waits for this to start, so what it may not need is imported late.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from progcache.cli import doors
from progcache.cli.stderr import say
from progcache.cli.target import Target
from progcache.layer import loaders
from progcache.model.environment import content_of, variables_in
from progcache.model.errors import BadValue

_FLAGS = ("--wait", "--require-hits", "--summary")


def run(words: list[str]) -> int:
    flags = set()
    while words and words[0] in _FLAGS:
        flags.add(words.pop(0))
    paths, target = doors.settled(), Target(words)
    environment, obstacle = _environment_as_given(), None
    if paths is not None:
        variables, obstacle = doors.variables()
        environment |= paths | variables
        if not obstacle and (loader := loaders.brought_by(target.path, environment)):
            obstacle = f"{target.name} brings {loader}, a loader without layers"
        if obstacle and not target.is_script:  # most scripts need only the hook
            say(f"only pyopencl's builds are cached: {obstacle}")
    elif "--require-hits" in flags:
        raise BadValue("--require-hits cannot hold while PROGCACHE_DISABLE is set")
    if flags or os.name != "posix":
        from progcache.cli.supervise import supervise

        return supervise(target, environment, flags, obstacle)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        _signal.signal(number, _signal.SIG_DFL)
    try:
        target.start(lambda path, words: os.execve(path, words, environment))
    except OSError as error:
        status, cause = target.failure(error)
        say(cause)
    return status


def _environment_as_given() -> dict[str, str]:
    """In the C locale Python sets LC_CTYPE, which would change what other programs do."""
    environment = dict(os.environ)
    if sys.flags.utf8_mode and "LC_CTYPE" in environment and os.path.exists("/proc/self/environ"):
        del environment["LC_CTYPE"]
        if "LC_CTYPE" in (given := variables_in(content_of("/proc/self/environ"))):
            environment["LC_CTYPE"] = given["LC_CTYPE"]
    return environment
