"""`enable` and `disable`: for this Python's pyopencl programs, or for the whole machine."""

from __future__ import annotations

import sys
from argparse import Namespace

from progcache import settings
from progcache.cli import enabling, output, ways
from progcache.cli.run.python import other_on_path
from progcache.cli.terminal import OK, say
from progcache.layer import machine_wide
from progcache.system.environment import MACHINE_ICD


def enable(arguments: Namespace) -> int:
    if arguments.system:
        unreadable = machine_wide.enable()
        _tell(arguments)
        if unreadable:
            say(
                f"other users cannot read {unreadable}, so only root's programs are cached; "
                "let all read there, or install progcache elsewhere"
            )
    else:
        enabling.enable()
        _tell(arguments)
        if theirs := other_on_path():
            say(
                f"that does not cover {theirs}, the Python on your PATH. For that one, use "
                '`eval "$(progcache env)"`, or install progcache there and run '
                "`python -m progcache enable`"
            )
    for mistake in settings.load_valid().mistakes:
        say(f"{mistake}; until that is fixed, nothing is cached")
    return OK


def disable(arguments: Namespace) -> int:
    if arguments.system:
        machine_wide.disable()
    else:
        enabling.disable()
    _tell(arguments)
    for still, undoing in (
        (ways.by_system(), "`progcache disable --system`, as root"),
        (ways.by_env(), '`eval "$(progcache env --unset)"`'),
        (ways.by_enable(), "`progcache disable`"),
    ):
        if still and arguments.json:
            say(f"it is still {still}; to undo that, run {undoing}")
        elif still:
            output.line(f"It is still {still}. To undo that, run {undoing}.")
    return OK


def _tell(arguments: Namespace) -> None:
    if arguments.system:
        state, file, scope = ways.by_system(), MACHINE_ICD, "this machine"
    else:
        state, file, scope = ways.by_enable(), enabling.path_file(), sys.prefix
    if arguments.json:
        output.as_json({"enabled": bool(state), "file": file, "environment": sys.prefix})
    else:
        output.line(f"Now progcache is {state or f'not enabled for {scope}'}")
