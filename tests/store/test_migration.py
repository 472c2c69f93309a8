"""The first write migrates a store of format 1. A kill leaves the old store or the new."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from tests.harness import need
from tests.release.reading import FIXTURES
from tools.machine import finish

OLD = FIXTURES / "store" / "store.sqlite"


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return list(database.iterdump())


@pytest.fixture
def old_store(on):
    """A store of format 1 with all that the migration changes: secrets, and a queued upload."""
    from progcache.values.recipe import Recipe

    machine = on()
    machine.store.mkdir(0o700)
    shutil.copyfile(OLD, machine.store / "store.sqlite")
    key, recipe = machine.sql("SELECT key, recipe FROM recipes")[0]
    recipe = Recipe.decode(recipe)._replace(code_variables={"NEO4J_PASSWORD": "hunter2"})
    machine.sql("UPDATE recipes SET recipe = ? WHERE key = ?", recipe.encode(), key)
    secret = '{"variable NEO4J_PASSWORD":"hunter2"}'
    machine.sql("UPDATE entries SET ingredients = ? WHERE key = ?", secret, key)
    detail = "NEO4J_PASSWORD 'hunter1' became 'hunter2'"
    machine.sql("UPDATE events SET reason = 'variable-changed', detail = ? WHERE id = 1", detail)
    machine.sql("INSERT OR REPLACE INTO tasks VALUES (?, 'upload', 1, 0)", key)
    machine.sql("DELETE FROM counters WHERE name LIKE 'journal %'")  # the journal is not copied
    return machine


def migrate_copies(old, copies):
    """Migrates copy N in a child that is killed before its Nth statement, until one survives."""
    from progcache.settings import Settings
    from progcache.store import connection, migrate, write  # noqa: F401  (once, for all children)
    from progcache.store.write import Store

    for step in count():
        shutil.copytree(old, directory := f"{copies}/{step}")
        if not (child := os.fork()):

            def connect(*arguments, real=connection.connect, left=count(step, -1)):  # noqa: B008
                opened = real(*arguments)
                opened.set_trace_callback(
                    lambda _: next(left) or os.kill(os.getpid(), signal.SIGKILL)
                )
                return opened

            connection.connect = write.connect = connect
            Store(Settings(directory=directory)).catch_up()
            os._exit(0)
        if not os.waitpid(child, 0)[1]:
            break
    return step


def assert_old_or_new(copies, before, after):
    from progcache import Cache

    outcomes = [dump(copy / "store.sqlite") for copy in copies]
    assert all(outcome in (before, after) for outcome in outcomes)
    assert before in outcomes and after in outcomes
    for copy in copies:
        with Cache(copy, strict=True) as cache:
            cache.stats()
        assert dump(copy / "store.sqlite") == after
        assert b"hunter" not in b"".join(path.read_bytes() for path in copy.iterdir())


def migrated(machine):
    shutil.copytree(machine.store, whole := machine.home / "whole")
    machine.cli("stats", env={"PROGCACHE_DIR": whole})
    return dump(whole / "store.sqlite")


@pytest.mark.slow
def test_a_kill_before_every_statement(old_store):
    before, after = dump(old_store.store / "store.sqlite"), migrated(old_store)
    steps = old_store.call(migrate_copies, old_store.store, old_store.work)
    assert steps > 25
    assert_old_or_new(list(old_store.work.iterdir()), before, after)


@pytest.mark.long
def test_a_kill_at_every_write_to_the_disk(old_store):
    strace = need(shutil.which("strace"), "strace")
    before, after = dump(old_store.store / "store.sqlite"), migrated(old_store)
    for step in count(1):
        shutil.copytree(old_store.store, copy := old_store.work / str(step))
        kill = (
            strace,
            "-o",
            os.devnull,
            "-e",
            "pwrite64",
            "-e",
            f"inject=pwrite64:signal=KILL:when={step}",
        )
        if not old_store.cli(
            "stats", prefix=kill, env={"PROGCACHE_DIR": copy}, status=None
        ).returncode:
            break
    assert step > 10
    assert_old_or_new(list(old_store.work.iterdir()), before, after)


def test_processes_that_come_together_migrate_once_and_lose_nothing(old_store):
    after = migrated(old_store)
    for process in [old_store.start("-m", "progcache", "stats") for _ in range(4)]:
        assert not finish(process).stderr
    assert dump(old_store.store / "store.sqlite") == after
    uploads = old_store.sql("SELECT DISTINCT state FROM tasks WHERE kind != 'build'")
    assert uploads == [("unaddressed",)]


def test_only_a_migration_imports_alembic(old_store):
    ask = "import sys, progcache; progcache.Cache().stats(); print('alembic' in sys.modules)"
    assert [old_store.python("-c", ask).stdout for _ in range(2)] == ["True\n", "False\n"]
