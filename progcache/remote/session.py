"""HTTP requests to one server, through urllib3.

This module follows redirects itself, so that credentials go only to the origin that the user named.
It also words errors itself, because a server's text may quote a password.
"""

from __future__ import annotations

import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import urllib3
from urllib3 import exceptions

from progcache import limits
from progcache.remote import sockets
from progcache.remote.addresses import is_loopback, origin_of
from progcache.remote.deadline import Deadline
from progcache.remote.tier import Passing
from progcache.unpatched import Lock, copy_of, os
from progcache.values import reasons
from progcache.values.verdict import Fault

# Given a request's method, URL and body, returns the headers that authenticate it.
Authorize = Callable[[str, str, bytes], dict[str, str]]

_PIECE = limits.REMOTE_BYTES_A_SECOND
_KEEPING_THE_METHOD = (301, 307, 308)  # after 302 or 303, an upload would go to a login page
_REDIRECTS = (*_KEEPING_THE_METHOD, 302, 303)


class Response:
    def __init__(self, raw: urllib3.BaseHTTPResponse, store_name: str, elsewhere: str) -> None:
        self.status, self.headers = raw.status, raw.headers
        self.pieces = iter(partial(raw.read1, 8 * _PIECE), b"")
        self.elsewhere = elsewhere  # the origin that answered, if a redirect led to another
        self._raw, self._store_name = raw, store_name

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    @property
    def in_words(self) -> str:
        phrase = ""
        with suppress(ValueError):
            phrase = f" {HTTPStatus(self.status).phrase}"
        answered = f"answered {self.status}{phrase}"
        if self.elsewhere:
            return f"it redirects to {self.elsewhere}, which gets no credentials and {answered}"
        return f"it {answered}"

    @cached_property
    def start(self) -> bytes:
        """The first bytes of the body, enough to hold a whole error message."""
        # An error message is no progress, so it must not move the tier's own deadline.
        return Deadline(self._store_name).take(self.pieces, limits.OBJECT_HEAD_BYTES)

    def close(self) -> None:
        """Keeps the connection for the next request, unless much of the body is still unread."""
        left = self._raw.length_remaining
        if left is not None and left <= limits.OBJECT_HEAD_BYTES:
            self._raw.drain_conn()
        self._raw.close()
        self._raw.release_conn()


class Session:
    def __init__(
        self, name: str, url: str, authorize: Authorize, authorities: str | None = None
    ) -> None:
        """`authorities` is a file of certificates to trust in place of the system's."""
        self._name, self._origin = name, origin_of(url)
        self._authorize, self._authorities = authorize, authorities
        self._managers: dict[str, urllib3.PoolManager] = {}  # by origin
        self._opening = Lock()

    @contextmanager
    def request(
        self,
        method: str,
        url: str,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        seconds: float = limits.REMOTE_TRANSFER_SECONDS,
    ) -> Iterator[Response]:
        """`seconds` is the longest that the server may stay silent at a time."""
        try:
            for _ in range(limits.REDIRECTS + 1):
                response = self._send(method, url, body, dict(headers or {}), seconds)
                try:
                    followed = _REDIRECTS if method == "GET" else _KEEPING_THE_METHOD
                    if response.status not in followed or "Location" not in response.headers:
                        yield response
                        return
                finally:
                    response.close()
                url = self._redirected(url, response.headers["Location"])
            raise self._fault("it redirects too many times")
        except (exceptions.HTTPError, ValueError) as error:
            raise self._fault(*_in_words(error)) from None

    def close(self) -> None:
        for manager in list(self._managers.values()):
            manager.clear()

    def _send(
        self, method: str, url: str, body: bytes, headers: dict[str, str], seconds: float
    ) -> Response:
        elsewhere = "" if (origin := origin_of(url)) == self._origin else origin
        if not elsewhere:
            headers |= self._authorize(method, url, body)
        if body:
            headers["Content-Length"] = str(len(body))
        # While it sends a body, urllib3 applies the connect timeout to each piece.
        connect = seconds if body else limits.REMOTE_CONNECT_SECONDS
        pieces = (body[start : start + _PIECE] for start in range(0, len(body), _PIECE))
        raw = self._manager(origin, url).urlopen(
            method,
            url,
            body=pieces if body else None,
            headers=headers,
            redirect=False,
            retries=False,
            timeout=urllib3.Timeout(connect=connect, read=seconds),
            preload_content=False,
            decode_content=False,
        )
        return Response(raw, self._name, elsewhere)

    def _redirected(self, url: str, location: str) -> str:
        target = urljoin(url, location)
        # Without TLS, others on the network could alter the answer.
        if urlsplit(target).scheme not in ("https", urlsplit(url).scheme):
            raise self._fault(f"it redirects to {origin_of(target)}, which is not https")
        return target

    def _manager(self, origin: str, url: str) -> urllib3.PoolManager:
        with self._opening:
            if origin not in self._managers:
                options: dict[str, Any] = {"maxsize": 2 * limits.REMOTE_REQUESTS}
                if origin.startswith("https"):  # a TLS context is slow to make, so share one
                    options["ssl_context"] = self._tls()
                manager = _through_any_proxy(url, options)
                manager.pool_classes_by_scheme = sockets.POOLS
                self._managers[origin] = manager
            return self._managers[origin]

    def _tls(self) -> ssl.SSLContext:
        try:
            context: ssl.SSLContext = copy_of("ssl").create_default_context(
                cafile=self._authorities
            )
            return context
        except OSError:
            raise self._fault(f"{self._authorities} is not a file of certificates") from None

    def _fault(self, words: str, kind: type[Fault] = Fault) -> Fault:
        return kind(reasons.REMOTE_DOWN, f"{self._name}: {words}")


def _through_any_proxy(url: str, options: dict[str, Any]) -> urllib3.PoolManager:
    """Never uses a proxy for loopback: a password goes there in clear, for the proxy to read."""
    parts = urlsplit(url)
    is_set = any(name.lower().endswith("_proxy") for name in os.environ)
    if is_set and not is_loopback(parts.hostname):
        from urllib.request import getproxies, proxy_bypass  # slow to load

        proxy = getproxies().get(parts.scheme) or getproxies().get("all")
        if proxy and not proxy_bypass(parts.netloc):
            address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
            login = urllib3.make_headers(proxy_basic_auth=address.auth and unquote(address.auth))
            return urllib3.ProxyManager(address.url, proxy_headers=login, **options)
    return urllib3.PoolManager(**options)


def _in_words(error: Exception) -> tuple[str, type[Fault]]:
    if isinstance(error, exceptions.SSLError):
        if isinstance(error.args[0], ssl.SSLCertVerificationError):
            advice = "SSL_CERT_FILE, or for S3 in AWS_CA_BUNDLE"
            return f"its certificate is not trusted; name your CA's file in {advice}", Fault
        return "the TLS connection failed", Passing
    if isinstance(error, exceptions.ProxyError):
        return "the proxy cannot be used", Passing
    if isinstance(error, exceptions.NameResolutionError):
        return "its host name cannot be resolved", Passing
    if isinstance(error, exceptions.NewConnectionError):
        return f"cannot connect: {getattr(error.__cause__, 'strerror', 'unreachable')}", Passing
    if isinstance(error, exceptions.TimeoutError):
        return "it did not answer in time", Fault  # not Passing: a retry would double the wait
    if isinstance(error, exceptions.ProtocolError):
        return "its answer was cut short", Passing
    return f"the request cannot be made ({type(error).__name__})", Fault
