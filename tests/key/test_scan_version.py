"""Entries record the version of the scan, which must change whenever the scan's results do."""

import random
from pathlib import Path

from progcache.key import recall
from progcache.values.entry import digest
from progcache.values.verdict import Uncacheable
from tests.key.keys import whole_key
from tests.key.test_expansion import program
from tests.key.test_refusals import QUOTE, REFUSED
from tests.key.test_scan_properties import FRAGMENTS, NAMES, PLACES, random_text

# For each version, a digest of its results for `samples`. If the scan's results change, add a new
# version, and a sample that shows the change. If only the samples change, update the digest.
RESULTS = {"204a00c1529e": "992e85aa99a6fc6f"}


def samples(chance):
    """Yields sources with their options, and writes their headers to the working directory."""
    for place in PLACES:
        Path(place).mkdir(parents=True, exist_ok=True)
    for _ in range(60):
        for name in NAMES:
            Path(chance.choice(PLACES), name).write_bytes(random_text(chance).encode())
        yield random_text(chance, guarded=False), "-Ia -Ib -DFROM_OPTIONS=<x.h>"
    for _ in range(30):
        source, header, options = program(chance)
        Path("tools.h").write_bytes(header.encode())
        yield source, " ".join(["-I.", *options])
    for _ in range(1000):
        text = b"".join(chance.choices(FRAGMENTS, k=12))
        yield text, b""
        yield b"", text
    for text in REFUSED:
        yield QUOTE + text, ""


def result_of(source, options):
    try:
        key = whole_key(source, options)
    except Uncacheable as refusal:
        return refusal.reason.name
    scan_list = key.new_scan[1] if key.new_scan else b"\0\0"
    tried = sorted(scan_list.split(b"\0\0")[1].split(b"\0")[1:])  # see `recall.listed`
    return key.digest, tried


def test_the_version_changes_with_the_scans_results(tmp_path, monkeypatch):
    (work := tmp_path / "above" / "work").mkdir(parents=True)
    monkeypatch.chdir(work)
    results = [result_of(*sample) for sample in samples(random.Random(0))]
    assert sum(isinstance(each, str) for each in results) > 50
    assert sum(not isinstance(each, str) and bool(each[1]) for each in results) > 50
    assert RESULTS[recall.SCAN_VERSION] == digest(repr(results).encode())[:16]
