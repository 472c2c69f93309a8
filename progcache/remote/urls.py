"""Opens the shared store that the settings give, and names it without its secrets."""

from __future__ import annotations

import re
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from progcache.settings import Settings
from progcache.system.files import is_sudo_users
from progcache.unpatched import os, variable
from progcache.values import reasons
from progcache.values.entry import digest
from progcache.values.recipe import ONLY_READ
from progcache.values.verdict import Fault

if TYPE_CHECKING:
    from progcache.remote.tier import Tier

_DATABASE_SECRETS = r"(?i)(?<=://)([^:/?@]*):(?:[^/]*|[^?]*)@|(password=)[^&]*"
_WEB_SECRETS = r"(?s)(?<=://)(?:([^:/@]*):)?.*(@)|[?#].*"


class _Scheme(NamedTuple):
    module: str  # imported only when used: its libraries are slow to load, and may be missing
    tier_class: str
    secrets: str  # a pattern for those in its URL
    where: tuple[str, ...] = ()  # the variables that, besides the URL, select a store or an account
    # These count only when set. Stored tasks have destinations that were made without them.
    where_if_set: tuple[str, ...] = ()


_FOLDER = _Scheme("folder", "Folder", _DATABASE_SECRETS)
_HTTP = _Scheme("web", "Http", _WEB_SECRETS)
_S3 = _Scheme(
    module="s3",
    tier_class="S3",
    secrets=_WEB_SECRETS,
    where=(
        *("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID"),
    ),
    where_if_set=(
        *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SKIP_SIGNATURE"),
        *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    ),
)
_POSTGRES = _Scheme(
    module="postgres",
    tier_class="Postgres",
    secrets=_DATABASE_SECRETS,
    where=("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"),
    where_if_set=("PGSERVICEFILE", "PGSYSCONFDIR", "PGOPTIONS", "PGTARGETSESSIONATTRS"),
)
_SCHEMES = {
    "http": _HTTP,
    "https": _HTTP,
    "s3": _S3,
    "postgres": _POSTGRES,
    "postgresql": _POSTGRES,
}
_FILE_VARIABLES = (
    *("PGPASSFILE", "PGSERVICEFILE", "PGSYSCONFDIR"),
    *("PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY", "PGSSLCRL", "PGSSLCRLDIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
)


def open_tier(url: str, readonly: bool = False) -> Tier:
    """Returns the tier for this URL. It does not connect until it is used."""
    kind = _kind_of(url)
    if kind in (_HTTP, _S3) and (spec := find_spec("http")) and spec.parent != "http":
        raise Fault(reasons.REMOTE_DOWN, f"{spec.origin} hides Python's own `http`; rename it")
    try:
        tier: Tier = getattr(import_module(f"progcache.remote.{kind.module}"), kind.tier_class)(url)
    except ImportError as error:
        extra = "postgres" if kind is _POSTGRES else "cloud"
        words = f"the shared store needs {error.name or 'its library'}: install progcache[{extra}]"
        raise Fault(reasons.REMOTE_DOWN, words) from None
    tier.is_readonly = readonly or (kind is _FOLDER and is_sudo_users(url))
    return tier


def destination_of(chosen: Settings) -> str:
    """Returns a name for the shared store and the account used, which reveals no password.

    The signing key's path counts too, so that an uploader without that key leaves the tasks alone.
    """
    if not (url := chosen.remote):
        return ""
    kind = _kind_of(url)
    where = {name: variable(name) for name in kind.where}
    if has_expiring_token(url):  # the key id will change, which would strand its upload tasks
        where.pop("AWS_ACCESS_KEY_ID", None)
    for name in filter(variable, kind.where_if_set):
        where[name] = f"{name}={files_named().get(name, variable(name))}"
    shown = re.sub(kind.secrets, r"\1\2", url)
    parts = (shown, *where.values(), *filter(None, [chosen.signing_key]))
    only_reads = chosen.remote_readonly or (kind is _FOLDER and is_sudo_users(url))
    destination = digest(*map(os.fsencode, parts))[:16]
    return ONLY_READ + destination if only_reads else destination


def has_expiring_token(url: str | None) -> bool:
    return bool(url and _kind_of(url) is _S3 and variable("AWS_SESSION_TOKEN"))


def files_named() -> dict[str, str]:
    """The variables of other libraries that name a file, made fit for any working directory."""
    files = {name: variable(name) for name in _FILE_VARIABLES}
    return {name: os.path.abspath(path) for name, path in files.items() if os.path.exists(path)}


def _kind_of(url: str) -> _Scheme:
    return _FOLDER if not url or os.path.isabs(url) else _SCHEMES[url.partition(":")[0].lower()]
