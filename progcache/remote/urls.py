"""The shared store's settings: opening it from its URL, naming it, and keeping secrets safe."""

from __future__ import annotations

import re
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from progcache.remote.tier import Tier
from progcache.settings import Settings, as_variables
from progcache.system.files import is_sudo_users
from progcache.unpatched import os, variable
from progcache.values import reasons
from progcache.values.entry import digest
from progcache.values.recipe import ONLY_READ
from progcache.values.verdict import Fault

_BY_SCHEME = {
    "": "folder.Folder",
    "http": "web.Http",
    "https": "web.Http",
    "s3": "s3.S3",
    "postgres": "postgres.Postgres",
    "postgresql": "postgres.Postgres",
}
_DATABASE_SECRETS = r"(?i)(?<=://)([^:/?@]*):(?:[^/]*|[^?]*)@|(password=)[^&]*"
_WEB_SECRETS = r"(?s)(?<=://)(?:([^:/@]*):)?.*(@)|[?#].*"
# The variables that, besides the URL, select a shared store or the account used for it.
_WHERE = {
    "postgres.Postgres": ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"),
    "s3.S3": (
        *("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID"),
    ),
}
# These count only when set, so that uploads queued by earlier releases keep their destination.
_WHERE_IF_SET = {
    "postgres.Postgres": ("PGSERVICEFILE", "PGSYSCONFDIR", "PGOPTIONS", "PGTARGETSESSIONATTRS"),
    "s3.S3": (
        *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SKIP_SIGNATURE"),
        *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    ),
}
_FILE_VARIABLES = (
    *("PGPASSFILE", "PGSERVICEFILE", "PGSYSCONFDIR"),
    *("PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY", "PGSSLCRL", "PGSSLCRLDIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
)


def open_tier(url: str, readonly: bool = False) -> Tier:
    """Returns the tier for this URL. It does not connect until it is used."""
    module, name = _kind_of(url).split(".")
    if module in ("web", "s3") and (spec := find_spec("http")) and spec.parent != "http":
        raise Fault(reasons.REMOTE_DOWN, f"{spec.origin} hides Python's own `http`; rename it")
    try:
        tier: Tier = getattr(import_module(f"progcache.remote.{module}"), name)(url)
    except ImportError as error:
        extra = "postgres" if module == "postgres" else "cloud"
        words = f"the shared store needs {error.name or 'its library'}: install progcache[{extra}]"
        raise Fault(reasons.REMOTE_DOWN, words) from None
    tier.is_readonly = readonly or (module == "folder" and is_sudo_users(url))
    return tier


def destination_of(chosen: Settings) -> str:
    """Returns a name for the shared store and the account used, which reveals no password.

    The signing key's path counts too, so that an uploader without that key leaves the tasks alone.
    """
    if not (url := chosen.remote):
        return ""
    kind = _kind_of(url)
    where = {name: variable(name) for name in _WHERE.get(kind, ())}
    if has_expiring_token(url):  # the key id will change, which would strand its upload tasks
        where.pop("AWS_ACCESS_KEY_ID", None)
    for name in filter(variable, _WHERE_IF_SET.get(kind, ())):
        where[name] = f"{name}={_files_named().get(name, variable(name))}"
    shown = re.sub(
        _DATABASE_SECRETS if kind.startswith(("post", "folder")) else _WEB_SECRETS, r"\1\2", url
    )
    parts = (shown, *where.values(), *filter(None, [chosen.signing_key]))
    only_reads = chosen.remote_readonly or (kind == "folder.Folder" and is_sudo_users(url))
    return ONLY_READ * only_reads + digest(*map(os.fsencode, parts))[:16]


def has_expiring_token(url: str | None) -> bool:
    return bool(url and _kind_of(url) == "s3.S3" and variable("AWS_SESSION_TOKEN"))


def shared_store_variables(chosen: Settings) -> dict[str, str]:
    """Returns the variables that give our processes the same destination from another directory."""
    return _files_named() | as_variables(chosen, "remote", "remote_readonly", "signing_key")


def _files_named() -> dict[str, str]:
    files = {name: variable(name) for name in _FILE_VARIABLES}
    return {name: os.path.abspath(path) for name, path in files.items() if os.path.exists(path)}


def _kind_of(url: str) -> str:
    return _BY_SCHEME["" if os.path.isabs(url) else url.partition(":")[0].lower()]


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return (host or "").lower() == "localhost"


def is_in_clear(url: str) -> bool:
    """Whether others on the network could read a request to this URL."""
    parts = urlsplit(url)
    return parts.scheme != "https" and not is_loopback(parts.hostname)


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.hostname}:{parts.port or (443, 80)[parts.scheme == 'http']}"


def parts_of(url: str, form: str, with_login: bool = True) -> SplitResult:
    """Splits the URL, or raises if an unescaped character may have put a secret in host or path."""
    with suppress(ValueError):
        parts = urlsplit(url)
        place = parts.netloc.rpartition("@")[2] if with_login else parts.netloc
        if re.fullmatch(r"[\w.:\[\]-]+", place) and parts.hostname and parts.port != 0:
            astray = re.search(r"[?#]", url) or re.search(r"(?i)@|(password|token)=", parts.path)
            if parts.scheme in ("http", "https", "s3") and not astray:
                return parts
    raise Fault(
        reasons.REMOTE_DOWN,
        f"the shared store's URL is malformed; write it as {form}; leave out any query, "
        "and write @, /, ? and # within a password or name as %40, %2F, %3F and %23",
    )
