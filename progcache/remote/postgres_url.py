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
    if is_local or chosen["sslmode"].startswith(("require", "verify")):
        return attempt()
    allowed = chosen["require_auth"]
    if (safe := _without_bare_password(allowed)) == allowed:
        return attempt()
    try:
        if safe:
            return attempt(require_auth=safe)
    except psycopg.OperationalError as error:
        if f'"{safe}"' not in str(error):  # libpq quotes the rule that it was held to
            raise
    try:
        return attempt(sslmode="require")
    except psycopg.OperationalError as error:
        words = f"it asks for the password in clear, so we need TLS: {error}"
        raise psycopg.OperationalError(words) from None


def _without_bare_password(rule: str) -> str:
    """`require_auth` lists either the ways to log in that are allowed, or with ! the others."""
    ways = [way for way in rule.split(",") if way]
    if ways and not ways[0].startswith("!"):
        return ",".join(way for way in ways if way != "password")
    return ",".join(dict.fromkeys([*ways, "!password"]))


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
