"""Runs a test's inner function in a process of its own, on a pretend machine."""

import ast
import inspect
import os
import sqlite3
import sys
from contextlib import closing
from itertools import count
from pathlib import PurePath
from textwrap import dedent

import pytest

import progcache
from tests import inside
from tools.machine import Machine, finish

_RESULT = "result: "
# Root may write anywhere, unless it gives that up.
WITHOUT_PRIVILEGE = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") * (
    os.geteuid() == 0
)


def need(present, what):
    if not present:
        (pytest.fail if os.getenv("PROGCACHE_TEST_REQUIRE_ALL") else pytest.skip)(f"needs {what}")
    return present


def script_of(function, *arguments):
    """The function's text, after that of the names which it uses. Values go in as literals."""
    parts, known = [], set()

    def define(name, thing):
        if name in known:
            return
        known.add(name)
        if inspect.ismodule(thing):
            parts.append(f"import {thing.__name__} as {name}")
        elif inspect.isfunction(thing) and thing.__module__ == function.__module__:
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            scope = thing.__globals__ | dict(zip(thing.__code__.co_freevars, cells, strict=True))
            text = dedent(inspect.getsource(thing))
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Name) and node.id in scope and node.id in _free(thing):
                    define(node.id, scope[node.id])
            parts.append(text)
        elif callable(thing):
            parts.append(f"from {thing.__module__} import {thing.__name__} as {name}")
        else:
            parts.append(f"{name} = {_literal(thing)}")

    define(function.__name__, function)
    call = f"{function.__name__}({', '.join(map(_literal, arguments))})"
    return "\n".join([*parts, f"if __name__ == '__main__': print({_RESULT!r} + ascii({call}))"])


def _free(function):
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return {name for code in codes for name in code.co_names} | set(function.__code__.co_freevars)


def _literal(thing):
    return ascii(str(thing) if isinstance(thing, PurePath) else thing)


def result_of(done):
    return ast.literal_eval(done.stdout.rpartition(_RESULT)[2].partition("\n")[0])


def _build_and_flush(door, code, options):
    result = inside.seen(getattr(inside, door)(code, options))
    inside.flush()
    return result


class Computer(Machine):
    _numbers = count()

    def script(self, function, *arguments):
        path = self.home / f"app{next(self._numbers)}.py"
        path.write_text(script_of(function, *arguments), "utf-8")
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
        """In a new process: the kernel's value and the outcome, with the binary then stored."""
        return self.call(_build_and_flush, door, code, options, **more)

    @property
    def warnings(self):
        """Of the last call."""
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
        with progcache.Cache(self.store, strict=True) as cache:
            found = cache.stats()
        return tuple(getattr(found, name) for name in names)
