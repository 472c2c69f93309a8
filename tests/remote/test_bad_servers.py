"""Servers that misbehave: nginx where it can be set up to, and otherwise a socket of our own."""

import os
import socket
import threading
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

import progcache
from progcache import Error
from progcache.remote.client import Client
from progcache.remote.entry_object import encode_object
from progcache.remote.urls import open_tier
from progcache.settings import Settings
from tests.inside import build, kernel_of, seen
from tests.remote.test_object_stores import record
from tools.machine import wait_until
from tools.postgres import PASSWORD, free_port

ENTRY = record(1, 200_000)
KEY, WHOLE = ENTRY.label.key, encode_object(ENTRY)


def app():
    values = [seen(build(kernel_of(number)))[0] for number in (1, 2, 3)]
    return values, progcache.default_cache().flush()


def fetch(url):
    """Fetches the entry as a build does, with a build's time limits."""
    return Client(Settings(remote=url)).fetch(KEY, False, False, lambda *_: None)


@contextmanager
def playing(answer):
    """Sends each piece of `answer()` to whoever asks, and then stays mute. None hangs up."""

    def talk(connection):
        with suppress(OSError), connection:
            connection.recv(65536)
            for piece in answer():
                if piece is None or over.is_set():
                    return
                connection.sendall(piece)
            over.wait()

    def serve():
        with suppress(OSError):
            while True:
                threading.Thread(target=talk, args=[listener.accept()[0]], daemon=True).start()

    over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/cache"
        finally:
            over.set()
            listener.shutdown(socket.SHUT_RDWR)


def ok(length):
    header = b"Content-Length: %d\r\n" % length if length else b""
    return b"HTTP/1.1 200 OK\r\n" + header + b"\r\n"


def endless(length):
    yield ok(length) + WHOLE
    while True:
        yield bytes(65536)


def trickle():
    yield ok(len(WHOLE))
    for byte in WHOLE:
        time.sleep(0.01)  # this slowness is what is tested
        yield bytes([byte])


@pytest.mark.parametrize(
    "answer, words",
    [
        (list, "in time"),
        (lambda: [ok(len(WHOLE)), WHOLE[:50_000]], "in time"),
        (trickle, "in time"),
        (lambda: [ok(len(WHOLE)), WHOLE[:50_000], None], "cut short"),
        (lambda: endless(0), "Content-Length"),
        (lambda: endless(1 << 50), "something else"),
    ],
    ids=["mute", "stalls", "trickles", "cut", "endless", "announces-no-end"],
)
def test_a_broken_answer_is_given_up_and_named(answer, words):
    with playing(answer) as url, pytest.raises(Error, match=words):
        fetch(url)


@pytest.mark.parametrize("location", ["403", "429", "500", "loop", "page"])
def test_a_refusal_is_named(nginx, location):
    with pytest.raises(
        Error, match={"loop": "redirects", "page": "web page"}.get(location, location)
    ):
        open_tier(nginx.url(location)).read(KEY)


def test_a_store_that_is_not_there_is_named(minio, monkeypatch, tmp_path):
    for name, value in minio.variables().items():
        if value:
            monkeypatch.setenv(name, f"{value}\r")
        else:
            monkeypatch.delenv(name)
    for url, words in {
        "s3://absent/a": "NoSuchBucket",
        f"http://127.0.0.1:{free_port()}": "refused",
        str(tmp_path / "unmounted" / "cache"): "no such folder",
    }.items():
        with pytest.raises(Error, match=words):
            open_tier(url).read(KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-Pa55")
    with pytest.raises(Error, match=r"SignatureDoesNotMatch \(remote-down\)$"):
        open_tier(f"s3://{minio.new_bucket()}").may_write()


def test_a_certificate_is_checked(nginx, monkeypatch):
    url = nginx.url(nginx.new_path(), port=nginx.tls_port).replace("http", "https")
    with pytest.raises(Error, match="certificate"):
        open_tier(url).read(KEY)
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.certificate))
    open_tier(url).upload([ENTRY])
    assert open_tier(url).read(KEY).entry == ENTRY.entry


def test_a_large_entry_arrives_over_a_slow_link(nginx):
    path, large = nginx.new_path(), record(1, 350_000)  # some three seconds' worth
    open_tier(nginx.url(path)).upload([large])
    assert fetch(nginx.url(path.replace("open", "slow"))).entry == large.entry


def test_a_pipe_in_a_folder_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / f"1-{KEY}.entry")
    assert not open_tier(str(tmp_path)).read(KEY).entry.is_whole(KEY)


def test_a_mute_server_costs_one_warning_and_holds_up_no_exit(another):
    with playing(list) as url:
        machine = another(PROGCACHE_REMOTE=url, PROGCACHE_BACKGROUND=0)
        assert machine.call(lambda: [seen(build(kernel_of(n)))[0] for n in (1, 2)]) == [1, 2]
    assert len(machine.warnings) == 1 and "remote-down" in machine.warnings[0]


@pytest.mark.parametrize("location", ["page", "404", "full", "forgetful", "progcache"])
def test_an_upload_that_will_never_arrive_says_so_once(another, nginx, location):
    machine = another(PROGCACHE_REMOTE=nginx.url(location, "writer:wrong"))
    assert machine.call(app) == ([1, 2, 3], False)
    assert len(machine.warnings) == 1 and "remote-down" in machine.warnings[0]
    assert machine.stats("entries", "uploads") == (3, 3)


