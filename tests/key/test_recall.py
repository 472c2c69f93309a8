"""A hit reads again the files that the last scan looked for, and does not scan."""

import os
import random
import sys
from pathlib import Path

from progcache.key import Key, recall
from progcache.store.journal import ScanLists
from progcache.values.request import BuildRequest
from progcache.values.verdict import Uncacheable
from tests.inside import INCLUDING, build, seen
from tests.key.keys import IDENTITY
from tests.key.test_scan_properties import NAMES, PLACES, random_text


def test_a_hit_does_not_load_the_scan_and_still_notices_every_change(machine):
    def app():
        return *seen(build(INCLUDING, "-I early -I late")), "progcache.key.scan" in sys.modules

    header = machine.write("late/v.h", "#define V 1\n")
    assert machine.call(app) == (1, "miss first-seen", True)
    assert machine.call(app) == (1, "hit", False)
    before = header.stat()
    header.write_text("#define V 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert machine.call(app) == (2, "miss header-changed", True)
    machine.write("early/v.h", "#define V 3\n")
    assert machine.call(app) == (3, "miss header-changed", True)
    (machine.work / "early" / "v.h").unlink()
    assert machine.call(app) == (2, "hit", True)
    assert machine.call(app) == (2, "hit", False)


def test_a_recalled_key_is_the_one_that_a_scan_makes(tmp_path, monkeypatch):
    chance, recalled, refused = random.Random(0), 0, 0
    monkeypatch.chdir(tmp_path)
    for place in PLACES:
        Path(place).mkdir(parents=True, exist_ok=True)
    paths = [Path(place, name) for place in PLACES for name in NAMES]
    for _ in range(40):
        code = random_text(chance, guarded=False).encode()
        request, lists = BuildRequest("m", "n", "build", "text", code, b"-Ia -Ib"), {}
        for _ in range(12):
            path, other = chance.sample(paths, 2)
            linked = path.exists() and path.stat().st_nlink > 1
            text = path.read_text() if linked else random_text(chance)  # a link becomes a copy
            path.unlink(missing_ok=True)
            if (edit := chance.random()) < 0.2 and other.exists():
                os.link(other, path)
            elif edit < 0.7:
                path.write_text(text)
            found = Key.of(request, IDENTITY, with_scan=False).recalled(request, lists.get, "")
            try:
                scanned = Key.of(request, IDENTITY)
            except Uncacheable:
                assert found is None
                continue
            assert found in (None, scanned._replace(new_scan=None))
            recalled += found is not None
            refused += found is None and bool(lists)
            lists.update([scanned.new_scan] if scanned.new_scan else [])
    assert recalled > 50 and refused > 50


def test_a_list_of_another_version_of_the_scan_is_not_used(monkeypatch):
    request = BuildRequest("m", "n", "build", "text", b"#include <absent.h>", b"")
    lists, unscanned = (
        dict([Key.of(request, IDENTITY).new_scan]),
        Key.of(request, IDENTITY, with_scan=False),
    )
    assert unscanned.recalled(request, lists.get, "")
    monkeypatch.setattr(recall, "SCAN_VERSION", "another")
    assert unscanned.recalled(request, lists.get, "") is None


def test_the_file_of_lists_is_bounded_and_damage_costs_only_a_list(tmp_path):
    names, chance = [bytes([number]) * 32 for number in range(100)], random.Random(0)
    for name in names:
        ScanLists(tmp_path.__fspath__, 2000).put(name, name[:1] + b"list" * 20)
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    assert len(whole) <= 2000 and ScanLists(tmp_path.__fspath__, 2000).get(names[-1])
    held = sum(name in whole for name in names)
    assert held > 1
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        file.write_bytes(damaged)
        lists = ScanLists(tmp_path.__fspath__, 2000)
        found = {name: scan_list for name in names if (scan_list := lists.get(name))}
        assert all(scan_list == name[:1] + b"list" * 20 for name, scan_list in found.items())
        assert len(found) >= held - 1
