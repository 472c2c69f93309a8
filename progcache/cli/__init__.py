"""The command line, and the one place where an error becomes a message and an exit status."""

from __future__ import annotations

import sys

from progcache.cli.terminal import BAD_USAGE, FAILED, INTERRUPTED, say
from progcache.errors import BadType, BadValue, Error
from progcache.settings import new_warnings


def main(argv: list[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for complaint in new_warnings():
        say(complaint)
    try:
        if words[:1] == ["run"] and words[1:2] not in (["-h"], ["--help"]):
            from progcache.cli.run import run

            return run(words[1:])
        from progcache.cli.arguments import dispatch

        return dispatch(words)
    except Error as error:
        say(str(error))
        return BAD_USAGE if isinstance(error, BadValue | BadType) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        say(str(error))
        return FAILED
