"""Runs a test's inner function in a process of its own, on a pretend machine."""

import ast
import os
import sqlite3
import sys
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import PurePath

import cloudpickle
import pytest

import progcache
from tests import inside
from tools.machine import Machine, finish

_RESULT = "result: "
_SCRIPT = f"""import pickle
with open(__file__.removesuffix(".py") + ".pickle", "rb") as file:
    call = pickle.load(file)
if __name__ == "__main__":
    print({_RESULT!r} + ascii(call()))
"""
WINDOWS = sys.platform == "win32"
IS_ROOT = not WINDOWS and os.geteuid() == 0
# Root may write anywhere, unless it gives that up.
WITHOUT_PRIVILEGE = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") * (IS_ROOT)


def need(present, what):
    if not present:
        (pytest.fail if os.getenv("PROGCACHE_TEST_REQUIRE_ALL") else pytest.skip)(f"needs {what}")
    return present


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing):
        """Sends paths as text, because a result comes back as a literal and cannot hold a Path."""
        is_path = isinstance(thing, PurePath)
        return (str, (str(thing),)) if is_path else super().reducer_override(thing)


def result_of(done):
    return ast.literal_eval(done.stdout.rpartition(_RESULT)[2].partition("\n")[0])


def _build_and_flush(door, code, options):
    result = inside.seen(getattr(inside, door)(code, options))
    inside.flush()
    return result


class Computer(Machine):
    _numbers = count()

    def script(self, function, *arguments):
        """Writes a script that makes the call, without importing the function's test module."""
        if function.__module__ != inside.__name__:
            cloudpickle.register_pickle_by_value(sys.modules[function.__module__])
        path = self.home / f"app{next(self._numbers)}.py"
        with path.with_suffix(".pickle").open("wb") as file:
            _Pickler(file).dump(partial(function, *arguments))
        path.write_text(_SCRIPT)
        return path

    def begin(self, function, *arguments, **options):
        return self.start(self.script(function, *arguments), **options)

    def end(self, process):
        done = finish(process, timeout=300)
        self.stderr = done.stderr
        sys.stderr.write(done.stderr)  # shown if the test fails
        return result_of(done)

    def call(self, function, *arguments, **options):
        return self.end(self.begin(function, *arguments, **options))

    def build(self, code, options=None, door="build", **more):
        """Builds and flushes in a new process. Returns the kernel's value and the outcome."""
        return self.call(_build_and_flush, door, code, options, **more)

    @property
    def warnings(self):
        """The lines that progcache wrote to stderr during the last call."""
        return [line for line in self.stderr.splitlines() if line.startswith("progcache:")]

    def write(self, name, content):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def sql(self, statement, *parameters):
        with (
            closing(sqlite3.connect(self.store / "store.sqlite", timeout=30)) as database,
            database,
        ):
            return database.execute(statement, parameters).fetchall()

    def stats(self, *names):
        self.wait_for_counts()
        with progcache.Cache(self.store, strict=True) as cache:
            found = cache.stats()
        return tuple(getattr(found, name) for name in names)
