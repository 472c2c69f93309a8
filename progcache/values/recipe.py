"""A recipe: everything that another process needs to repeat a build."""

from __future__ import annotations

import json
import zlib
from typing import Any, NamedTuple

from progcache.values.request import BuildRequest, Files

ONLY_READ = "read-"  # begins the `destination` of a shared store that gets no uploads


class Recipe(NamedTuple):
    request: BuildRequest
    directory: str  # the working directory
    local_options: bytes  # the part of the options that pyopencl adds for one installation
    identity: str  # the digest of the device's identity
    code_variables: dict[str, str]  # the driver's variables that change the code
    loader_variables: dict[str, str]  # the variables needed to find the driver and its files
    headers: int  # how many headers the scan found
    destination: str = ""  # the shared store to upload the binary to
    header_texts: Files = ()  # for `explain`; the text is empty if the header was not kept
    in_full: bool = False  # the program asks PoCL for its binary, so a quick one would not do

    def encode(self) -> bytes:
        # zlib's own checksum detects damage, so a recipe needs no other.
        return zlib.compress(json.dumps(_plain(self)).encode(), 1)

    @classmethod
    def decode(cls, data: bytes | None) -> Recipe | None:
        """Returns None if the data is missing or damaged."""
        try:
            recipe = _typed(json.loads(zlib.decompress(data or b"")))
        except (zlib.error, ValueError, TypeError, KeyError):
            return None
        return recipe if isinstance(recipe, Recipe) else None


_RECORDS: dict[str, Any] = {"Recipe": Recipe, "BuildRequest": BuildRequest}
_STORED_AS = {"code_variables": "steering", "loader_variables": "finding"}


def _plain(value: Any) -> Any:
    if isinstance(value, Recipe | BuildRequest):
        fields = {
            _STORED_AS.get(name, name): _plain(field) for name, field in value._asdict().items()
        }
        return {type(value).__name__: fields}
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return {"bytes": value.decode("latin-1")}
    return {"dict": value} if isinstance(value, dict) else value


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_typed, value))
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in _RECORDS:  # recipes of format 1 lack some fields, and have one that is not read
        names = {name: _STORED_AS.get(name, name) for name in _RECORDS[kind]._fields}
        return _RECORDS[kind](**{n: _typed(content[s]) for n, s in names.items() if s in content})
    return content.encode("latin-1") if kind == "bytes" else content
