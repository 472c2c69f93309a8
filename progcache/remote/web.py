"""The shared store on an HTTP server or in S3, through obstore.

Its errors are told in our own words: the library's quote the server, which may quote a password.
"""

from __future__ import annotations

import os
import re
import threading
from abc import abstractmethod
from binascii import b2a_base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit

from progcache.model import limits, reasons
from progcache.model.errors import Fault
from progcache.model.record import Record
from progcache.remote.objects import MARKER, Body, CannotList, Denied, Object, Objects

_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_STATUS = re.compile(r"status code: ((\d{3})[ A-Za-z-]*)")
_CAUSES = {
    "certificate": "its certificate is not trusted; use https://, and SSL_CERT_FILE if need be",
    "redirect": "it redirects without end, or to where we cannot follow",
    "ConnectionRefused": "the connection was refused",
    "dns error": "its name is unknown",
    "TimedOut|timed out": "it did not answer in time",
    "Content-Length": "its answer has no Content-Length",
    "body|Incomplete": "its answer was cut short",
}
_NO_SUCH_METHOD = (405, 501)

_used_in: list[int] = []  # the process that started the library's threads


class _Web(Objects):
    def __init__(self, name: str, plain: bool) -> None:
        try:
            import obstore
        except ImportError:
            raise Fault(
                reasons.REMOTE_DOWN, "the shared store needs obstore: install progcache[cloud]"
            ) from None
        super().__init__(f"the shared store at {name}")
        self._obstore = obstore
        self._options: dict[str, Any] = {
            "allow_http": plain,
            "connect_timeout": f"{limits.REMOTE_CONNECT_SECONDS}s",
        }
        # By the seconds that a request may take, and whether it is a listing.
        self._stores: dict[tuple[int, bool], Any] = {}
        self._opening = threading.Lock()
        self._sending = 0  # bytes, which share the link

    def upload(self, batch: Sequence[Record]) -> None:
        self._sending = sum(record.size for record in batch)
        try:
            super().upload(batch)
        finally:
            self._sending = 0

    @abstractmethod
    def _open(self, listing: bool, **options: Any) -> Any: ...

    def _is_absence(self, name: str, status: int, error: BaseException) -> bool:
        return status == 404

    def _is_lack_of_right(self, status: int) -> bool:
        return status in (401, 403, *_NO_SUCH_METHOD)

    @contextmanager
    def _get(self, name: str, first: int | None = None) -> Iterator[Body | None]:
        options: Any = {"range": (0, first)} if first else None
        with self._errors():
            try:
                answer = self._obstore.get(self._store(name), name, options=options)
            except Exception as error:
                status = _status_of(error)
                if status != 416 and not self._is_absence(name, status, error):  # 416: it is empty
                    raise
                yield None
                return
            yield Body(answer.meta["size"], map(bytes, answer.stream(min_chunk_size=1)))

    def _put(self, name: str, data: bytes) -> None:
        with self._errors():
            try:
                self._obstore.put(self._store(name), name, data, use_multipart=False)
            except Exception as error:
                if self._is_lack_of_right(status := _status_of(error)):
                    raise self._fault(_in_words(error), Denied) from None
                if status not in (409, 412) or self._start(name, 1) is None:
                    raise

    def _delete(self, name: str) -> None:
        with self._errors(), suppress(FileNotFoundError):
            self._obstore.delete(self._store(name), name)

    def _list(self) -> list[Object]:
        with self._errors():
            try:
                found = self._obstore.list_with_delimiter(self._store(""))["objects"]
            except Exception as error:
                if _status_of(error) not in (400, 401, 403, *_NO_SUCH_METHOD):
                    raise
                words = f"it does not list its objects ({_in_words(error)}), which this needs"
                raise self._fault(f"{words}; builds and `remote push` do not", CannotList) from None
        return [
            Object(each["path"].rpartition("/")[2], each["size"], each["last_modified"].timestamp())
            for each in found
        ]

    def _store(self, name: str) -> Any:
        """The library bounds only a request's whole time, and only for a whole store."""
        seconds = int(limits.REMOTE_TRANSFER_SECONDS)
        while seconds < self._sending / limits.REMOTE_BYTES_A_SECOND:
            seconds *= 2
        if name == MARKER:  # commands and uploads begin with it, and so soon give a mute server up
            seconds = limits.REMOTE_CONNECT_SECONDS
        with self._opening:
            _used_in[:] = _used_in or [os.getpid()]
            if _used_in != [os.getpid()]:  # a request would wait for threads that are not here
                raise self._fault("obstore cannot go on after a fork; start processes with spawn")
            if (use := (seconds, not name)) not in self._stores:
                options = self._options | {"timeout": f"{seconds}s"}
                # A build does not wait for a second try, and the uploader makes its own.
                retries = {"max_retries": 0}
                self._stores[use] = self._open(use[1], client_options=options, retry_config=retries)
            return self._stores[use]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (Fault, KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        except BaseException as error:  # which is all that a panic in Rust is
            raise self._fault(_in_words(error)) from None


class Http(_Web):
    def __init__(self, url: str) -> None:
        parts = _parts(url, "http(s)://user:password@host/path or http(s)://:token@host/path")
        self._url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        super().__init__(self._url, plain=parts.scheme == "http")
        user, secret = (unquote_to_bytes(each or "") for each in (parts.username, parts.password))
        if parts.scheme == "http":  # reading them takes as long as the rest of a first hit
            self._options["disable_system_certificates"] = True
        self._login = {}
        if user and parts.password is not None:
            self._login["authorization"] = b"Basic " + b2a_base64(user + b":" + secret).strip()
        elif user or secret:
            self._login["authorization"] = b"Bearer " + (user or secret)

    def _open(self, listing: bool, **options: Any) -> Any:
        options["client_options"]["default_headers"] = self._login
        # To a server, a folder without its slash may be another place.
        return self._obstore.store.HTTPStore(self._url.rstrip("/") + "/" * listing, **options)

    def _is_lack_of_right(self, status: int) -> bool:
        """Where anyone may read, a password is there only for writing, so it must be wrong."""
        if status == 401 and self._login:
            with suppress(Fault):
                Http(self._url)._check_marker()
                return False
        return super()._is_lack_of_right(status)


class S3(_Web):
    def __init__(self, url: str) -> None:
        parts = _parts(url, "s3://bucket/prefix, with the credentials in AWS_ variables", False)
        self._bucket, self._prefix = parts.netloc, unquote(parts.path).strip("/")
        # Stripped, as the library would not: a file of variables may have left a carriage return.
        names = ("access_key_id", "secret_access_key", "session_token", "region")
        self._config = {name: text for name in names if (text := _variable(f"AWS_{name}"))}
        name, plain = f"s3://{self._bucket}/{self._prefix}", False
        if endpoint := next(filter(None, map(_variable, _ENDPOINT_VARIABLES)), ""):
            where = _parts(endpoint, "s3://bucket/prefix, with an endpoint http(s)://host", False)
            self._config["endpoint"] = where.geturl().rstrip("/")
            name, plain = f"{name} on {where.netloc}", where.scheme == "http"
        if "access_key_id" not in self._config:  # the library's search for others may be what fails
            name += ", with no AWS_ACCESS_KEY_ID"
        super().__init__(name, plain)

    def _open(self, listing: bool, **options: Any) -> Any:
        options |= self._config
        return self._obstore.store.S3Store(self._bucket, prefix=self._prefix or None, **options)

    def _is_absence(self, name: str, status: int, error: BaseException) -> bool:
        """To a role that may not list, S3 denies what is not there."""
        if status == 403 and name != MARKER:
            return self._check_marker()
        return status == 404 and "NoSuchBucket" not in str(error)


def _parts(url: str, form: str, with_login: bool = True) -> SplitResult:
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


def _variable(name: str) -> str:
    return os.environ.get(name.upper(), "").strip()


def _status_of(error: BaseException) -> int:
    """Zero if the server gave none. The library has it only in its text."""
    match = None if isinstance(error, Fault) else _STATUS.search(str(error))
    return int(match[2]) if match else 0


def _in_words(error: BaseException) -> str:
    text = str(error)
    if match := _STATUS.search(text):
        code = re.search(r"<Code>([A-Za-z]{1,40})</Code>", text)  # S3's
        hint = "; the password or token is wrong or missing" * (match[2] == "401")
        return f"it answered {match[1].strip()}" + (f", {code[1]}" if code else hint)
    text = re.sub(r"https?://\S+", "", text)  # any word may be in the address
    causes = (words for signs, words in _CAUSES.items() if re.search(signs, text, re.IGNORECASE))
    return next(causes, f"the request failed ({type(error).__name__})")
