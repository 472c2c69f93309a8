"""An entry as one object in a folder, on a web server or in S3: two lines, then its parts."""

from __future__ import annotations

import json
from itertools import accumulate, pairwise
from typing import NamedTuple

from progcache import limits
from progcache.values.entry import Entry
from progcache.values.record import Record, as_number
from progcache.values.text import printable

FIRST_LINE = b"progcache entry 1\n"


class Head(NamedTuple):
    key: str
    module: str
    name: str
    device: str
    compile_seconds: float
    checksum: str
    signature: bytes
    sizes: list[int]
    length: int  # of the two lines before the parts

    @property
    def object_bytes(self) -> int:
        return self.length + sum(self.sizes)

    def entry(self, data: bytes) -> Entry:
        bounds = pairwise(accumulate(self.sizes, initial=self.length))
        parts = [data[start:end] for start, end in bounds]
        return Entry._make([self.checksum, *parts, self.compile_seconds])


def encode_object(record: Record) -> bytes:
    label, entry = record.label, record.entry
    assert entry
    shown = {"module": label.module, "name": label.name, "device": label.device}
    members = {
        "key": label.key,
        **{name: text[: limits.OBJECT_LABEL_CHARACTERS] for name, text in shown.items()},
        "compile_seconds": entry.compile_seconds,
        "checksum": entry.checksum,
        "signature": record.signature.hex(),
        "sizes": [len(part) for part in entry.parts],
    }
    line = json.dumps(members, separators=(",", ":")).encode()
    return b"".join([FIRST_LINE, line, b"\n", *entry.parts])


def head_of(data: bytes) -> Head | None:
    """Returns None if `data` is not the start of an entry's object."""
    end = data.find(b"\n", len(FIRST_LINE), limits.OBJECT_HEAD_BYTES)
    if end < 0 or not data.startswith(FIRST_LINE):
        return None
    try:
        members = json.loads(data[len(FIRST_LINE) : end])
        key, module, name, device = (printable(str(members[each])) for each in Head._fields[:4])
        seconds, checksum = as_number(members["compile_seconds"]), str(members["checksum"])
        signature, sizes = bytes.fromhex(members["signature"]), members["sizes"]
        if len(sizes) != 5 or not all(type(size) is int and size >= 0 for size in sizes):
            return None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return Head(key, module, name, device, seconds, checksum, signature, sizes, end + 1)
