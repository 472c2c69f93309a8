"""The shared store in a folder, on a real nginx and in a real S3 server."""

import gc
import os
import shutil
import sys
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import progcache
from progcache import limits, settings
from progcache.remote import deadline
from progcache.remote.ahead import Ahead
from progcache.remote.urls import destination_of, open_tier
from progcache.values.entry import Entry
from progcache.values.record import Label, Record
from tests.harness import WITHOUT_PRIVILEGE
from tests.inside import build, flush, kernel_of, seen, wait_for
from tools.machine import wait_until
from tools.postgres import PASSWORD


def builds(*numbers):
    return [seen(build(kernel_of(number), name=str(number))) for number in numbers]


def builds_and_flush(*numbers):
    return builds(*numbers), flush()


def pauses_are_over():
    """Whether every shared store or bundle that has failed in this process is tried again."""
    return all(each.is_over for each in gc.get_objects() if type(each) is limits.Backoff)


def pushed(uploaded, present):
    return {
        "uploaded": uploaded,
        "present": present,
        "unsigned": [],
        "not_replaced": [],
        "damaged": [],
    }


def record(number, size=10):
    key = f"{number:064x}"
    entry = Entry("", b"k", b"", b"{}", os.urandom(size), b"", 1.0).sealed(key)
    return Record(Label(key, "test", str(number), "device", "", "", "{}"), entry, None)


@pytest.mark.parametrize("kind", ["folder", "http", "s3"])
@pytest.mark.one_case
def test_one_machine_compiles_and_another_fetches_keeps_and_manages(another, new_remote, kind):
    def app():
        return builds(1), "progcache.remote.client" in sys.modules

    remote = new_remote(kind)
    first, second = another(**remote), another(**remote)
    first.call(builds_and_flush, 1)
    assert first.warnings == []
    assert second.call(app) == ([(1, "hit")], True)
    assert second.call(app) == ([(1, "hit")], False)

    second.call(builds, 2, 3, env={"PROGCACHE_REMOTE": None})
    assert second.json("remote", "init") == {"format": 3}
    assert second.json("remote", "push") == pushed(2, 1)
    assert second.json("remote", "purge", "test/2")["entries"] == 1
    stats = second.json("remote", "stats")
    assert (stats["entries"], stats["writable"], list(stats["modules"])) == (2, True, ["test"])


@pytest.mark.parametrize("kind", ["http", "postgres"])
@pytest.mark.slow
def test_what_was_used_together_is_fetched_together(another, new_remote, nginx, request, kind):
    def one_upload_after_another():
        return [builds_and_flush(number) for number in range(6)]

    def app():
        from progcache.remote.client import Client

        read_ahead, clients = Client.read_ahead, []
        Client.read_ahead = lambda client, *hint: (
            clients.append(client),
            read_ahead(client, *hint),
        )
        first = builds(0)
        clients[0]._requester().call(lambda tier: None, 100)  # queues behind the reading ahead
        Path("asked").touch()
        wait_for("emptied")
        return first + builds(1, 2, 3, 4, 5)

    remote = new_remote(kind)
    another(**remote).call(one_upload_after_another)
    new, before = another(**remote), len(nginx.requests())
    process = new.begin(app)
    wait_until((new.work / "asked").exists)
    if kind == "http":
        wait_until(lambda: nginx.requests()[before:].count('.entry HTTP/1.1" 200') == 6)
        assert "PROPFIND" not in nginx.requests()[before:]
    assert new.json("remote", "purge", "--all")["entries"] == 6
    new.write("emptied", "")
    assert new.end(process) == [(number, "hit") for number in range(6)]


@pytest.mark.parametrize("kind", ["folder", "postgres"])
@pytest.mark.parametrize("bound", [("AHEAD_BYTES", 35_000), ("USED_TOGETHER", 3)])
def test_reading_ahead_is_bounded(new_remote, monkeypatch, kind, bound):
    monkeypatch.setattr(limits, *bound)
    tier = open_tier(new_remote(kind)["PROGCACHE_REMOTE"])
    tier.upload(records := [record(number, 10_000) for number in range(8)])
    ahead = Ahead(tier)
    ahead.begin(keys := [each.label.key for each in records])
    wait_until(lambda: all(each.done() for each in ahead._transfers.values()))
    tier.remove(keys)
    assert sum(ahead.read(key) is not None for key in keys) == 3
    tier.close()


@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_what_found_no_room_is_fetched_on_the_next_hint(new_remote, monkeypatch, kind):
    monkeypatch.setattr(limits, "AHEAD_BYTES", 15_000)
    monkeypatch.setattr(limits, "REMOTE_REQUESTS", 1)
    tier = open_tier(new_remote(kind)["PROGCACHE_REMOTE"])
    tier.upload(records := [record(number, 10_000) for number in range(2)])
    ahead, keys = Ahead(tier), [each.label.key for each in records]
    for key in keys:
        ahead.begin(keys)
        wait_until(lambda: all(each.done() for each in ahead._transfers.values()))
        tier.remove([key])
        assert ahead.read(key)
    tier.close()


