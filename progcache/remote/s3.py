"""The shared store in an S3 bucket, with AWS's settings, credentials and request signing."""

from __future__ import annotations

import hashlib
import hmac
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from progcache.remote.addresses import is_in_clear, parts_of
from progcache.remote.objects import Object
from progcache.remote.session import Response
from progcache.remote.tier import Denied
from progcache.remote.web import Web
from progcache.unpatched import Lock, os, time, variable
from progcache.values import reasons
from progcache.values.verdict import Fault


class S3(Web):
    def __init__(self, url: str) -> None:
        form = "s3://bucket/prefix, with the credentials in AWS_ variables"
        parts = parts_of(url, form, with_login=False)
        prefix = unquote(parts.path).strip("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._account = account = Account()
        name = f"s3://{parts.netloc}/{prefix}"
        domain = "amazonaws.com.cn" if account.region.startswith("cn-") else "amazonaws.com"
        endpoint = f"https://s3.{account.region}.{domain}"
        if account.endpoint:
            form = "s3://bucket/prefix, with an endpoint http(s)://host"
            where = parts_of(account.endpoint, form, with_login=False)
            name, endpoint = f"{name} on {where.netloc}", where.geturl().rstrip("/")
        self._bucket = f"{endpoint}/{parts.netloc}"
        folder = f"{self._bucket}/{quote(self._prefix)}"
        super().__init__(name, folder, account.signature, account.authorities)

    def _list(self) -> list[Object]:
        found, query = [], {"delimiter": "/", "list-type": "2", "prefix": self._prefix}
        while True:
            url = f"{self._bucket}?{urlencode(sorted(query.items()), quote_via=quote)}"
            with self._session.request("GET", url) as response:
                page = self._listing_in(response)
            for each in page.findall("{*}Contents"):
                key, size, modified = (
                    each.findtext(f"{{*}}{field}", "") for field in ("Key", "Size", "LastModified")
                )
                with suppress(ValueError):
                    when = datetime.fromisoformat(f"{modified[:19]}+00:00").timestamp()
                    found.append(Object(key.rpartition("/")[2], int(size), when))
            token = page.findtext("{*}NextContinuationToken")
            if token in (None, "", query.get("continuation-token")):
                return found
            query["continuation-token"] = str(token)

    def _is_absence(self, name: str, response: Response) -> bool:
        codes = ("", "NoSuchKey", "AccessDenied", "InvalidRange")
        return _field(response, "Code") in codes and super()._is_absence(name, response)

    def _failure(self, response: Response, more: str = "") -> Fault:
        code = _field(response, "Code")
        more = f", {code}" if code else ""
        region = response.headers.get("x-amz-bucket-region") or _field(response, "Region")
        if re.fullmatch(r"[\w-]{1,40}", region) and region != self._account.region:
            more += f"; the bucket is in the region {region}, so set AWS_REGION={region}"
        fault = super()._failure(response, more)
        # A wrong key or an expired token is a fault to report, not a mere lack of write access.
        is_mishap = isinstance(fault, Denied) and code not in ("", "AccessDenied")
        return Fault(fault.reason, fault.detail) if is_mishap else fault


def _field(response: Response, name: str) -> str:
    """Returns a field of an XML error if it is one plain word; more might quote the request."""
    match = re.search(f"<{name}>([A-Za-z0-9-]{{1,40}})</".encode(), response.start)
    return match[1].decode() if match else ""


_KEYS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")


class Account:
    def __init__(self) -> None:
        self._is_anonymous = _variable("SKIP_SIGNATURE").lower() in ("1", "true", "yes", "y", "on")
        self._keys = tuple(map(_variable, _KEYS))
        self._finding = Lock()
        profile: dict[str, str] = {}
        given = _variable("ENDPOINT_URL_S3", "ENDPOINT_URL", "ENDPOINT")
        region = _variable("REGION", "DEFAULT_REGION")
        needs_credentials = not (self._keys[0] or self._is_anonymous)
        # botocore is slow to import, so it is left out if its files can add nothing.
        if needs_credentials or _variable("PROFILE") or (_has_files() and not (given and region)):
            with _botocore_errors():
                import botocore.session

                self._botocore = botocore.session.Session()
                profile = self._botocore.get_scoped_config()
        self.region = region or profile.get("region") or "us-east-1"
        self.authorities = _variable("CA_BUNDLE") or profile.get("ca_bundle")
        if not given and "services" in profile:  # that section may name another endpoint
            raise _account_fault(
                "progcache does not read the profile's `services` section; set AWS_ENDPOINT_URL"
            )
        self.endpoint = given or profile.get("endpoint_url")

    def signature(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """Returns the headers of AWS's Signature Version 4. The URL's query must be sorted."""
        if self._is_anonymous:
            return {}
        key, secret, token = self._credentials()
        if token and is_in_clear(url):
            raise _account_fault(
                "an http:// endpoint would get the session token in clear; use https://"
            )
        parts, moment = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(time.time()))
        content = hashlib.sha256(body).hexdigest()
        headers = {"host": parts.netloc, "x-amz-content-sha256": content, "x-amz-date": moment}
        if token:
            headers["x-amz-security-token"] = token
        names, lines = ";".join(headers), "".join(f"{n}:{text}\n" for n, text in headers.items())
        request = "\n".join([method, parts.path, parts.query, lines, names, content])
        scope = f"{moment[:8]}/{self.region}/s3/aws4_request"
        text = (
            f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        )
        proof = f"AWS4{secret}".encode()
        for part in (*scope.split("/"), text):
            proof = hmac.digest(proof, part.encode(), "sha256")
        claims = f"Credential={key}/{scope}, SignedHeaders={names}, Signature={proof.hex()}"
        return headers | {"Authorization": f"AWS4-HMAC-SHA256 {claims}"}

    def _credentials(self) -> tuple[str, ...]:
        if self._keys[0]:
            return self._keys
        with self._finding, _botocore_errors():
            found: Any = self._botocore.get_credentials()
            if found:
                return tuple(found.get_frozen_credentials()[:3])  # botocore renews expiring ones
        raise _account_fault("there are no credentials; set AWS_ACCESS_KEY_ID or AWS_PROFILE")


def _has_files() -> bool:
    """Whether AWS's tools have a file here. Either one may name an endpoint and a region."""
    files = (
        _variable("CONFIG_FILE") or "~/.aws/config",
        _variable("SHARED_CREDENTIALS_FILE") or "~/.aws/credentials",
    )
    return any(os.path.isfile(os.path.expanduser(os.path.expandvars(file))) for file in files)


@contextmanager
def _botocore_errors() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise _account_fault("profiles and roles need botocore: install progcache[cloud]") from None
    except Exception as error:  # its text may quote a file of secrets
        whose = f"AWS_PROFILE={name}" if (name := _variable("PROFILE")) else "AWS's credentials"
        raise _account_fault(f"{whose} cannot be used ({type(error).__name__})") from None


def _account_fault(words: str) -> Fault:
    return Fault(reasons.REMOTE_DOWN, f"the shared store in S3: {words}")


def _variable(*names: str) -> str:
    """Returns the first AWS_ variable that is set, stripped: an env file may leave a CR in it."""
    return next(filter(None, (variable(f"AWS_{name}").strip() for name in names)), "")
