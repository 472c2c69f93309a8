"""The shared store, on a real PostgreSQL."""

import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import pyopencl as cl
import pytest

import progcache
from progcache import Error
from progcache.remote.urls import open_tier
from progcache.values.entry import Entry
from tests.harness import need
from tests.inside import before_each_compile, build, context, kernel_of, raised, seen, wait_for
from tests.remote.test_object_stores import pushed
from tools import postgres
from tools.machine import wait_until


@pytest.fixture
def database(server):
    name = server.new_database()
    open_tier(server.url(name)).init()
    return name


@pytest.fixture
def node(another, server, database):
    return lambda **where: another(PROGCACHE_REMOTE=server.url(database, **where))


def builds(*numbers):
    return [seen(build(kernel_of(number), name=str(number))) for number in numbers]


def build_and_flush():
    return seen(build(kernel_of(1))), progcache.default_cache().flush()


def uploaded(server, database):
    return server.sql(database, "SELECT count(*) FROM binaries")[0][0]


def test_one_machine_compiles_and_another_fetches_and_keeps(major, on, server, database):
    def app():
        return seen(build(kernel_of(1))), "psycopg" in sys.modules

    major.env["PROGCACHE_REMOTE"] = url = server.url(database)
    assert major.build(kernel_of(1)) == (1, "miss first-seen")
    other = on(major.driver.name, PROGCACHE_REMOTE=url)
    assert other.call(app) == ((1, "hit"), True)
    assert other.call(app) == ((1, "hit"), False)


def test_a_damaged_shared_entry_is_not_used_and_is_mended(node, server, database):
    node().build(kernel_of(1))
    server.sql(database, "UPDATE binaries SET vendor_binary = substring(vendor_binary for 99)")
    mender = node()
    assert mender.build(kernel_of(1)) == (1, "miss damaged-entry")
    assert len(mender.warnings) == 1 and "damaged" in mender.warnings[0]
    assert node().build(kernel_of(1)) == (1, "hit")


def test_init_push_stats_and_purge(machine, server):
    machine.call(builds, 1, 2, 3)
    name = server.new_database()
    assert "PROGCACHE_REMOTE" in machine.cli("remote", "stats", status=2).stderr
    machine.env["PROGCACHE_REMOTE"] = server.url(name)
    assert "remote init" in machine.cli("remote", "stats", status=1).stderr
    machine.cli("remote", "init")
    machine.cli("remote", "init")
    assert machine.json("remote", "push", "test/1") == pushed(1, 0)
    assert machine.json("remote", "push") == pushed(2, 1)
    assert server.sql(name, "SELECT count(*) FROM recipes") == [(0,)]
    size = machine.json("remote", "stats")["size_bytes"]
    server.sql(name, "UPDATE entries SET last_used = last_used - 86400 * name::int")
    assert machine.json("remote", "purge", "--max-size", size - 1)["entries"] == 1
    assert machine.json("remote", "purge", "--older-than", "36h")["entries"] == 1
    assert server.sql(name, "SELECT name FROM entries") == [("1",)]


def test_machines_that_start_together_compile_once(node):
    def app():
        context()
        Path("ready").touch()
        wait_for("go")
        return builds(1, 2)

    nodes = [node() for _ in range(4)]
    processes = [each.begin(app) for each in nodes]
    wait_until(lambda: all((each.work / "ready").exists() for each in nodes))
    for each in nodes:
        each.write("go", "")
    results = [r for each, process in zip(nodes, processes, strict=True) for r in each.end(process)]
    assert sorted(results) == [
        (number, outcome) for number in (1, 2) for outcome in ["hit"] * 3 + ["miss first-seen"]
    ]


@pytest.mark.slow
def test_a_holder_that_dies_blocks_no_one_for_long(node):
    def holder():
        before_each_compile(lambda: (Path("holding").touch(), wait_for("never")))
        builds(1)

    def waiter():
        from progcache import limits

        limits.LOCK_WAIT_SECONDS = 1e6  # so only the lease's end can free it
        return builds(1)

    first = node()
    with first.begin(holder) as process:
        wait_until((first.work / "holding").exists)
        process.kill()
    assert node().call(waiter) == [(1, "miss first-seen")]


def test_the_documented_roles(node, server, database):
    manual = (Path(__file__).parents[2] / "docs" / "fleets.md").read_text()
    grants = manual.partition("```sql\n")[2].partition("```")[0]
    server.sql(database, grants.replace("'...'", f"'{postgres.PASSWORD}'"))
    node(user="cache_writer").build(kernel_of(1))
    reader = node(user="cache_reader")
    assert reader.build(kernel_of(1)) == (1, "hit")
    assert reader.build(kernel_of(2)) == (2, "miss source-changed")
    assert reader.warnings == [] and reader.stats("uploads") == (0,)
    assert uploaded(server, database) == 1
    assert "only read" in reader.cli("remote", "purge", "--all", status=1).stderr