def test_on_a_slow_link_reading_ahead_gives_way(nginx, monkeypatch):
    monkeypatch.setattr(limits, "AHEAD_SECONDS", 0.0)
    path, wanted, other = nginx.new_path(), record(1, 150_000), record(2, 3_000_000)
    open_tier(nginx.url(path)).upload([wanted, other])
    ahead = Ahead(open_tier(nginx.url(path.replace("open", "slow"))))
    ahead.begin([other.label.key, wanted.label.key])
    assert ahead.read(wanted.label.key).entry == wanted.entry
    assert ahead._transfers[other.label.key].exception()


def test_on_a_slow_link_postgresql_stops_reading_ahead(new_remote, monkeypatch):
    monkeypatch.setattr(limits, "AHEAD_SECONDS", 0.0)
    tier = open_tier(new_remote("postgres")["PROGCACHE_REMOTE"])
    tier.upload([first := record(1, 3_000_000), second := record(2)])
    ahead = Ahead(tier)
    ahead.begin([first.label.key, second.label.key])
    tier.remove([second.label.key])
    assert ahead.read(first.label.key).entry == first.entry
    assert ahead.read(second.label.key) is None
    tier.close()


@pytest.mark.parametrize("kind", ["folder", "http", "postgres"])
def test_a_transfer_that_is_too_slow_ends_though_nobody_waits(new_remote, monkeypatch, kind):
    tier = open_tier(new_remote(kind)["PROGCACHE_REMOTE"])
    tier.upload([large := record(1, 100_000)])
    with monkeypatch.context() as patch, pytest.raises(progcache.Error, match="in time"):
        clock = count(step=2 * limits.REMOTE_TRANSFER_SECONDS)
        patch.setattr(deadline, "time", SimpleNamespace(monotonic=clock.__next__))
        tier.read(large.label.key)
    assert tier.read(large.label.key).entry == large.entry
    tier.close()


def test_two_projects_on_one_machine_keep_apart(machine, tmp_path):
    def app():
        os.chdir("/")  # `run` has made the folder absolute
        return builds_and_flush(int(os.environ["NUMBER"]))

    for number, folder in ((1, "a"), (2, "b"), (3, "a")):
        variables = {"PROGCACHE_REMOTE": folder, "NUMBER": number}
        machine.cli("run", machine.script(app), env=variables)
    first, other, last = (key for (key,) in machine.sql("SELECT key FROM entries ORDER BY name"))
    assert {path.name for path in (machine.work / "b").glob("1-*")} == {f"1-{other}.entry"}
    assert len(list((machine.work / "a").glob("*.entry"))) == 2
    assert (machine.work / "a" / f"1-{first}.hint").read_bytes() == (
        bytes.fromhex(last) + b"progcache hint 1\n"
    )


def test_damaged_objects_and_wrong_hints_are_not_used_and_are_mended(another, tmp_path):
    def node():
        return another(PROGCACHE_REMOTE=tmp_path.as_uri())

    node().call(builds_and_flush, *range(5))
    cut, changed, misplaced, empty, good = sorted(tmp_path.glob("*.entry"))
    cut.write_bytes(cut.read_bytes()[:-9])
    changed.write_bytes(changed.read_bytes()[:-4] + b"oops")
    shutil.copy(good, misplaced)
    empty.write_bytes(b"")
    hints = list(tmp_path.glob("*.hint"))
    assert hints
    for hint in hints:
        hint.write_bytes(os.urandom(100_001))
    mender = node()
    results, _ = mender.call(builds_and_flush, *range(5))
    assert [value for value, _ in results] == list(range(5))
    assert sorted(outcome for _, outcome in results) == ["hit", *["miss damaged-entry"] * 4]
    assert len(mender.warnings) == 1 and "damaged" in mender.warnings[0]
    assert node().call(builds, *range(5)) == [(number, "hit") for number in range(5)]


@pytest.mark.parametrize("kind", ["folder", "static", "private", "progcache", "s3"])
@pytest.mark.slow
def test_a_reader_is_ordinary_and_silent(another, nginx, request, tmp_path, kind):
    if kind == "folder":
        writing = reading = {"PROGCACHE_REMOTE": tmp_path}
    elif kind == "s3":  # a reader that may not list gets 403 for a missing object
        minio = request.getfixturevalue("minio")
        bucket = minio.new_bucket(anyone_may=["s3:GetObject"])
        writing = minio.variables() | {"PROGCACHE_REMOTE": f"s3://{bucket}"}
        reading = writing | {"AWS_SKIP_SIGNATURE": "true"}
    else:
        path = nginx.new_path(kind)
        login = f"reader:{PASSWORD}" if kind == "private" else ""
        reading = {"PROGCACHE_REMOTE": nginx.url(path, login)}
        path = path.replace("static", "open")
        writing = {"PROGCACHE_REMOTE": nginx.url(path, f"writer:{PASSWORD}")}
    another(**writing).call(builds_and_flush, 1)
    tmp_path.chmod(0o555)
    reader = another(**reading)
    results, _ = reader.call(builds_and_flush, 2, 1, prefix=WITHOUT_PRIVILEGE)
    assert results == [(2, "miss first-seen"), (1, "hit")]
    assert reader.warnings == [] and reader.stats("uploads") == (0,)
    assert "only read" in reader.cli("remote", "push", status=1, prefix=WITHOUT_PRIVILEGE).stderr
    tmp_path.chmod(0o755)


