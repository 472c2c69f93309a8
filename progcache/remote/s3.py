"""The shared store in an S3 bucket."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from urllib.parse import quote, unquote, urlencode

from progcache.model.errors import Fault
from progcache.remote import addresses
from progcache.remote.aws import Account
from progcache.remote.objects import Object
from progcache.remote.session import Answer
from progcache.remote.tier import Denied
from progcache.remote.web import Web


class S3(Web):
    def __init__(self, url: str) -> None:
        form = "s3://bucket/prefix, with the credentials in AWS_ variables"
        parts = addresses.parts_of(url, form, with_login=False)
        prefix = unquote(parts.path).strip("/")
        self._prefix = prefix and f"{prefix}/"
        self._account = account = Account()
        name = f"s3://{parts.netloc}/{prefix}"
        endpoint = f"https://s3.{account.region}.amazonaws.com" + ".cn" * account.is_in_china
        if account.endpoint:
            form = "s3://bucket/prefix, with an endpoint http(s)://host"
            where = addresses.parts_of(account.endpoint, form, with_login=False)
            name, endpoint = f"{name} on {where.netloc}", where.geturl().rstrip("/")
        self._bucket = f"{endpoint}/{parts.netloc}"
        folder = f"{self._bucket}/{quote(self._prefix)}"
        super().__init__(name, folder, account.signature, account.authorities)

    def _list(self) -> list[Object]:
        found, query = [], {"delimiter": "/", "list-type": "2", "prefix": self._prefix}
        while True:
            url = f"{self._bucket}?{urlencode(sorted(query.items()), quote_via=quote)}"
            with self._session.request("GET", url) as answer:
                page = self._listing_in(answer)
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

    def _is_absence(self, name: str, answer: Answer) -> bool:
        codes = ("", "NoSuchKey", "AccessDenied", "InvalidRange")
        return _field(answer, "Code") in codes and super()._is_absence(name, answer)

    def _failure(self, answer: Answer, more: str = "") -> Fault:
        code = _field(answer, "Code")
        more = code and f", {code}"
        region = answer.headers.get("x-amz-bucket-region") or _field(answer, "Region")
        if re.fullmatch(r"[\w-]{1,40}", region) and region != self._account.region:
            more += f"; the bucket is in the region {region}, so set AWS_REGION={region}"
        fault = super()._failure(answer, more)
        # A key that is wrong, or a token that has expired, does not make us a reader.
        is_mishap = isinstance(fault, Denied) and code not in ("", "AccessDenied")
        return Fault(fault.reason, fault.detail) if is_mishap else fault


def _field(answer: Answer, name: str) -> str:
    """Of an error. Only a plain word, since the rest may quote our request."""
    match = re.search(f"<{name}>([A-Za-z0-9-]{{1,40}})</".encode(), answer.start)
    return match[1].decode() if match else ""
