"""A credential goes only to the origin that the user named, and never in clear off loopback.

The address 127.1 stands in for another machine: it leads here, but we do not know it as loopback.
"""

import logging
import shutil
import subprocess
from contextlib import closing

import pytest

from progcache import Error
from progcache.remote.postgres import parameters_of
from progcache.remote.s3 import Account
from progcache.remote.urls import open_tier
from tests.harness import need
from tests.remote.test_bad_servers import ENTRY, KEY, playing
from tools import postgres, relay
from tools.postgres import PASSWORD


def redirecting_to(url):
    answer = f"HTTP/1.1 307 Moved\r\nLocation: {url}\r\nContent-Length: 0\r\n\r\n".encode()
    return playing(lambda: [answer, None])


@pytest.mark.parametrize("kind", ["http", "s3"])
def test_no_credential_follows_a_redirect_to_another_origin(nginx, use_minio, caplog, kind):
    caplog.set_level(logging.DEBUG)
    open_tier(nginx.url(path := nginx.new_path())).upload([ENTRY])
    with (
        relay.unreliable(nginx.port) as elsewhere,
        redirecting_to(nginx.url(f"{path}/1-{KEY}.entry", port=elsewhere.port)) as url,
    ):
        use_minio(AWS_ENDPOINT_URL=url, AWS_SESSION_TOKEN="t0ken-Pa55")
        given = "s3://bucket" if kind == "s3" else url.replace("//", "//:t0ken-Pa55@")
        assert open_tier(given).read(KEY).entry == ENTRY.entry
    (request,) = elsewhere.requests
    assert b"Pa55" not in request and b"uthorization" not in request
    assert "GET" in caplog.text and "Pa55" not in caplog.text


def test_no_credential_goes_in_clear_off_loopback(nginx, use_minio, monkeypatch):
    with relay.unreliable(nginx.port) as link:
        far = f"127.1:{link.port}"
        use_minio(AWS_ENDPOINT_URL=f"http://{far}", AWS_SESSION_TOKEN="t0ken")
        for url in (f"http://me:{PASSWORD}@{far}/a", f"http://:t0ken@{far}/a", "s3://bucket"):
            with pytest.raises(Error, match="in clear"):
                open_tier(url).read(KEY)
        # A proxy gets no credential either: it is used for other machines, never for loopback.
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{link.port}")
        monkeypatch.setenv("no_proxy", "")
        assert open_tier(nginx.url("open", f"me:{PASSWORD}")).read(KEY) is None
        assert link.requests == []
        assert open_tier(f"http://127.1:{nginx.port}/open").read(KEY) is None
        assert len(link.requests) == 1


def test_https_is_not_left_for_http(nginx, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(nginx.certificate))
    with pytest.raises(Error, match="not https"):
        open_tier(f"https://127.0.0.1:{nginx.tls_port}/to-http").read(KEY)


def test_our_signature_is_botocores(use_minio, monkeypatch):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    use_minio(AWS_SESSION_TOKEN="t0ken", AWS_REGION="eu-west-1")
    url = "https://s3.example.org/b/caf%C3%A9%20x?delimiter=%2F&list-type=2"
    ours = Account().signature("PUT", url, b"body")
    request = AWSRequest("PUT", url, {n: v for n, v in ours.items() if n != "Authorization"})
    request.context["timestamp"] = ours["x-amz-date"]
    theirs = S3SigV4Auth(Credentials("owner", PASSWORD), "s3", "eu-west-1")
    text = theirs.string_to_sign(request, theirs.canonical_request(request))
    assert ours["Authorization"].endswith(theirs.signature(text, request))


