"""From a PostgreSQL URL to a connection. libpq reads the URL, and we guard the password."""

from __future__ import annotations

import os
import re
from typing import Any

import psycopg
from psycopg import conninfo, pq

from progcache.model import limits, reasons
from progcache.model.errors import Fault
from progcache.remote import addresses

SECRETS = ("password", "sslpassword")

_DEFAULTS = {
    "connect_timeout": limits.REMOTE_CONNECT_SECONDS,
    "keepalives_idle": int(limits.REMOTE_TRANSFER_SECONDS),  # ends the wait for a vanished server
}
_NOT_IN_CLEAR = "!password"  # of `require_auth`: any way to log in but the bare password


def parameters_of(url: str) -> dict[str, Any]:
    scheme_free = url.partition("://")[2]
    try:
        found = conninfo.conninfo_to_dict(f"postgresql://{scheme_free}")
    except (psycopg.ProgrammingError, ValueError):  # its text may quote the password
        found = None
    if found is None or _has_gone_astray(scheme_free, found):
        raise Fault(
            reasons.REMOTE_DOWN,
            "the shared store's URL is malformed; write it as postgresql://user:password@host/"
            "database, with @, %, : and / in the password as %40, %25, %3A and %2F",
        )
    # Under the server's own encoding, if that is SQL_ASCII, text would come back as bytes.
    return {**_DEFAULTS, **found, "client_encoding": "UTF8"}


def connect(parameters: dict[str, Any]) -> psycopg.Connection[Any]:
    """A server that asks for the bare password gets it only on this machine, or through TLS."""

    def attempt(**more: Any) -> psycopg.Connection[Any]:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **(parameters | more))

    chosen = _as_libpq_completes(parameters)
    hosts = (chosen["hostaddr"] or chosen["host"]).split(",")
    is_local = all(not h or os.path.isabs(h) or addresses.is_loopback(h) for h in hosts)
    if is_local or chosen["sslmode"].startswith(("require", "verify")) or chosen["require_auth"]:
        return attempt()
    try:
        return attempt(require_auth=_NOT_IN_CLEAR)
    except psycopg.OperationalError as error:
        if _NOT_IN_CLEAR not in str(error):
            raise
    try:
        return attempt(sslmode="require")
    except psycopg.OperationalError as error:
        words = f"it asks for the password in clear, so we need TLS: {error}"
        raise psycopg.OperationalError(words) from None


def _as_libpq_completes(parameters: dict[str, Any]) -> dict[str, str]:
    """With variables and service files. An impossible option keeps libpq from connecting."""
    impossible = conninfo.make_conninfo(**(parameters | {"target_session_attrs": "none"}))
    failed = pq.PGconn.connect_start(impossible.encode())
    try:
        found = {each.keyword.decode(): os.fsdecode(each.val or b"") for each in failed.info}
    finally:
        failed.finish()
    return {"require_auth": ""} | found


def _has_gone_astray(scheme_free: str, found: dict[str, Any]) -> bool:
    """Whether a slip has put a password where a message, or another host, would get it."""
    shown = {name: str(value) for name, value in found.items() if name not in SECRETS}
    return bool(
        re.match(r"[^/]*\?\w+=[^/]*@", scheme_free)  # libpq takes the query for a login
        or re.match(r"[^?]*/[^?]*@", scheme_free)
        or "@" in shown.get("host", "")[1:]
        or not re.fullmatch(r"[\d,]*", shown.get("port", ""))
        or "password=" in " ".join(shown.values()).lower()
    )
