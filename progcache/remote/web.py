"""The shared store on an HTTP server: GET, PUT and WebDAV, and what each status means."""

from __future__ import annotations

from binascii import b2a_base64
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote_to_bytes

from progcache import limits
from progcache.remote.addresses import is_in_clear, parts_of
from progcache.remote.objects import MARKER, Body, CannotList, Object, Objects, Refused
from progcache.remote.session import Authorize, Response, Session
from progcache.remote.tier import Denied, Passing
from progcache.values.verdict import Fault

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_NO_RIGHT = (401, 403, 405, 501)
_NO_OVERWRITING = (400, 409, 412)
_PASSING = (408, 423, 425, 429, 500, 502, 503, 504)
_ADVICE = {
    **dict.fromkeys((302, 303), "; an upload follows only the redirects 301, 307 and 308"),
    401: "; the password or token is wrong or missing",
    413: "; raise the server's limit on the size of a request",
}


class Web(Objects):
    """What S3 and plain HTTP servers have in common."""

    def __init__(
        self, location: str, url: str, authorize: Authorize, authorities: str | None = None
    ) -> None:
        super().__init__(location)
        self._folder = url.rstrip("/") + "/"
        self._session = Session(self.name, url, authorize, authorities)

    def close(self) -> None:
        self._session.close()

    @contextmanager
    def _get(self, name: str, first: int | None = None) -> Iterator[Body | None]:
        # A partial read checks what the server itself has, so no proxy may answer from its cache.
        headers = {"Range": f"bytes=0-{first - 1}", "Cache-Control": "no-cache"} if first else {}
        with self._request("GET", name, headers=headers) as response:
            if response.status in (200, 206):  # a server may ignore the range
                size = response.headers.get("Content-Length", "")
                if response.status == 206:
                    size = response.headers.get("Content-Range", "").rpartition("/")[2]
                if not size.isdecimal():
                    raise self._fault("its answer has no Content-Length")
                yield Body(int(size), response.pieces)
            elif self._is_absence(name, response):
                yield None
            elif isinstance(fault := self._failure(response), Denied) and response.status == 403:
                advice = "if the store is new, run `progcache remote init` as a writer"
                raise Denied(fault.reason, f"{fault.detail}; {advice}")
            else:
                raise fault

    def _put(self, name: str, data: bytes) -> None:
        with self._request("PUT", name, data) as response:
            if not response.is_success:
                raise self._failure_to_put(response)

    def _delete(self, name: str) -> None:
        with self._request("DELETE", name) as response:
            if not response.is_success and response.status != 404:
                raise self._failure(response)

    def _request(
        self, method: str, name: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> AbstractContextManager[Response]:
        # Commands and uploads ask for the marker first, so they give up on a silent server soon.
        quick = name == MARKER
        seconds = limits.REMOTE_CONNECT_SECONDS if quick else limits.REMOTE_TRANSFER_SECONDS
        return self._session.request(method, self._folder + name, body, headers, seconds)

    def _is_absence(self, name: str, response: Response) -> bool:
        """Some servers answer 403 for a missing object if the account may not list objects."""
        if response.status == 403 and name != MARKER:
            return name.endswith(".hint") or self.has_marker()
        return response.status in (404, 410, 416)  # 416: the object is empty

    def _failure(self, response: Response, more: str = "") -> Fault:
        more = more or _ADVICE.get(response.status, "")
        kind = Passing if response.status in _PASSING else Fault
        if response.status in _NO_RIGHT and not response.elsewhere:
            kind = Denied
        return self._fault(response.in_words + more, kind)

    def _failure_to_put(self, response: Response) -> Fault:
        fault = self._failure(response)
        return Refused(fault.reason, fault.detail) if response.status in _NO_OVERWRITING else fault

    def _listing_in(self, response: Response) -> Element:
        from xml.etree import ElementTree

        if response.is_success:
            text = self.deadline.take(response.pieces, limits.OBJECT_BYTES)
            with suppress(ElementTree.ParseError):
                return ElementTree.fromstring(text)
        elif not isinstance(fault := self._failure(response), Denied) and response.status != 400:
            raise fault
        words = f"it does not list its objects ({response.in_words}), which this command needs"
        raise self._fault(f"{words}; builds and `remote push` work without that", CannotList)


class Http(Web):
    def __init__(self, url: str) -> None:
        form = "http(s)://user:password@host/path or http(s)://:token@host/path"
        parts = parts_of(url, form)
        path = quote(parts.path, safe="/%:+,;=~!$&'()*")
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        user, secret = (unquote_to_bytes(each or "") for each in (parts.username, parts.password))
        self._login = {}
        if user and parts.password is not None:
            pair = b2a_base64(user + b":" + secret, newline=False).decode()
            self._login["Authorization"] = f"Basic {pair}"
        elif user or secret:
            self._login["Authorization"] = f"Bearer {(user or secret).decode('latin-1')}"
        super().__init__(self._url, self._url, lambda *_: self._login)
        if self._login and is_in_clear(self._url):
            raise self._fault("http:// would send the password or token in clear; use https://")

    def init(self) -> None:
        with suppress(Refused):  # WebDAV refuses a PUT until the folder exists
            return super().init()
        self._make_folder(self._folder)
        return super().init()

    def _make_folder(self, url: str, with_parents: bool = True) -> None:
        with self._session.request("MKCOL", url) as response:
            if response.is_success or response.status == 405:  # 405: the folder exists
                return
            lacks_parent = response.status == 409 and url.count("/") > 4
            if not (lacks_parent and with_parents):
                raise self._failure(response, ", when asked to make the folder")
        self._make_folder(url[:-1].rpartition("/")[0] + "/")
        self._make_folder(url, with_parents=False)

    def _list(self) -> list[Object]:
        from email.utils import parsedate_to_datetime

        with self._request("PROPFIND", "", headers={"Depth": "1"}) as response:
            if response.status == 404:
                return []
            listing = self._listing_in(response)
        found = []
        for each in listing.iter("{DAV:}response"):
            name, size, modified = (
                each.findtext(f".//{{DAV:}}{field}", "")
                for field in ("href", "getcontentlength", "getlastmodified")
            )
            with suppress(ValueError):  # a folder has no length
                when = parsedate_to_datetime(modified).timestamp()
                found.append(Object(name.rpartition("/")[2], int(size), when))
        return found

    def _failure_to_put(self, response: Response) -> Fault:
        fault = super()._failure_to_put(response)
        if response.status == 409:
            advice = "if its folder is missing, `progcache remote init` makes it"
            return Refused(fault.reason, f"{fault.detail}; {advice}")
        if response.status == 401 and self._login:
            # If anyone may read, the password is meant for writing, so a 401 shows it is wrong.
            with suppress(Fault):
                Http(self._url).has_marker()
                return Fault(fault.reason, fault.detail)
        return fault
