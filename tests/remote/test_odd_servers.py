"""nginx, Apache, MinIO and folders, as their users set them up."""

import os
import stat
from contextlib import closing

import pytest

from progcache import Error, limits
from progcache.remote.urls import open_tier
from tests.harness import need
from tests.remote.test_object_stores import builds, builds_and_flush, record
from tools import servers

FIRST, SECOND = record(1, 20_000), record(2)
APACHE = """
    RewriteEngine on
    RewriteCond %{REQUEST_METHOD} PUT
    RewriteCond %{DOCUMENT_ROOT}%{REQUEST_URI} -f
    RewriteRule ^/once/ - [F]
    RewriteCond %{REQUEST_METHOD} PROPFIND
    RewriteRule ^/unlisted/ - [F]
    RewriteRule ^/moved/(.*) /there/$1 [R=307]
"""


@pytest.fixture(scope="module")
def apache():
    need(servers.apache_program(), "Apache")
    with closing(servers.Apache(APACHE)) as started:
        yield started


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "REMOTE_RETRY_SECONDS", (0,))


@pytest.fixture
def url_of(request, nginx, use_minio):
    def url(server, location):
        if server == "minio":  # whose anonymous role may read and write, but not list
            minio = request.getfixturevalue("minio")
            use_minio(AWS_SKIP_SIGNATURE="true")
            return f"s3://{minio.new_bucket(anyone_may=['s3:GetObject', 's3:PutObject'])}"
        if server == "nginx":
            return nginx.url(nginx.new_path(location))
        open_tier(made := request.getfixturevalue("apache").url(f"{location}/a/b")).init()
        return made

    return url


@pytest.mark.parametrize(
    ("server", "location", "overwrites", "lists"),
    [
        *(("nginx", location, False, True) for location in ("once403", "once400", "once409")),
        ("nginx", "hidden", True, False),
        ("nginx", "moved", True, True),
        ("nginx", "whole", True, True),
        ("apache", "plain", True, True),
        ("apache", "once", False, True),
        ("apache", "unlisted", True, False),
        ("apache", "moved", True, True),
        ("minio", "", True, False),
    ],
)
def test_entries_arrive_and_are_found(url_of, server, location, overwrites, lists):
    url = url_of(server, location)
    assert open_tier(url).upload([FIRST]) == {FIRST.label.key}
    assert open_tier(url).read(SECOND.label.key) is None
    assert len(open_tier(url).upload([FIRST, SECOND])) == 1 + overwrites
    assert open_tier(url).may_write()
    tier = open_tier(url)
    for each in (FIRST, SECOND):
        assert tier.read(each.label.key).entry == each.entry
    assert tier.count() == (2 if lists else None)
    if lists:
        tier.remove([FIRST.label.key])
        assert [listed.name for listed in tier.listing("*")] == ["2"]


@pytest.mark.parametrize("location", ["once403", "once409"])
@pytest.mark.slow
def test_an_entry_that_cannot_be_mended_holds_up_no_other(another, nginx, location):
    url = nginx.url(path := nginx.new_path(location))
    another(PROGCACHE_REMOTE=url).call(builds_and_flush, 1)
    os.truncate(next((nginx.root / path).glob("*.entry")), 300)
    second = another(PROGCACHE_REMOTE=url, PROGCACHE_BACKGROUND=0)  # so they go in one batch
    second.call(builds_and_flush, 1, 2, 3)
    assert another(PROGCACHE_REMOTE=url).call(builds, 2, 3) == [(2, "hit"), (3, "hit")]
    assert second.json("remote", "push")["not_replaced"] == ["test/1"]


@pytest.mark.parametrize(("location", "words"), [("login", "303"), ("loses", "does not keep")])
def test_an_upload_that_the_server_does_not_have_has_failed(nginx, location, words):
    with pytest.raises(Error, match=words):
        open_tier(nginx.url(nginx.new_path(location))).upload([FIRST])


def test_apache_without_the_folder_says_how_to_make_it(apache):
    with pytest.raises(Error, match="remote init"):
        open_tier(apache.url("absent")).upload([FIRST])


def test_a_wrong_region_is_named(use_minio):
    need(servers.minio_program(), "MinIO")
    with closing(servers.Minio("eu-north-1")) as minio:
        url = f"s3://{minio.new_bucket()}"
        use_minio(AWS_ENDPOINT_URL=f"http://127.0.0.1:{minio.port}", AWS_REGION="us-west-2")
        with pytest.raises(Error, match="AWS_REGION=eu-north-1"):
            open_tier(url).read(FIRST.label.key)


def test_a_bucket_is_listed_page_by_page(minio, use_minio):
    use_minio()
    tier = open_tier(f"s3://{minio.new_bucket()}/a b+c")
    tier.upload_hints({f"{number:064x}": bytes(32) for number in range(1001)})
    assert len(tier._list()) == 1001


@pytest.mark.parametrize("umask", [0o077, 0o022])
def test_a_folder_that_an_upload_makes_is_its_groups(tmp_path, umask):
    tmp_path.chmod(0o2775)
    before = os.umask(umask)
    try:
        open_tier(str(tmp_path / "shared")).upload([FIRST])
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "shared").stat().st_mode) == 0o2775
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*/*")} == {0o664}


def test_doctor_remarks_on_a_mistyped_folder_and_does_not_make_it(on, tmp_path):
    def notes(name):
        found = on(PROGCACHE_REMOTE=tmp_path / name).json("doctor", status=1)["findings"]
        return " ".join(each["detail"] for each in found if each["status"] == "note")

    open_tier(str(tmp_path / "progcache")).upload([FIRST])
    assert "does not exist" in notes("other") and not (tmp_path / "other").exists()
    open_tier(str(tmp_path / "porgcache")).upload([FIRST])
    assert "progcache is a shared store too" in notes("porgcache")


@pytest.mark.parametrize("words", [[], ["*"], ["*/*"], ["--all", "test/1"]], ids=str)
def test_only_all_empties_a_shared_store(on, tmp_path, words):
    (tier := open_tier(str(tmp_path))).upload([FIRST])
    assert "--all" in on(PROGCACHE_REMOTE=tmp_path).cli("remote", "purge", *words, status=2).stderr
    assert tier.count() == 1


def test_a_users_http_module_is_not_run(another, nginx):
    machine = another(PROGCACHE_REMOTE=nginx.url(nginx.new_path()), PROGCACHE_BACKGROUND=0)
    (machine.home / "http.py").write_text("raise SystemExit('the file was run')")
    assert machine.call(builds, 1, 1) == [(1, "miss first-seen"), (1, "hit")]
    assert len(machine.warnings) == 1 and "http.py hides" in machine.warnings[0]
