"""Throwaway servers on loopback for the shared store: nginx, Apache, and MinIO for S3."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

from tools.machine import wait_until
from tools.postgres import PASSWORD, free_port

LISTING_MODULE = Path("/usr/lib/nginx/modules/ngx_http_dav_ext_module.so")
APACHE_MODULES = Path("/usr/lib/apache2/modules")


def nginx_program():
    return LISTING_MODULE.exists() and shutil.which("nginx", path="/usr/sbin:/usr/bin")


def apache_program():
    return APACHE_MODULES.exists() and shutil.which("apache2", path="/usr/sbin")


def minio_program():
    return shutil.which("minio", path=Path(sys.prefix, "minio", "bin")) or shutil.which("minio")


class _Server:
    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="progcache-server-"))
        self.port = free_port()
        self._numbers = count()

    def _start(self, *command, **options):
        with (self.directory / "log").open("w") as log:
            quiet = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(command, cwd=self.directory, **quiet, **options)
        wait_until(self._is_listening)

    def _is_listening(self):
        if self._process.poll() is not None:
            raise RuntimeError((self.directory / "log").read_text())
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def close(self):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.directory)


class Nginx(_Server):
    """Anyone may write under /open/. `reader` and `writer` are in the password files."""

    def __init__(self, locations=""):
        super().__init__()
        self.tls_port, self.root = free_port(), self.directory / "root"
        self.certificate = self.directory / "certificate.pem"
        self.root.mkdir()
        for file, users in {"readers": ("reader", "writer"), "writers": ("writer",)}.items():
            lines = (f"{user}:{{PLAIN}}{PASSWORD}\n" for user in users)
            (self.directory / file).write_text("".join(lines))
        request = (
            "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key.pem "
            "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE "
            "-out certificate.pem"
        )
        subprocess.run(request.split(), cwd=self.directory, check=True, capture_output=True)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.directory / "nginx.conf").write_text(f"""
            load_module {LISTING_MODULE};
            daemon off; master_process off; pid pid; {"user root;" if os.geteuid() == 0 else ""}
            events {{}}
            http {{
                {" ".join(f"{kind}_temp_path temporary;" for kind in kinds)}
                access_log requests;
                server {{
                    listen 127.0.0.1:{self.port};
                    listen 127.0.0.1:{self.tls_port} ssl;
                    ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                    root root; create_full_put_path on; client_max_body_size 0;
                    location /open/ {{ dav_methods PUT DELETE; dav_ext_methods PROPFIND; }}
                    {locations}
                }}
            }}""")
        self._start(nginx_program(), "-p", self.directory, "-c", "nginx.conf", "-e", "stderr")

    def new_path(self, location="open"):
        return f"{location}/{next(self._numbers)}"

    def url(self, path, login="", port=None):
        host = f"{login}@127.0.0.1" if login else "127.0.0.1"
        return f"http://{host}:{port or self.port}/{path}"

    def requests(self):
        return (self.directory / "requests").read_text()


class Apache(_Server):
    """Serves WebDAV. Unlike our nginx, it does not create missing folders for a PUT."""

    def __init__(self, directives=""):
        super().__init__()
        self.root = self.directory / "root"
        self.root.mkdir()
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to serve as root
        if user:
            shutil.chown(self.directory, user)
            shutil.chown(self.root, user)
        modules = ("mpm_event", "authz_core", "dav", "dav_fs", "rewrite")
        loads = "".join(f"LoadModule {m}_module {APACHE_MODULES}/mod_{m}.so\n" for m in modules)
        (self.directory / "apache.conf").write_text(f"""{loads}
            ServerName test
            Listen 127.0.0.1:{self.port}
            PidFile pid
            ErrorLog errors
            DocumentRoot root
            DavLockDB locks
            <Location />
                Dav On
            </Location>
            {directives}\n""")
        self._start(apache_program(), "-X", "-d", self.directory, "-f", "apache.conf", user=user)

    def url(self, path):
        return f"http://127.0.0.1:{self.port}/{path}"


class Minio(_Server):
    def __init__(self, region=""):
        super().__init__()
        self._region = region or "us-east-1"
        settings = {"ROOT_USER": "owner", "ROOT_PASSWORD": PASSWORD, "CI_CD": "on"}
        if region:
            settings["SITE_REGION"] = region
        settings |= dict.fromkeys(("UPDATE", "BROWSER", "CALLHOME_ENABLE"), "off")
        environment = {f"MINIO_{name}": value for name, value in settings.items()}
        self._start(
            *(minio_program(), "server", "--address", f"127.0.0.1:{self.port}", "data"),
            env=environment | {"HOME": str(self.directory)},
        )
        wait_until(lambda: self._put("first"))

    def new_bucket(self, anyone_may=()):
        name = f"bucket{next(self._numbers)}"
        assert self._put(name)
        if anyone_may:
            rule = {"Effect": "Allow", "Principal": "*", "Action": anyone_may}
            rule["Resource"] = f"arn:aws:s3:::{name}/*"
            policy = {"Version": "2012-10-17", "Statement": [rule]}
            assert self._put(f"{name}?policy=", json.dumps(policy))
        return name

    def variables(self, port=None):
        """Returns AWS variables for this server. They keep every AWS client on loopback."""
        endpoint = f"http://127.0.0.1:{port or self.port}"
        return {name: None for name in os.environ if name.startswith("AWS_")} | {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": endpoint,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_ACCESS_KEY_ID": "owner",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
        }

    def _put(self, path, body=""):
        command = ["curl", "-sf", "--noproxy", "*", "-X", "PUT", "-d", body, "-K", "-"]
        command += [
            "--aws-sigv4",
            f"aws:amz:{self._region}:s3",
            f"http://127.0.0.1:{self.port}/{path}",
        ]
        command += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        login = f"user = owner:{PASSWORD}".encode()
        return not subprocess.run(command, input=login, capture_output=True).returncode
