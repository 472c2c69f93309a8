"""PROGCACHE_REMOTE_READONLY, on a machine that has the right to write."""

import os

import psycopg
import pytest

from tests.remote.test_object_stores import builds, builds_and_flush

ONLY_READ = {"PROGCACHE_REMOTE_READONLY": "1"}


@pytest.mark.parametrize("kind", ["folder", "http", "postgres"])
@pytest.mark.slow
def test_it_fetches_and_never_writes(another, new_remote, request, kind):
    remote = new_remote(kind)
    url = remote["PROGCACHE_REMOTE"]
    another(**remote).call(builds_and_flush, 1)

    def state():
        if kind == "postgres":
            with psycopg.connect(url) as database:
                tables = ("entries", "leases", "hints")
                return [database.execute(f"SELECT xmin, key FROM {t}").fetchall() for t in tables]
        root = request.getfixturevalue("nginx").root if kind == "http" else None
        folder = root / url.split("/", 3)[3] if root else url
        return {each.name: each.stat().st_mtime_ns for each in os.scandir(folder)}

    if kind == "postgres":  # a writer notes the use of an old entry
        with psycopg.connect(url) as database:
            database.execute("UPDATE entries SET last_used = 1")
    if kind == "folder":
        for each in os.scandir(url):
            os.utime(each, (1, 1))
    before, reader = state(), another(**remote, **ONLY_READ)
    assert reader.call(builds_and_flush, 1, 2)[0] == [(1, "hit"), (2, "miss first-seen")]
    assert reader.stats("uploads") == (0,) and not reader.warnings
    for words in (["warm"], ["wait"], ["remote", "list"], ["remote", "purge", "--dry-run"]):
        reader.cli(*words)
    assert not reader.json("remote", "stats")["writable"]
    assert "REMOTE_READONLY is set" in reader.cli("doctor").stdout
    for words in (["init"], ["push"], ["purge", "--all"]):
        assert "REMOTE_READONLY is set" in reader.cli("remote", *words, status=1).stderr
    assert state() == before


def test_the_worker_uploads_nothing_either(pocl, tmp_path):
    def app():
        builds(1)
        os._exit(0)

    pocl.env |= {"PROGCACHE_REMOTE": tmp_path / "shared"}
    pocl.cli("run", "--wait", pocl.script(app), env=ONLY_READ)
    pocl.cli("wait")
    assert pocl.stats("entries", "pending") == (1, 0) and not (tmp_path / "shared").exists()
