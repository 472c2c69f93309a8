"""A damaged or unusable store costs only a compile, and nobody has to repair it by hand."""

import os
import shutil
import signal
import sqlite3
import stat
import threading
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import progcache
from progcache import limits
from tests.harness import IS_ROOT, WITHOUT_PRIVILEGE
from tests.inside import build, context, flush, kernel_of, raised, seen
from tools.machine import finish, wait_until, workers_of

STRICT = {"PROGCACHE_STRICT": "1"}


def try_to_build():
    return raised(build, kernel_of(1))


def test_a_damaged_binary_never_reaches_the_driver(each):
    def app():
        results = [seen(build(kernel_of(number), name=str(number))) for number in range(3)]
        flush()
        return results

    each.call(app)
    for key, name, *binaries in each.sql(
        "SELECT key, name, vendor_binary, machine_code FROM binaries JOIN entries USING (key)"
    ):
        for column, binary in zip(("vendor_binary", "machine_code"), binaries, strict=True):
            half = len(binary) // 2
            changed = binary[:half] + bytes(b ^ 1 for b in binary[half:][:1]) + binary[half + 1 :]
            damaged = [b"", binary[:half], changed][int(name)]
            each.sql(f"UPDATE binaries SET {column} = ? WHERE key = ?", damaged, key)
    assert each.call(app) == [(number, "miss damaged-entry") for number in range(3)]
    assert len(each.warnings) == 1
    assert each.call(app) == [(number, "hit") for number in range(3)]


@pytest.mark.parametrize("junk", [b"junk" * 5000, b"", b"SQLite format 3\0" + bytes(5000)], ids=len)
def test_a_junk_database_is_set_aside(machine, junk):
    machine.store.mkdir()
    (machine.store / "store.sqlite").write_bytes(junk)
    assert "damaged" in machine.call(try_to_build, env=STRICT)
    assert machine.build(kernel_of(1)) == (1, "miss damaged-store")
    assert len(machine.warnings) == 1
    assert machine.build(kernel_of(1)) == (1, "hit")


@pytest.mark.parametrize("what", ["file", "directory", "overwritten"])
def test_the_store_goes_under_a_running_program(machine, what):
    def app():
        store = Path(os.environ["PROGCACHE_DIR"])
        results = [seen(build(kernel_of(1)))]
        if what == "directory":
            shutil.rmtree(store)
        elif what == "file":
            (store / "store.sqlite").unlink()
        else:
            progcache.default_cache().purge("nothing")  # moves the log into the file
            (store / "store.sqlite").write_bytes(b"junk" * 30000)
        return results + [seen(build(kernel_of(2), name=f"{n}")) for n in (1, 2, 2)]

    results = machine.call(app)
    assert [number for number, _ in results] == [1, 2, 2, 2]
    assert results[-1] == (2, "hit")
    assert machine.cli("verify", status=None).returncode == 0


def test_a_cache_path_beneath_a_regular_file(machine):
    blocker = machine.write("file", "")
    machine.env["PROGCACHE_DIR"] = str(blocker / "cache")

    def app():
        results = [seen(build(kernel_of(number))) for number in (1, 2)]
        blocker_path = Path("file")
        blocker_path.unlink()
        return results + [seen(build(kernel_of(3))) for _ in range(2)]

    assert "store-unusable" in machine.call(try_to_build, env=STRICT)
    unusable = [(number, "bypass store-unusable") for number in (1, 2)]
    assert machine.call(app) == [*unusable, (3, "miss first-seen"), (3, "hit")]
    assert len(machine.warnings) == 1


def test_no_usable_home(machine):
    homeless = {"HOME": "/proc/nowhere", "XDG_CACHE_HOME": None, "PROGCACHE_DIR": None}

    def app():
        return [progcache.outcome(build(kernel_of(number))).reason for number in (1, 2)]

    assert machine.call(app, env=homeless) == ["store-unusable"] * 2
    assert len(machine.warnings) == 1