def app_while_the_old_uploader_fails_again():
    from progcache.store.queue import Tasks

    def hurry_and_stand_still(tasks, keys):
        Tasks.hurry = hurry
        hurry(tasks, keys)
        (kind,) = set().union(*tasks.kinds_by_key().values())
        wait_until(lambda: all(task.state == "waiting" for task in tasks.of_kind(kind)))

    hurry, Tasks.hurry = Tasks.hurry, hurry_and_stand_still
    return app()


@pytest.mark.parametrize("corrected", [app, app_while_the_old_uploader_fails_again])
def test_a_corrected_password_works_at_once(another, nginx, corrected):
    path = nginx.new_path("progcache")
    machine = another(PROGCACHE_REMOTE=nginx.url(path, "writer:wrong"))
    assert machine.call(app) == ([1, 2, 3], False)
    assert "password" in machine.warnings[0]
    machine.env["PROGCACHE_REMOTE"] = nginx.url(path, f"writer:{PASSWORD}")
    assert machine.call(corrected) == ([1, 2, 3], True)
    assert len(list((nginx.root / path).glob("*.entry"))) == 3


def test_flush_starts_no_second_uploader_while_the_first_is_starting(another, nginx):
    def app_with_a_slow_start():
        from progcache.core import launch

        launch.detach = lambda command, *_, **__: started.append(command)
        started = []
        build(kernel_of(1))
        for start in progcache.default_cache().backend.flow().miss_path.launcher._starts.values():
            start.pause._until += 600  # so that a busy machine does not end the pause
        return progcache.default_cache().flush(0), len(started)

    machine = another(PROGCACHE_REMOTE=nginx.url(nginx.new_path()))
    assert machine.call(app_with_a_slow_start) == (False, 1)


def test_flush_tries_only_once_more_if_other_programs_uploads_keep_failing(another, nginx):
    def app_among_others():
        from progcache.core import launch
        from progcache.store.queue import Tasks

        def fail_for_another_program(tasks, keys):
            tries.append(1)
            tasks.put_off_uploads(destination, 60, "it is down", os.getppid())

        launch.detach, Tasks.hurry, tries = lambda *_, **__: None, fail_for_another_program, []
        build(kernel_of(1))
        destination = progcache.default_cache().backend.flow().miss_path.launcher.destination
        return progcache.default_cache().flush(), len(tries)

    machine = another(PROGCACHE_REMOTE=nginx.url(nginx.new_path()))
    assert machine.call(app_among_others) == (False, 2)
    assert "it is down" in machine.warnings[0]


def test_the_manuals_location_is_listed(nginx):
    tier = open_tier(nginx.url("progcache", f"writer:{PASSWORD}"))
    tier.upload([ENTRY])
    assert KEY in [listed.key for listed in tier.listing("*")]


def test_doctor_doubts_an_address_with_nothing_to_read_and_no_right_to_write(another, nginx):
    machine = another(PROGCACHE_REMOTE=nginx.url("typo"))
    assert "is it mistyped?" in machine.cli("doctor", status=1).stdout


def test_an_entry_too_large_for_the_server_holds_up_no_other(another, nginx):
    def large_and_small():
        table = f"constant int table[] = {{{','.join(map(str, range(50_000)))}}};"
        build(table + kernel_of("table[get_global_id(0)]"))
        build(kernel_of(1))
        return progcache.default_cache().flush()

    path = nginx.new_path("small")
    machine = another(PROGCACHE_REMOTE=nginx.url(path))
    assert machine.call(large_and_small) is False
    assert len(machine.warnings) == 1 and "413" in machine.warnings[0]
    wait_until(lambda: machine.stats("uploads") == (1,))
    assert len(list((nginx.root / path).glob("*.entry"))) == 1


def test_no_token_is_shown_or_stored_though_the_server_repeats_it(another, nginx):
    machine = another(PROGCACHE_REMOTE=nginx.url("token", ":not-Pa55"), PROGCACHE_LOG="debug")
    machine.call(app)
    shown = [machine.stderr, *(str(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"]))]
    shown.append(machine.cli("remote", "stats", status=1).stderr)
    assert "401" in shown[0] and "401" in shown[-1]
    assert not any("Pa55" in text for text in shown)
    assert b"Pa55" not in b"".join(path.read_bytes() for path in machine.store.glob("*[!k]"))


@pytest.mark.parametrize(
    "url",
    [
        *("http://me:Pa55/x@127.0.0.1", "http://me:1/Pa55@127.0.0.1", "http://me:Pa55#@127.0.0.1"),
        *("http://127.0.0.1/a?token=Pa55", "http://me:Pa55", f"s3://me:{PASSWORD}@bucket"),
    ],
)
def test_a_mistyped_url_shows_no_password(url):
    with pytest.raises(Error, match="malformed") as caught:
        open_tier(url)
    assert "Pa55" not in str(caught.value)


def test_a_forked_child_has_the_shared_store_too(on, nginx):
    def forking(url, key):
        from progcache.remote.client import Client

        client = Client(Settings(remote=url))
        assert client.fetch(key, False, False, print)
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        return os._exit(not client.fetch(key, False, False, print))

    open_tier(url := nginx.url(nginx.new_path())).upload([ENTRY])
    assert on().call(forking, url, KEY) == 0