@contextmanager
def relay(port, allowed, pause=0):
    """Passes on abs(allowed) bytes from the server. Then it goes mute, or hangs up if negative."""

    def pump(source, target, left):
        with suppress(OSError):
            while data := source.recv(4096):
                target.sendall(data[: max(left, 0)])
                left -= len(data)
                time.sleep(pause)  # makes the link slow
                if left < 0 and allowed < 0:
                    target.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            while client := listener.accept()[0]:
                sockets.extend([client, upstream := socket.create_connection(("127.0.0.1", port))])
                for way in ((client, upstream, 1 << 30), (upstream, client, abs(allowed))):
                    threading.Thread(target=pump, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        sockets = [listener]
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            for each in sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
                each.close()


@pytest.mark.parametrize("allowed", [0, 3000, -3000], ids=["mute", "stalls", "cut-in-transfer"])
@pytest.mark.one_case
def test_a_failing_server_costs_one_warning(node, server, database, allowed):
    node().build(kernel_of(1))

    def app():
        return [seen(build(kernel_of(number)))[0] for number in (1, 2, 3)]

    with relay(server.port, allowed) as port:
        machine = node(port=port)
        assert machine.call(app) == [1, 2, 3]
        assert len(machine.warnings) == 1 and "remote-down" in machine.warnings[0]
        assert machine.stats("entries", "misses") == (3, 3)


@pytest.mark.slow
def test_uploads_survive_an_outage(another):
    need(postgres.programs_directory(), "PostgreSQL")
    with closing(postgres.Server()) as server:
        machine = another(PROGCACHE_REMOTE=server.url("postgres"))
        machine.cli("remote", "init")
        server.stop()
        assert machine.call(build_and_flush) == ((1, "miss first-seen"), False)
        assert len(machine.warnings) == 1 and machine.stats("uploads") == (1,)
        server.start()
        wait_until(lambda: uploaded(server, "postgres") == 1)


def test_a_full_server_holds_up_no_build(node, server, database):
    server.sql(
        database,
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE disk_full; END $$;"
        "CREATE TRIGGER a BEFORE INSERT ON leases EXECUTE FUNCTION no_room();"
        "CREATE TRIGGER b BEFORE INSERT ON entries EXECUTE FUNCTION no_room()",
    )
    machine = node()
    assert machine.call(build_and_flush) == ((1, "miss first-seen"), False)
    assert len(machine.warnings) == 1 and machine.stats("uploads") == (1,)


def test_through_a_transaction_pooler(node, server, database):
    pooler = need(shutil.which("pgbouncer", path="/usr/sbin:/usr/bin"), "pgbouncer")
    port, settings = postgres.free_port(), server.directory / "pooler.ini"
    (server.directory / "users").write_text(f'"owner" "{postgres.PASSWORD}"\n')
    settings.write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = plain\nauth_file = {server.directory}/users\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    with subprocess.Popen([pooler, settings], user=server.user, stderr=subprocess.PIPE) as process:
        try:
            assert any(b"process up" in line for line in process.stderr)
            first, second = node(port=port), node(port=port)
            first.call(builds, *range(8))
            wait_until(lambda: uploaded(server, database) == 8)
            assert second.call(builds, *range(8)) == [(number, "hit") for number in range(8)]
            assert first.warnings == second.warnings == []
        finally:
            process.kill()


@pytest.mark.parametrize("password", ["wrong-Pa55", "wrong@Pa55"])
def test_no_password_is_shown_or_stored(another, server, database, password):
    url = server.url(database).replace(postgres.PASSWORD, password)
    machine = another(PROGCACHE_REMOTE=url, PROGCACHE_LOG="debug")
    machine.call(builds, 1)
    shown = [machine.stderr, *(str(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"]))]
    for command in (["remote", "stats"], ["doctor"]):
        done = machine.cli(*command, status=1)
        shown += [done.stdout, done.stderr]
    assert "remote-down" in machine.stderr
    assert not any("Pa55" in text for text in shown)
    assert b"Pa55" not in b"".join(path.read_bytes() for path in machine.store.glob("*[!k]"))


@pytest.mark.parametrize("tail", ["?sslmode=disable?password=", "&password=", ";PASSWORD="])
def test_a_mistyped_url_shows_no_password(tail):
    with pytest.raises(Error, match="malformed") as caught:
        open_tier(f"postgresql://owner@127.0.0.1/cache{tail}Pa55")
    assert "Pa55" not in str(caught.value)


@pytest.mark.slow
def test_each_project_uploads_to_its_own_shared_store(on, server, database):
    def app(number):
        builds(number)
        Path("built").touch()
        wait_for("done")

    open_tier(server.url(other := server.new_database())).init()
    ours = on("pocl", PROGCACHE_REMOTE=server.url(database))
    theirs = on("pocl", PROGCACHE_REMOTE=server.url(other), PROGCACHE_DIR=ours.store)
    running = theirs.begin(app, 2)  # which keeps its worker alive
    wait_until((theirs.work / "built").exists)
    ours.build(kernel_of(1))
    theirs.write("done", "")
    theirs.end(running)
    wait_until(lambda: uploaded(server, other))
    ours.wait_for_worker()
    ours.sql("DELETE FROM binaries")
    summary = ours.json("warm")
    assert (summary["stored"], summary["fetched"]) == (1, 1)
    names = [server.sql(name, "SELECT name FROM entries") for name in (database, other)]
    assert names == [[("k",)], [("2",)]]


@pytest.mark.slow
def test_uploads_to_a_standby_wait_and_say_so(another):
    need(postgres.programs_directory(), "PostgreSQL")
    with closing(postgres.Server()) as server:
        url = server.url("postgres")
        another(PROGCACHE_REMOTE=url).cli("remote", "init")
        another(PROGCACHE_REMOTE=url).build(kernel_of(2))
        server.stop()
        (server.directory / "data" / "standby.signal").touch()
        server.start()
        machine = another(PROGCACHE_REMOTE=url)
        assert machine.call(build_and_flush) == ((1, "miss first-seen"), False)
        assert len(machine.warnings) == 1 and "standby" in machine.warnings[0]
        assert machine.build(kernel_of(2)) == (2, "hit")
        assert "standby" in machine.cli("doctor", status=1).stdout
        server.sql("postgres", "SELECT pg_promote()")
        machine.call(builds, 3)
        wait_until(lambda: uploaded(server, "postgres") == 3)


@pytest.mark.parametrize("where", ["url", "variable"])
def test_a_relative_path_is_the_callers(machine, server, database, where):
    machine.write("my secrets", f"*:*:*:*:{postgres.PASSWORD}\n").chmod(0o600)
    url = server.url(database).replace(f":{postgres.PASSWORD}", "")
    settings = {"PROGCACHE_REMOTE": url + "?passfile=my%20secrets"}
    if where == "variable":
        settings = {"PROGCACHE_REMOTE": url, "PGPASSFILE": "my secrets"}
    assert machine.build(kernel_of(1), env=settings) == (1, "miss first-seen")
    assert uploaded(server, database) == 1


def test_a_database_with_no_encoding(another, server):
    server.sql("postgres", "CREATE DATABASE ascii ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    first, second = (another(PROGCACHE_REMOTE=server.url("ascii")) for _ in range(2))
    first.cli("remote", "init")
    first.build(kernel_of(1))
    assert second.build(kernel_of(1)) == (1, "hit")
    assert list(second.json("remote", "stats")["modules"]) == ["test"]


@pytest.mark.parametrize(
    "address",
    [
        "/{name}?host=127.0.0.1,127.0.0.1&port={port}",
        "127.0.0.1:{closed},127.0.0.1:{port}/{name}",
        "{socket}:{port}/{name}",
    ],
)
def test_urls_as_libpq_takes_them(server, database, address):
    where = {"port": server.port, "closed": postgres.free_port(), "name": database}
    address = address.format(socket=quote(str(server.directory), safe=""), **where)
    with closing(open_tier(f"postgresql://owner:{postgres.PASSWORD}@{address}")) as tier:
        assert tier.may_write()


def test_a_failed_link_gives_up_its_lease(on, server, database):
    def app():
        cache, source = progcache.default_cache(), progcache.ProgramSource("m", "k", kernel_of(1))
        twice = [cache.compile(context(), source) for _ in range(2)]
        # A failed link ends the process on Intel and Oclgrind, and PoCL takes no lease for one.
        if "Oclgrind" in context().devices[0].name:
            cl._cl._Program.link = lambda *_: cl.Kernel(twice[0], "absent")
        error = raised(cache.link, context(), twice)
        cache.flush()
        return error

    machine = on("nvidia", "oclgrind", PROGCACHE_REMOTE=server.url(database))
    assert machine.call(app).startswith("pyopencl.")
    now = "extract(epoch FROM now())"
    assert server.sql(database, f"SELECT expires <= {now} FROM leases") == [(True,)]


@pytest.mark.slow
def test_a_large_entry_arrives_over_a_slow_link(node, server, database):
    for number in (1, 2):
        node().build(kernel_of(number))
    for key, *parts in server.sql(
        database, "SELECT key, kernels, facts, vendor_binary FROM binaries"
    ):
        entry = Entry("", parts[0], b" " * 2_400_000, *parts[1:], b"", 0).sealed(key)
        server.sql(
            database,
            "UPDATE binaries SET log = repeat(' ', 2400000)::bytea, machine_code = '', "
            f"checksum = '{entry.checksum}' WHERE key = '{key}'",
        )

    def app():
        return [seen(build(kernel_of(number))) for number in (1, 2)]

    with relay(server.port, 1 << 30, pause=0.003) as port:  # about 10 Mbit/s
        machine = node(port=port)
        assert machine.call(app) == [(1, "hit"), (2, "hit")]
        assert machine.warnings == []