@pytest.mark.parametrize("exists", [False, True], ids=["new-store", "old-store"])
def test_a_full_disk(machine, exists):
    if exists:
        machine.build(kernel_of(0))

    def app():
        # A limit on file sizes stands in for the disk: mounting a small one takes privileges.
        import resource

        from tests.inside import value

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, -1))
        full = [build(kernel_of(number)) for number in (1, 2)]
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        return [seen(p) for p in full], value(build(kernel_of(1))), seen(build(kernel_of(1)))

    full = [(number, "bypass store-unusable") for number in (1, 2)]
    assert machine.call(app) == (full, 1, (1, "hit"))
    assert len(machine.warnings) == 1
    assert machine.stats("entries") == (1 + exists,)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("how", ["directory", "setting"])
def test_read_only_serves_hits_and_builds_misses(machine, how):
    machine.build(kernel_of(1))
    wait_until(lambda: not workers_of(machine.store))  # it closes the store after its lock
    before = contents(machine.store)
    options = {"env": {"PROGCACHE_READONLY": "on"}}
    if how == "directory":
        for path in (*machine.store.iterdir(), machine.store):
            path.chmod(path.stat().st_mode & 0o555)
        options = {"prefix": WITHOUT_PRIVILEGE}
    assert machine.build(kernel_of(1), **options) == (1, "hit")
    assert machine.build(kernel_of(2), **options) == (2, "miss read-only")
    assert machine.warnings == []
    assert machine.json("stats", **options)["entries"] == 1
    assert contents(machine.store) == before
    machine.store.chmod(0o700)


def test_a_store_that_is_too_new_is_left_untouched(machine):
    machine.build(kernel_of(1))
    machine.sql("UPDATE meta SET value = '99' WHERE name = 'format'")
    assert machine.build(kernel_of(1)) == (1, "hit")  # newer, but its oldest_format admits us
    machine.sql("UPDATE meta SET value = '99'")
    before = contents(machine.store)
    assert machine.build(kernel_of(1)) == (1, "bypass store-too-new")
    for command in ("stats", "purge", "verify --repair"):
        assert "upgrade progcache" in machine.cli(*command.split(), status=1).stderr
    assert contents(machine.store) == before


def test_a_held_write_lock_delays_no_hit_and_fails_no_miss(machine):
    def hits():
        # With these limits, a build that waited for the lock at all would outlast the test.
        limits.STORE_WAIT_SECONDS = limits.BRIEF_WAIT_SECONDS = limits.LOCK_WAIT_SECONDS = 1000.0
        limits.JOURNAL_BYTES = 1000  # so that hits find the journal full, and try to fold it in
        results = {seen(build(kernel_of(1))) for _ in range(20)}
        return results, progcache.default_cache().backend.flow().reader.wait

    machine.build(kernel_of(1))
    with closing(sqlite3.connect(machine.store / "store.sqlite")) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert machine.build(kernel_of(2)) == (2, "bypass store-busy")
        assert machine.call(hits) == ({(1, "hit")}, 1000.0)
    assert machine.stats("bypasses") == (1,)


def test_verify_finds_and_repairs_damage(machine):
    machine.build(kernel_of(1))
    machine.build(kernel_of(2), door="hooked")
    assert machine.json("verify")["checked"] == 2
    machine.sql(
        "UPDATE binaries SET log = 'x' WHERE key IN (SELECT key FROM entries WHERE module = 'test')"
    )
    assert "damaged-entry" in machine.call(try_to_build, env=STRICT)
    assert machine.json("verify", status=1)["damaged"] == ["test/k"]
    machine.cli("verify", "--repair")
    assert machine.json("verify")["checked"] == 1

    (machine.store / "store.sqlite").write_bytes(b"junk" * 5000)
    assert "damaged" in machine.cli("verify", status=1).stdout
    machine.cli("verify", "--repair")
    assert machine.build(kernel_of(1)) == (1, "miss first-seen")


def test_the_default_directory_is_private(machine):
    machine.build(kernel_of(1), env={"PROGCACHE_DIR": None})
    assert stat.S_IMODE((machine.home / "caches" / "progcache").stat().st_mode) == 0o700


@pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")
def test_another_users_store_in_a_shared_directory_is_not_run(machine):
    machine.build(kernel_of(1))
    machine.store.chmod(0o1777)
    assert machine.build(kernel_of(1)) == (1, "hit")
    shutil.chown(machine.store / "store.sqlite", "nobody")
    assert machine.build(kernel_of(1)) == (1, "bypass store-untrusted")
    assert len(machine.warnings) == 1


