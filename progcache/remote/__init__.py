"""The tiers behind the local store. A new kind is a `Tier` in its own file, and a line here."""

from __future__ import annotations

import os
import re
from importlib import import_module
from typing import TYPE_CHECKING

from progcache.model import reasons
from progcache.model.digest import digest
from progcache.model.errors import Fault
from progcache.model.settings import Settings, signing_key
from progcache.model.trust import Trusted

if TYPE_CHECKING:
    from progcache.remote.bundle import Bundle
    from progcache.remote.client import Client, Warn
    from progcache.remote.signing import Signer
    from progcache.remote.tier import Fetched, Tier
    from progcache.store import Store

_BY_SCHEME = {
    "": "folder.Folder",
    "http": "web.Http",
    "https": "web.Http",
    "s3": "s3.S3",
    "postgres": "postgres.Postgres",
    "postgresql": "postgres.Postgres",
}
_SECRETS = r"(?i)(?<=://)([^:/?@]*):(?:[^/]*|[^?]*)@|(password=)[^&]*"
_WEB_SECRETS = r"(?s)(?<=://)(?:([^:/@]*):)?.*(@)|[?#].*"
# What selects a store, or our role in it, beside its URL.
_WHERE = {
    "postgres.Postgres": ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"),
    "s3.S3": (
        *("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID"),
    ),
}
# These count only where they are set, so that the releases' waiting uploads keep their names.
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


def open_tier(url: str) -> Tier:
    """Connects only when it is used."""
    from importlib.util import find_spec

    module, name = _kind_of(url).split(".")
    if module in ("web", "s3") and (spec := find_spec("http")) and spec.parent != "http":
        raise Fault(reasons.REMOTE_DOWN, f"{spec.origin} hides Python's own `http`; rename it")
    try:
        tier: Tier = getattr(import_module(f"{__name__}.{module}"), name)(url)
    except ImportError as error:
        extra = "postgres" if module == "postgres" else "cloud"
        words = f"the shared store needs {error.name or 'its library'}: install progcache[{extra}]"
        raise Fault(reasons.REMOTE_DOWN, words) from None
    return tier


def destination_of(url: str | None) -> str:
    """A name for the shared store and our role in it, which tells nothing of the password.

    The signing key's file is part of the role: an uploader without it must leave our tasks alone.
    """
    if not url:
        return ""
    kind = _kind_of(url)
    where = {name: os.getenv(name, "") for name in _WHERE.get(kind, ())}
    if has_expiring_token(url):  # such a key is soon replaced, and would strand its tasks
        where.pop("AWS_ACCESS_KEY_ID", None)
    for name in filter(os.getenv, _WHERE_IF_SET.get(kind, ())):
        where[name] = f"{name}={_files_named().get(name, os.environ[name])}"
    shown = re.sub(_SECRETS if kind.startswith(("post", "folder")) else _WEB_SECRETS, r"\1\2", url)
    parts = (shown, *where.values(), *filter(None, [signing_key()]))
    return digest(*map(os.fsencode, parts))[:16]


def has_expiring_token(url: str) -> bool:
    return _kind_of(url) == "s3.S3" and bool(os.getenv("AWS_SESSION_TOKEN"))


def uploader_variables(url: str | None) -> dict[str, str]:
    """With which a process in another directory comes to the same destination."""
    if not url:
        return {}
    return _files_named() | {"PROGCACHE_REMOTE": url, "PROGCACHE_SIGNING_KEY": signing_key() or ""}


def signer_of(path: str | None, trusted: Trusted = None) -> Signer | None:
    if not path:
        return None
    from progcache.remote.signing import Signer

    return Signer(path, trusted)


def _files_named() -> dict[str, str]:
    files = {name: os.getenv(name, "") for name in _FILE_VARIABLES}
    return {name: os.path.abspath(path) for name, path in files.items() if os.path.exists(path)}


def _kind_of(url: str) -> str:
    return _BY_SCHEME["" if os.path.isabs(url) else re.split("[+:]", url)[0].lower()]


class Tiers:
    """Those of one cache, as builds use them. A local hit imports no client."""

    def __init__(self, settings: Settings, owner: int = 0) -> None:
        self.bundles: list[Bundle] = []
        if settings.bundles:
            from progcache.remote.bundle import Bundle

            self.bundles = [Bundle(path, settings.trusted_keys) for path in settings.bundles]
        self.destination = destination_of(settings.remote)
        self._url = settings.remote or ""
        self._trusted, self._owner = settings.trusted_keys, owner
        # A signer learns who signed an entry, so that it may sign its own again.
        self._verifies = self._trusted is not None or bool(settings.signing_key)
        self._client: Client | None = None

    def fetch_shared(self, key: str, queue_up: bool, volunteer: bool, warn: Warn) -> Fetched | None:
        """Only what is whole and, where keys are trusted, signed by one of them."""
        if self._client is None:
            from progcache.remote.client import Client

            self._client = Client(lambda: open_tier(self._url), self._owner)
        found = self._client.fetch(key, queue_up, volunteer, warn)
        if found and self._verifies:
            from progcache.remote import signing

            name, signature = self._client.name, found.signature
            return found._replace(
                signer=signing.check(self._trusted, name, key, found.entry, signature)
            )
        return found

    def read_ahead(self, found: Fetched, local: Store) -> None:
        if self._client and found.hint:
            from progcache.remote import hints

            later, catalog = hints.decode(found.hint), local.catalog
            self._client.read_ahead([key for key in later if not catalog.progress(key)])

    def withdraw(self, key: str) -> None:
        if self._client:
            self._client.withdraw(key)

    def close(self) -> None:
        for bundle in self.bundles:
            bundle.close()
