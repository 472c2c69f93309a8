"""A shared store that failed is tried again, and an upload is retried until the server has it."""

from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from progcache import Error, limits
from progcache.remote import client, deadline
from progcache.remote.client import Requester
from progcache.settings import Settings
from tests.inside import wait_for
from tests.remote.test_bad_servers import KEY
from tests.remote.test_object_stores import builds, builds_and_flush, pauses_are_over, pushed
from tools import relay
from tools.machine import finish, wait_until


def test_a_service_fetches_again_after_each_kind_of_fault(another, nginx):
    faults, path = ["cut", "503", "late"], nginx.new_path()

    def service():
        outcomes = []
        for turn in range(len(faults)):
            wait_for(f"go{turn}")
            outcomes += builds(2 * turn)
            wait_until(pauses_are_over)
            outcomes += builds(2 * turn + 1)
            Path(f"done{turn}").touch()
        return [outcome.split()[0] for _, outcome in outcomes]

    another(PROGCACHE_REMOTE=nginx.url(path)).call(builds_and_flush, *range(6))
    for hint in (nginx.root / path).glob("*.hint"):
        hint.unlink()
    with relay.unreliable(nginx.port, only=[b".entry"]) as link:
        machine = another(PROGCACHE_REMOTE=nginx.url(path, port=link.port), PROGCACHE_BACKGROUND=0)
        process = machine.begin(service)
        for turn, fault in enumerate(faults):
            link.faults.append(fault)
            machine.write(f"go{turn}", "")
            wait_until((machine.work / f"done{turn}").exists)
        assert machine.end(process) == ["miss", "hit"] * 3
    assert len(machine.warnings) == 1


@pytest.mark.parametrize("between_builds", [0.05, 1, 20])
def test_a_dead_server_costs_two_seconds_a_minute_and_is_used_once_it_is_back(
    monkeypatch, between_builds
):
    """On a made-up clock, with a made-up server whose connections end after five seconds."""
    clock = SimpleNamespace(now=1000.0, is_back=False, waits=[], unanswered=[])

    def wait(answer, seconds):
        if not answer.done():
            clock.waits.append((clock.now, max(seconds, 0)))
            clock.now += max(seconds, 0) + 1e-9
        return answer.done()

    def send(self, request):
        answer = Future()
        if clock.is_back:
            answer.set_result(("entry", False))
        else:
            clock.unanswered.append(answer)
        answer.ends, answer.ended = clock.now + 5, SimpleNamespace(wait=partial(wait, answer))
        return answer

    def one_build():
        clock.now += between_builds
        while clock.unanswered and clock.unanswered[0].ends < clock.now:
            clock.unanswered.pop(0).set_exception(TimeoutError())
        with suppress(Error):
            return ours.fetch(KEY, False, False, print)

    for module in (limits, client, deadline):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Requester, "send", send)
    ours = client.Client(Settings(remote="/nowhere"))
    while clock.now < 1600:
        assert one_build() is None
    minutes = [sum(s for at, s in clock.waits if t <= at < t + 60) for t, _ in clock.waits]
    assert limits.REMOTE_SILENCE_SECONDS <= max(minutes) <= 1.8
    assert 10 <= len(clock.waits) <= 40
    clock.is_back = True
    while not one_build():
        assert clock.now < 1600 + limits.LONGEST_PAUSE_SECONDS + between_builds + 2


@pytest.mark.parametrize("kind", ["http", "s3"])
@pytest.mark.slow
def test_an_upload_that_fails_for_a_moment_is_retried_and_awaited(another, request, kind):
    server = request.getfixturevalue("nginx" if kind == "http" else "minio")
    with relay.unreliable(server.port, only=[b"PUT "]) as link:
        if kind == "http":
            machine = another(PROGCACHE_REMOTE=server.url(server.new_path(), port=link.port))
        else:
            variables = server.variables(link.port)
            machine = another(PROGCACHE_REMOTE=f"s3://{server.new_bucket()}", **variables)
        link.faults += ["503", "cut"]
        assert machine.cli("run", "--wait", machine.script(builds, 1)).stderr == ""
        machine.call(builds, 2, 3, env={"PROGCACHE_REMOTE": None})
        link.faults += ["503", "cut"]
        assert machine.json("remote", "push") == pushed(2, 1)
        assert not link.faults and machine.json("remote", "stats")["entries"] == 3


def test_the_next_runs_token_is_used_though_an_uploader_lives(another, nginx):
    path = nginx.new_path("session")
    machine = another(
        PROGCACHE_REMOTE=f"s3://{path}",
        AWS_ENDPOINT_URL=nginx.url(""),
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
    )
    finish(machine.begin(builds, 1, env={"AWS_SESSION_TOKEN": "expired"}))
    wait_until(lambda: machine.sql("SELECT 1 FROM tasks WHERE problem NOT NULL"))
    machine.call(builds, 2, env={"AWS_SESSION_TOKEN": "renewed"})  # which does not flush
    wait_until(lambda: len(list((nginx.root / path).glob("*.entry"))) == 2, 30)
