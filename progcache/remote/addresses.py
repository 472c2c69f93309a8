"""Checks on a server's address, which keep a password from going astray."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from progcache.values import reasons
from progcache.values.verdict import Fault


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
    usual_port = 80 if parts.scheme == "http" else 443
    return f"{parts.scheme}://{parts.hostname}:{parts.port or usual_port}"


def parts_of(url: str, form: str, with_login: bool = True) -> SplitResult:
    """Splits the URL, or raises if an unescaped character may have put a secret in host or path."""
    with suppress(ValueError):
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2] if with_login else parts.netloc
        if re.fullmatch(r"[\w.:\[\]-]+", host) and parts.hostname and parts.port != 0:
            astray = re.search(r"[?#]", url) or re.search(r"(?i)@|(password|token)=", parts.path)
            if parts.scheme in ("http", "https", "s3") and not astray:
                return parts
    raise Fault(
        reasons.REMOTE_DOWN,
        f"the shared store's URL is malformed; write it as {form}; leave out any query, "
        "and write @, /, ? and # within a password or name as %40, %2F, %3F and %23",
    )