@pytest.mark.parametrize("file", ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"])
@pytest.mark.parametrize("login", [{}, {"AWS_ACCESS_KEY_ID": None, "AWS_SKIP_SIGNATURE": "true"}])
def test_the_default_profile_counts_whoever_signs(minio, use_minio, tmp_path, file, login):
    endpoint = f"127.0.0.1:{minio.port}"
    (tmp_path / "aws").write_text(f"[default]\nendpoint_url = http://{endpoint}\nregion = mars-1\n")
    use_minio(AWS_ENDPOINT_URL=None, **{file: tmp_path / "aws"}, **login)
    tier = open_tier("s3://bucket")  # this makes no request
    assert tier.name.endswith(f" on {endpoint}") and tier._account.region == "mars-1"


def test_a_profile_and_its_authority_are_honoured(minio, nginx, use_minio, tmp_path):
    (tmp_path / "config").write_text(
        f"[profile lab]\naws_access_key_id = owner\naws_secret_access_key = {PASSWORD}\n"
        f"endpoint_url = http://127.0.0.1:{minio.port}\n"
    )
    unset = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL"))
    use_minio(AWS_CONFIG_FILE=tmp_path / "config", AWS_PROFILE="lab", **unset)
    assert open_tier(f"s3://{minio.new_bucket()}/é b").upload([ENTRY]) == {KEY}
    use_minio(AWS_PROFILE="absent")
    with pytest.raises(Error, match="AWS_PROFILE=absent"):
        open_tier("s3://bucket")
    use_minio(AWS_ENDPOINT_URL=f"https://127.0.0.1:{nginx.tls_port}")
    with pytest.raises(Error, match="certificate"):
        open_tier("s3://open").read(KEY)
    use_minio(
        AWS_ENDPOINT_URL=f"https://127.0.0.1:{nginx.tls_port}", AWS_CA_BUNDLE=nginx.certificate
    )
    assert open_tier("s3://open").read(KEY) is None


@pytest.mark.parametrize("disabled", ["true", "false"])
def test_the_instances_metadata_is_asked_only_if_allowed(nginx, use_minio, disabled):
    with relay.unreliable(nginx.port) as stand_in:
        use_minio(
            AWS_ACCESS_KEY_ID=None,
            AWS_SECRET_ACCESS_KEY=None,
            AWS_EC2_METADATA_DISABLED=disabled,
            AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://127.0.0.1:{stand_in.port}",
        )
        with pytest.raises(Error, match="no credentials"):
            open_tier("s3://bucket").read(KEY)
    assert bool(stand_in.requests) == (disabled == "false")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (
            "postgresql://db:5432/c?password=s3cret&user=ci@corp.example.com",
            {"host": "db", "user": "ci@corp.example.com", "password": "s3cret"},
        ),
        ("postgres://db/c?password=a+b", {"password": "a+b"}),
        ("POSTGRESQL://me:a%40b%2F@[::1]:1/c", {"password": "a@b/", "host": "::1"}),
    ],
)
def test_libpq_reads_the_url(url, expected):
    assert parameters_of(url).items() >= expected.items()


@pytest.mark.parametrize(
    "place", ["db?user=ci@corp", "db:1?password=Pa55&user=ci@corp", "me:Pa55/x@db/c", "me:Pa55%@db"]
)
def test_a_url_that_libpq_would_send_astray_is_refused(place):
    with pytest.raises(Error, match="malformed") as caught:
        parameters_of(f"postgresql://{place}")
    assert "Pa55" not in str(caught.value)


def test_postgresql_gets_a_bare_password_only_on_loopback_or_through_tls(nginx, monkeypatch):
    def may_write(host, port):
        with closing(
            open_tier(server.url("postgres", port=port).replace("127.0.0.1", host))
        ) as tier:
            return tier.may_write()

    need(postgres.programs_directory(), "PostgreSQL")
    with closing(postgres.Server()) as server:
        open_tier(server.url("postgres")).init()
        assert may_write("127.1", server.port)  # by SCRAM, which sends no password
        data = server.directory / "data"
        (data / "pg_hba.conf").write_text("host all all all password\n")
        server.stop()
        server.start()
        assert may_write("127.0.0.1", server.port)
        sent = []
        with relay.delayed(server.port, 0, lambda _, data: not sent.append(data)) as port:
            for rule in ("", "password", "md5,password", "!md5"):
                monkeypatch.setenv("PGREQUIREAUTH", rule)
                with pytest.raises(Error, match="in clear"):
                    may_write("127.1", port)
            for name, source in (("server.crt", "certificate.pem"), ("server.key", "key.pem")):
                shutil.copy(nginx.directory / source, data / name)
            subprocess.run(["chown", "-R", f"--reference={data}", data], check=True)
            server.sql("postgres", "ALTER SYSTEM SET ssl = on")
            server.stop()
            server.start()
            assert may_write("127.1", port)
        assert sent and PASSWORD.encode() not in b"".join(sent)