def test_running_out_of_memory_is_not_damage(machine):
    machine.build(kernel_of(1))
    machine.sql("UPDATE binaries SET log = zeroblob(100000000)")

    def app():
        import resource

        build(kernel_of(2))
        room = psutil.Process().memory_info().vms + 60_000_000
        resource.setrlimit(resource.RLIMIT_AS, (room, -1))
        return seen(build(kernel_of(1)))

    assert machine.call(app) == (1, "bypass store-unusable")
    assert len(machine.warnings) == 1 and "out of memory" in machine.warnings[0]
    assert machine.stats("entries") == (2,)


@pytest.mark.parametrize(
    ("version", "cause"), [((3, 22, 0), "needs 3.24"), ((3, 99, 0), "syntax error")]
)
def test_an_sqlite_that_refuses_our_statements_is_not_damage(machine, version, cause):
    machine.build(kernel_of(1))

    def app():
        # No old SQLite is here, so its answer to an upsert is faked.
        class Old(sqlite3.Connection):
            def execute(self, statement, *rest):
                return super().execute(statement.replace("ON CONFLICT", "ON ON"), *rest)

        sqlite3.sqlite_version_info, sqlite3.Connection = version, Old
        return [seen(build(kernel_of(number))) for number in (2, 1)]

    assert machine.call(app) == [(2, "bypass store-unusable"), (1, "hit")]
    assert len(machine.warnings) == 1 and cause in machine.warnings[0]
    assert machine.stats("entries") == (1,)


def test_a_damaged_schema_is_damage(machine):
    machine.build(kernel_of(1))
    machine.wait_for_worker()  # until it exits, SQLite's log has a copy of the schema
    file = machine.store / "store.sqlite"
    file.write_bytes(file.read_bytes().replace(b"vendor_binary", b"vendor_bina_y"))
    assert machine.build(kernel_of(1)) == (1, "miss damaged-store")
    assert machine.build(kernel_of(1)) == (1, "hit")


def test_a_read_only_copy_with_a_log_and_no_shared_memory(on):
    def app():
        build(kernel_of(1))
        os._exit(0)  # as if killed: the entry is still in the log

    machine, copy = (on("oclgrind", "intel") for _ in range(2))  # a worker would fold the log in
    finish(machine.begin(app))
    shutil.copytree(machine.store, copy.store, ignore=shutil.ignore_patterns("*-shm"))
    before = contents(copy.store)
    assert before["store.sqlite-wal"]
    for path in (*copy.store.iterdir(), copy.store):
        path.chmod(path.stat().st_mode & 0o555)
    assert copy.build(kernel_of(1), prefix=WITHOUT_PRIVILEGE) == (1, "hit")
    assert copy.build(kernel_of(1), env={"PROGCACHE_READONLY": 1}) == (1, "hit")
    assert contents(copy.store) == before
    copy.store.chmod(0o700)


def test_a_hit_does_not_queue_behind_a_thread_that_waits_to_write(machine):
    machine.build(kernel_of(1))

    def app():
        class Watched(sqlite3.Connection):
            def execute(self, statement, *rest):
                if statement == "BEGIN IMMEDIATE" and not hit.is_set():
                    waiting.set()
                    in_time.append(hit.wait(20))  # as if another process held the lock
                return super().execute(statement, *rest)

        waiting, hit, in_time = threading.Event(), threading.Event(), []
        sqlite3.Connection = Watched
        context()
        (missing := threading.Thread(target=build, args=[kernel_of(2)])).start()
        waiting.wait()
        result = seen(build(kernel_of(1)))
        hit.set()
        missing.join()
        return result, in_time

    assert machine.call(app) == ((1, "hit"), [True])


@pytest.mark.parametrize("word", ["unlocked", "readonly"])
def test_a_word_in_the_stores_path_is_not_taken_for_the_cause(machine, word):
    folder = machine.write("a file", "") / word
    assert machine.build(kernel_of(1), env={"PROGCACHE_DIR": folder}) == (
        1,
        "bypass store-unusable",
    )
    assert "directory" in machine.warnings[0]
