"""The helper's first step: it gets off a library path on which this Python's SQLite is broken."""

import os
import sys


def main() -> None:
    # Some Pythons need the path that `run` or `env` had. But that may be the program's path too.
    if "LD_LIBRARY_PATH" in os.environ and not _has_sqlite():
        del os.environ["LD_LIBRARY_PATH"]
        os.execv(sys.executable, sys.orig_argv)
    from progcache.layer import helper

    helper.main()


def _has_sqlite() -> bool:
    try:
        from progcache.store.read import is_sqlite_recent
    except ImportError:
        return False
    return is_sqlite_recent()