def test_a_server_that_cannot_list_says_so_and_is_healthy(on, nginx):
    machine = on(PROGCACHE_REMOTE=nginx.url(nginx.new_path("token"), f":{PASSWORD}"))
    assert "does not list" in machine.cli("remote", "stats", status=1).stderr
    findings = machine.json("doctor", status=1)["findings"]  # this machine has no driver
    (found,) = (each for each in findings if each["subject"] == "shared store")
    assert found["status"] == "ok" and "read and write" in found["detail"]


def test_purging_a_folder_goes_by_use_and_takes_only_what_is_ours(on, tmp_path):
    tmp_path.chmod(0o750)
    tier, mask = open_tier(str(tmp_path)), os.umask(0o077)
    try:
        tier.upload([used := record(1), unused := record(2)])
    finally:
        os.umask(mask)
    tier.upload_hints({unused.label.key: bytes(32)})
    for name in ("notes.txt", "1-notes.entry", "progcache-0123456789abcdef.draft"):
        (tmp_path / name).touch()
    for path in tmp_path.iterdir():
        os.utime(path, (time.time() - 9 * 86400,) * 2)
    from progcache.remote.client import Client  # late, as other tests watch for this import

    assert Client(settings.Settings(remote=str(tmp_path))).fetch(
        used.label.key, False, False, print
    )
    assert on(PROGCACHE_REMOTE=tmp_path).json("remote", "purge", "--older-than", "2d")["entries"]
    kept = f"1-{used.label.key}.entry"
    assert set(os.listdir(tmp_path)) == {kept, "progcache-1", "notes.txt", "1-notes.entry"}
    assert (tmp_path / kept).stat().st_mode & 0o777 == 0o640


def test_an_object_is_as_the_manual_says(tmp_path):
    entry = Entry("c", b"k", b"log", b"{}", b"\0binary", b"", 1.5)
    label = Label("ab" * 32, "café", "n", "d", "kind", "driver", "{}")
    open_tier(str(tmp_path)).upload([Record(label, entry, b"recipe", signature=b"\1")])
    assert (tmp_path / f"1-{label.key}.entry").read_bytes() == (
        b'progcache entry 1\n{"key":"%s","module":"caf\\u00e9","name":"n","device":"d",'
        b'"compile_seconds":1.5,"checksum":"c","signature":"01","sizes":[1,3,2,7,0]}\n'
        b"klog{}\0binary" % label.key.encode()
    )


@pytest.mark.parametrize(
    "typed", ["a b", " ./a b/ ", "file://$PWD/a%20b", "FILE://localhost$PWD/a b", Path("a b")]
)
def test_ways_to_name_a_folder(monkeypatch, tmp_path, typed):
    monkeypatch.chdir(tmp_path)
    typed = typed.replace("$PWD", str(tmp_path)) if isinstance(typed, str) else typed
    assert settings.load(remote=typed).remote == str(tmp_path / "a b")


@pytest.mark.parametrize(
    "typed", ["ftp://a", "file://host/a", "http:/a", "https//a", "me:Pa55@db/c", "a password=Pa55"]
)
def test_a_mistyped_url_is_no_folder(typed):
    advice = "three slashes" if typed.startswith("file:") else "must be a folder"
    with pytest.raises(progcache.Error, match=advice) as caught:
        settings.load(remote=typed)
    assert "Pa55" not in str(caught.value)


def test_a_destination_tells_stores_and_roles_apart_but_not_secrets(monkeypatch):
    def named(url, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return destination_of(settings.load(remote=url))

    assert named("http://me:a@h/p") == named("http://me:b@h/p")
    assert named("http://:a@h/p") == named("http://b@h/p")
    assert named("s3://b", AWS_SECRET_ACCESS_KEY="a") == named("s3://b", AWS_SECRET_ACCESS_KEY="b")
    different = [
        *map(named, ["http://me:a@h/p", "http://you:a@h/p", "http://:a@h/p", "http://h/p"]),
        *map(named, ["http://h:1/p", "http://h:2/p", "http://h/q", "s3://b", "/a", "/b"]),
        named("s3://b", AWS_ENDPOINT_URL="http://127.0.0.1:1"),
        named("/a", PROGCACHE_SIGNING_KEY="/key"),
        *(named("s3://b", AWS_PROFILE=name) for name in "ab"),
        *(named(f"postgresql://db:{port}/c?password=a&user=ci@corp") for port in (1, 2)),
        *(named("postgresql:///c", **{n: v}) for n in ("PGSERVICEFILE", "PGOPTIONS") for v in "ab"),
    ]
    assert len(set(different)) == len(different)
