import re
from contextlib import closing

import pytest

from progcache.remote.urls import open_tier
from tests.harness import need
from tools import servers
from tools.machine import ROOT
from tools.postgres import PASSWORD

DAV = "dav_methods PUT DELETE; dav_ext_methods PROPFIND;"
NO_OVERWRITING = f"""
    location /once%d/ {{
        {DAV}
        set $what $request_method;
        if (-f $request_filename) {{ set $what "$what again"; }}
        if ($what = "PUT again") {{ return %d; }}
    }}
"""
LOCATIONS = f"""
    location /private/ {{
        dav_methods PUT; auth_basic cache; auth_basic_user_file readers;
        limit_except GET {{ auth_basic cache; auth_basic_user_file writers; }}
    }}
    location /token/ {{
        dav_methods PUT;
        if ($http_authorization != "Bearer {PASSWORD}") {{ return 401 $http_authorization; }}
    }}
    location /static/ {{ alias root/open/; }}
    location /slow/ {{ alias root/open/; limit_rate 100k; }}
    location /small/ {{ dav_methods PUT; client_max_body_size 100k; }}
    location /loop/ {{ return 302 $request_uri; }}
    location /page/ {{ return 200 "<html>Please log in</html>"; }}
    location /full/ {{ if ($request_method = PUT) {{ return 507; }} }}
    location ~ ^/loses/.*entry$ {{ if ($request_method = PUT) {{ return 201; }} }}
    location ~ ^/login/.*entry$ {{ if ($request_method = PUT) {{ return 303 /page/; }} }}
    location ~ ^/(loses|login)/ {{ dav_methods PUT; }}
    location /hidden/ {{ dav_methods PUT; log_not_found off; error_page 404 =403 /403/; }}
    location /whole/ {{ {DAV} max_ranges 0; }}
    location ~ ^/moved/(.*) {{ return 307 /open/moved/$1; }}
    location /to-http/ {{ return 302 http://127.0.0.1:1/; }}
    location /session/ {{
        dav_methods PUT;
        if ($http_x_amz_security_token != renewed) {{ return 400 "<Code>ExpiredToken</Code>"; }}
    }}
    {" ".join(NO_OVERWRITING % (status, status) for status in (400, 403, 409))}
    location /forgetful/ {{ if ($request_method = PUT) {{ return 201; }} }}
    {" ".join(f"location /{status}/ {{ return {status}; }}" for status in (403, 404, 429, 500))}
"""


@pytest.fixture(scope="session")
def nginx():
    """Serves LOCATIONS, and the location /progcache/ exactly as docs/fleets.md gives it."""
    need(servers.nginx_program(), "nginx")
    manual = (ROOT / "docs" / "fleets.md").read_text()
    (documented,) = re.findall(r"(?ms)^location .*?^}", manual)
    documented = documented.replace("/srv", "root").replace("/etc/nginx/", "")
    with closing(servers.Nginx(LOCATIONS + documented)) as started:
        yield started


@pytest.fixture
def use_minio(minio, monkeypatch):
    """Points this process's AWS variables at MinIO. Given variables override them; None unsets."""

    def use(**variables):
        for name, value in (minio.variables() | variables).items():
            if value is None:
                monkeypatch.delenv(name, raising=False)
            else:
                monkeypatch.setenv(name, str(value))

    return use


@pytest.fixture
def new_remote(request, tmp_path):
    """Makes an empty shared store of a kind, and returns the variables that lead to it."""

    def make(kind):
        if kind == "folder":
            return {"PROGCACHE_REMOTE": str(tmp_path / "the lab's café")}
        if kind == "http":
            nginx = request.getfixturevalue("nginx")
            return {"PROGCACHE_REMOTE": nginx.url(nginx.new_path())}
        if kind == "s3":
            minio = request.getfixturevalue("minio")
            return minio.variables() | {"PROGCACHE_REMOTE": f"s3://{minio.new_bucket()}/a/b"}
        server = request.getfixturevalue("server")
        open_tier(url := server.url(server.new_database())).init()
        return {"PROGCACHE_REMOTE": url}

    return make
