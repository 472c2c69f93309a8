"""Where a credential may be sent."""

import re
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

from progcache.model import reasons
from progcache.model.errors import Fault


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return (host or "").lower() == "localhost"


def is_in_clear(url: str) -> bool:
    """Whether others on the network could read a request to it."""
    parts = urlsplit(url)
    return parts.scheme != "https" and not is_loopback(parts.hostname)


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.hostname}:{parts.port or (443, 80)[parts.scheme == 'http']}"


def parts_of(url: str, form: str, with_login: bool = True) -> SplitResult:
    """With an unescaped character in a password, the rest of it would pass for the place."""
    with suppress(ValueError):
        parts = urlsplit(url)
        place = parts.netloc.rpartition("@")[2] if with_login else parts.netloc
        if re.fullmatch(r"[\w.:\[\]-]+", place) and parts.hostname and parts.port != 0:
            astray = re.search(r"[?#]", url) or re.search(r"(?i)@|(password|token)=", parts.path)
            if parts.scheme in ("http", "https", "s3") and not astray:
                return parts
    raise Fault(
        reasons.REMOTE_DOWN,
        f"the shared store's URL is malformed; write it as {form}; it takes no query, "
        "and @, /, ? and # within a part are %40, %2F, %3F and %23",
    )
