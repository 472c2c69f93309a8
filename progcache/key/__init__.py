"""The key of one program on one device. Nothing here calls a driver or a database."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from progcache import limits
from progcache.digest import digest, digest_named
from progcache.errors import Uncacheable
from progcache.key import headers, options
from progcache.key.identity import Identity
from progcache.outcomes import Reason
from progcache.request import BuildRequest


class Key(NamedTuple):
    digest: str
    program: dict[str, str]  # the ingredients that are not the identity's
    identity: Identity
    headers: headers.Found

    @property
    def ingredients(self) -> dict[str, str]:
        return self.program | self.identity.fields

    @classmethod
    def of(cls, request: BuildRequest, identity: Identity, inputs: Sequence[Key] = ()) -> Key:
        """Raises Uncacheable where no key would be sound."""
        if len(request.code) + len(request.options) > limits.SOURCE_BYTES:
            raise Uncacheable(Reason.OVER_LIMIT, "the source is larger than 8 MiB")
        parsed = options.parse(request.options, identity.extra_options)
        found = headers.NONE
        if request.kind == "text":
            found = headers.find(request.code, request.headers, parsed, identity.system_dirs)
        program = {
            "module": request.module,
            "name": request.name,
            "step": request.step,
            "kind": request.kind,
            "source": digest(request.code),
            "code hash": request.code_hash or "",
            "constants": " ".join(f"{id_}={value.hex()}" for id_, value in request.constants),
            "inputs": " ".join(key.digest for key in inputs),
            "options": parsed.portable,
            **found.ingredients,
        }
        return cls(digest_named(program | {"identity": identity.digest}), program, identity, found)
