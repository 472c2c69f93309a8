"""The store under stress, seen from outside."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

STORE = Path(os.environ["PROGCACHE_DIR"])


def stored_keys():
    return {key for (key,) in sql("SELECT key FROM entries")}


def sql(statement, *parameters):
    with closing(sqlite3.connect(STORE / "store.sqlite", timeout=60)) as database, database:
        return database.execute(statement, parameters).fetchall()


def command(*words):
    return subprocess.run([sys.executable, "-m", "progcache", *words], stdout=subprocess.DEVNULL)
