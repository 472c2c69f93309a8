"""The helper's first step: it gets off a library path on which this Python's SQLite is broken."""

import os
import sys

from progcache.limits import OLDEST_SQLITE


def main() -> None:
    # Some Pythons need the path that `run` or `env` had. But that may be the program's path too.
    if "LD_LIBRARY_PATH" in os.environ and not _has_sqlite():
        del os.environ["LD_LIBRARY_PATH"]
        os.execv(sys.executable, sys.orig_argv)
    from progcache.layer import helper

    helper.main()


def _has_sqlite() -> bool:
    try:
        import sqlite3
    except ImportError:
        return False
    return sqlite3.sqlite_version_info >= OLDEST_SQLITE
