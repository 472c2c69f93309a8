"""Who we are to S3: the settings, the credentials, and each request's signature.

botocore reads profiles and finds roles. Keys that are in variables do without it, and so does the
signature: botocore takes 0.1 s to import, and its signer logs the session token.
"""

from __future__ import annotations

import hashlib
import hmac
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from progcache.model import reasons
from progcache.model.errors import Fault
from progcache.remote import addresses

_KEYS = ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")


class Account:
    def __init__(self) -> None:
        self._is_anonymous = _variable("SKIP_SIGNATURE").lower() in ("1", "true", "yes", "y", "on")
        self._keys = tuple(map(_variable, _KEYS))
        self._finding = threading.Lock()
        profile: dict[str, str] = {}
        if _variable("PROFILE") or not (self._keys[0] or self._is_anonymous):
            with _errors():
                import botocore.session

                self._botocore = botocore.session.Session()
                profile = self._botocore.get_scoped_config()
        self.region = _variable("REGION", "DEFAULT_REGION") or profile.get("region") or "us-east-1"
        self.is_in_china = self.region.startswith("cn-")
        self.authorities = _variable("CA_BUNDLE") or profile.get("ca_bundle")
        given = _variable("ENDPOINT_URL_S3", "ENDPOINT_URL", "ENDPOINT")
        if not given and "services" in profile:  # its endpoint may be there, and is not Amazon's
            raise _fault("the profile's `services` section is not read; set AWS_ENDPOINT_URL")
        self.endpoint = given or profile.get("endpoint_url")

    def signature(self, method: str, url: str, body: bytes) -> dict[str, str]:
        """The headers of AWS's Signature Version 4. The URL's query must be sorted."""
        if self._is_anonymous:
            return {}
        key, secret, token = self._credentials()
        if token and addresses.is_in_clear(url):
            raise _fault("an http:// endpoint would get the session token in clear; use https://")
        parts, moment = urlsplit(url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        content = hashlib.sha256(body).hexdigest()
        headers = {"host": parts.netloc, "x-amz-content-sha256": content, "x-amz-date": moment}
        headers |= {"x-amz-security-token": token} if token else {}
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
        with self._finding, _errors():
            found: Any = self._botocore.get_credentials()
            if found:
                return tuple(found.get_frozen_credentials()[:3])  # it renews those that expire
        raise _fault("there are no credentials; set AWS_ACCESS_KEY_ID or AWS_PROFILE")


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise _fault("profiles and roles need botocore: install progcache[cloud]") from None
    except Exception as error:  # its text may quote a file of secrets
        whose = f"AWS_PROFILE={name}" if (name := _variable("PROFILE")) else "AWS's credentials"
        raise _fault(f"{whose} cannot be used ({type(error).__name__})") from None


def _fault(words: str) -> Fault:
    return Fault(reasons.REMOTE_DOWN, f"the shared store in S3: {words}")


def _variable(*names: str) -> str:
    """The first that is set. A file of variables may have left a carriage return in it."""
    return next(filter(None, (os.getenv(f"AWS_{name}", "").strip() for name in names)), "")
