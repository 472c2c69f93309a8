"""The tiers behind the local store. A new kind is a `Tier` in its own file, and a line here."""

from __future__ import annotations

import os
import re
from importlib import import_module
from typing import TYPE_CHECKING

from progcache.model.digest import digest
from progcache.model.settings import Settings, signing_key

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
    "s3": "web.S3",
    "postgres": "postgres.Postgres",
    "postgresql": "postgres.Postgres",
}
_SECRETS = r"(?i)(?<=://)([^:/]*):(?:[^?]*|[^@]*)@|(password=)[^&]*"
_WEB_SECRETS = r"(?s)(?<=://)(?:([^:/@]*):)?.*(@)|[?#].*"
# What selects a store, or our role in it, beside its URL.
_WHERE = {
    "postgres.Postgres": ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"),
    "web.S3": (
        *("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"),
        *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ROLE_ARN", "AWS_ACCESS_KEY_ID"),
    ),
}
_FILE_VARIABLES = (
    *("PGPASSFILE", "PGSERVICEFILE", "PGSYSCONFDIR"),
    *("PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY", "PGSSLCRL", "PGSSLCRLDIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "AWS_WEB_IDENTITY_TOKEN_FILE"),
)


def open_tier(url: str) -> Tier:
    """Connects only when it is used."""
    module, name = _kind_of(url).split(".")
    tier: Tier = getattr(import_module(f"{__name__}.{module}"), name)(url)
    return tier


def destination_of(url: str | None) -> str:
    """A name for the shared store and our role in it, which tells nothing of the password.

    The signing key's file is part of the role: an uploader without it must leave our tasks alone.
    """
    if not url:
        return ""
    kind = _kind_of(url)
    where = {name: os.getenv(name, "") for name in _WHERE.get(kind, ())}
    if os.getenv("AWS_SESSION_TOKEN"):  # such a key is soon replaced, and would strand its tasks
        where.pop("AWS_ACCESS_KEY_ID", None)
    shown = re.sub(_WEB_SECRETS if kind.startswith("web") else _SECRETS, r"\1\2", url)
    parts = (shown, *where.values(), *filter(None, [signing_key()]))
    return digest(*map(os.fsencode, parts))[:16]


def uploader_variables(url: str | None) -> dict[str, str]:
    """With which a process in another directory comes to the same destination."""
    if not url:
        return {}
    files = {name: os.getenv(name, "") for name in _FILE_VARIABLES}
    found = {name: os.path.abspath(path) for name, path in files.items() if os.path.exists(path)}
    return found | {"PROGCACHE_REMOTE": url, "PROGCACHE_SIGNING_KEY": signing_key() or ""}


def signer_of(path: str | None) -> Signer | None:
    if not path:
        return None
    from progcache.remote.signing import Signer

    return Signer(path)


def _kind_of(url: str) -> str:
    return _BY_SCHEME["" if os.path.isabs(url) else re.split("[+:]", url)[0].lower()]


class Tiers:
    """Those of one cache, as builds use them. A local hit imports no client."""

    def __init__(self, settings: Settings) -> None:
        self.bundles: list[Bundle] = []
        if settings.bundles:
            from progcache.remote.bundle import Bundle

            self.bundles = [Bundle(path, settings.trusted_keys) for path in settings.bundles]
        self.destination = destination_of(settings.remote)
        self._url = settings.remote or ""
        self._trusted = settings.trusted_keys
        self._client: Client | None = None

    def fetch_shared(self, key: str, queue_up: bool, volunteer: bool, warn: Warn) -> Fetched | None:
        """Only what is whole and, where keys are trusted, signed by one of them."""
        if self._client is None:
            from progcache.remote.client import Client

            self._client = Client(lambda: open_tier(self._url))
        found = self._client.fetch(key, queue_up, volunteer, warn)
        if found and self._trusted:
            from progcache.remote import signing

            signing.check(self._trusted, self._client.name, key, found.entry, found.signature)
            return found._replace(signer=signing.signer_of(found.signature))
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
