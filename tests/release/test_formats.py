"""A second implementation of docs/formats.md. If a format changed, users' entries would miss."""

import hashlib
import json
import re
import zlib
from pathlib import Path

import pytest
from xxhash import xxh3_128_hexdigest

import progcache
from progcache.key import Key, recall
from progcache.key.identity import Identity, Includes, instruction_sets
from progcache.values.entry import Entry
from progcache.values.recipe import Recipe
from progcache.values.request import BuildRequest
from tests.inside import build, context, flush, kernel_of, seen
from tests.release.reading import FIXTURES, rows

DEVICE = {"platform": "p", "platform version": "1", "driver": "2"}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def of_parts(*parts):
    return sha256(b"".join(b"%d:%s" % (len(part), part) for part in parts))


def of_fields(fields):
    text = "".join(f"{len(each)}:{each}" for pair in fields.items() for each in pair)
    return sha256(text.encode("utf-8", "surrogatepass"))


def key_from(ingredients):
    names = list(ingredients)
    at = names.index("platform")
    program, identity = ({n: ingredients[n] for n in part} for part in (names[:at], names[at:]))
    return of_fields(program | {"identity": of_fields(identity)})


def checksum(key, *parts):
    lengths = ", ".join(str(len(part)) for part in parts)
    return xxh3_128_hexdigest(f"{key} [{lengths}]".encode() + b"".join(parts))


def key_of(code, options=b"", step="build", system=(), headers=()):
    request = BuildRequest("m", "n", step, "text", code, options, None, (), headers)
    return Key.of(request, Identity.of("kind", DEVICE, {"V": "1"}, b"", Includes(system)))


def test_a_key_and_a_checksum():
    key = key_of(b"code", b"-DN=1 -I dir").digest
    assert key == "2602d6184a924c2ee4d9a17c73423f562f05a21acdeab5c6be4ebf6b354abdf0"
    program = {"module": "m", "name": "n", "step": "build", "kind": "text"}
    program |= {"source": of_parts(b"code"), "code hash": "", "constants": "", "inputs": ""}
    assert key == key_from(program | {"options": "-DN=1 -I"} | DEVICE | {"variable V": "1"})
    parts = (b"k", b"log", b"{}", b"binary", b"code")
    assert checksum(key, *parts) == "409fd91fdd6158c5c5aa62ccb884dfa7"
    assert Entry(checksum(key, *parts), *parts, 0.0).is_whole(key)


def test_the_keys_of_a_module_and_a_link():
    identity = Identity.of("kind", DEVICE, {"B": "é", "A": ""}, b"", Includes())
    constants = ((1, b"\x01\xff"), (20, b"\0"))
    options = b'-DS=\xc3\xa9\xff -I "a b" -isystem c'
    module = BuildRequest("é", "😀", "compile", "spirv", b"\3\2", options, "v1", constants)
    first = Key.of(module, identity)
    link = BuildRequest("m", "n", "link", "objects", b"", b"-create-library")
    assert first.ingredients["constants"] == "1=01ff 20=00"
    assert first.ingredients["options"] == '-DS=é\udcff -I"" -isystem'
    assert first.digest == key_from(first.ingredients)
    assert first.digest == "b4b883d2f8012dd6a6807a195298773523f7d4728f5cec40720adfd1e7f5a470"
    assert (
        Key.of(link, identity, [first, key_of(b"code")]).digest
        == "17057f38ad4203b2a87c8f80ef013e073a8ad05297ed7bb54fc9fcf31028d6f5"
    )


@pytest.fixture
def headers(tmp_path, monkeypatch):
    files = {
        "a/one.h": b'#include "sub/it\'s.h"\n',
        "a/sub/it's.h": '#include "é.h"\n'.encode(),
        "a/sub/é.h": b"// beside\n",
        "a/two.h": b"// first\n",
        "b/two.h": b"// second\n",
        "two.h": b"// here\n",
        "b/next.h": b"#include_next <next.h>\n",
        "system/three.h": b"// system\n",
        "system/math.h": b"// not followed\n",
    }
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text)
    return {name: of_parts(text) for name, text in files.items()}


def test_the_key_with_headers_in_several_places(headers):
    names = (b"two.h", b"one.h", b"three.h", b"math.h", b"a\\b\t'\"\x7f.h")
    code = b"".join(b"#include <%s>\n" % name for name in names)
    key = key_of(code, b"-I a -Ib", system=("system",))
    layout = (
        rb"""[(b'a\\b\t\'"\x7f.h', []), (b'math.h', []), (b'one.h', 0), """
        rb"""(b'three.h', [('system', 1)]), (b'two.h', [('I0', 2), ('I1', 3), ('cwd', 4)]), """
        rb"""(b"sub/it's.h", 5), (b'\xc3\xa9.h', [('beside', 6)])]"""
    )
    met = ("a/one.h", "system/three.h", "a/two.h", "b/two.h", "two.h", "a/sub/it's.h", "a/sub/é.h")
    assert [item for item in key.ingredients.items() if item[0].startswith("header")] == [
        ("header one.h", headers["a/one.h"]),
        ("header sub/it's.h", headers["a/sub/it's.h"]),
        ("header three.h", headers["system/three.h"]),
        ("header two.h", " ".join(sorted(headers[name] for name in met[2:5]))),
        ("header é.h", headers["a/sub/é.h"]),
        ("header layout", of_parts(layout, *(headers[name].encode() for name in met))),
    ]
    assert key.digest == key_from(key.ingredients)
    assert key.digest == "3339ce75bfb8758c61460efbadce7abb4f0e6e055e5e955368879ba6b5899498"


def test_the_keys_with_embedded_and_forced_headers_and_include_next(headers):
    embedded = (("z.h", b"#include <next.h>\n"), ("y.h", b""))
    key = key_of(b"code", b"-I a -I b -include two.h", "compile", headers=embedded)
    assert key.ingredients["embedded header y.h"] == of_parts(b"")
    assert key.ingredients["header order"] == of_parts(embedded[0][1], b"")
    assert key.digest == "d305850f28aca2c1d53a9e4b2038e806f59e0dbbcc62462b3ff14439033cb483"
    paths = key_of(b"#include <next.h>\n__FILE__", b"-I b").ingredients["header paths"]
    assert paths == of_parts(b"b/next.h", bytes(Path("b/next.h").resolve()))


def test_the_cpus_flags():
    flags = b" sse2 constant_tsc avx2 hypervisor fma md_clear sse2\n"
    assert instruction_sets(flags) == of_parts(b"avx2", b"fma", b"sse2")[:16]


def test_a_real_devices_identity(each):
    def app():
        (d,) = context().devices
        sizes = ", ".join(f"{size:d}" for size in d.max_work_item_sizes)
        expected = {
            "platform": d.platform.name,
            "platform version": d.platform.version,
            "device": d.name,
            "vendor": d.vendor,
            "device version": d.version,
            "language": d.opencl_c_version,
            "driver": d.driver_version,
            "extensions": of_parts(*sorted(d.extensions.encode().split()))[:16],
            "limits": f"{d.type:d} {d.profile} {d.address_bits:d} {d.endian_little:d} "
            f"{d.image_support:d} {d.max_work_group_size:d} [{sizes}] {d.local_mem_size:d} "
            f"{d.max_parameter_size:d} {d.single_fp_config:d} {d.double_fp_config:d}",
        }
        return expected, progcache.DeviceInfo.of(d).identity, d.type & 2

    expected, identity, is_cpu = each.call(app)
    rest = list(identity)[len(expected) :]
    assert list(identity.items())[: len(expected)] == list(expected.items())
    assert [name for name in rest if not name.startswith("variable ")] == ["CPU flags"] * bool(
        is_cpu
    )


RECIPE = (
    '{"Recipe": {"request": {"BuildRequest": {"module": "\\u00e9", "name": "n", "step": "link", '
    '"kind": "objects", "code": {"bytes": ""}, "options": {"bytes": "-g"}, "code_hash": null, '
    '"constants": [], "headers": [], "staged": [], "inputs": [{"BuildRequest": {"module": "m", '
    '"name": "u", "step": "compile", "kind": "text", "code": {"bytes": "\\u00ff\\n"}, '
    '"options": {"bytes": "-I /s"}, "code_hash": "v1", "constants": [[1, {"bytes": "\\u0000"}]], '
    '"headers": [["a.h", {"bytes": "A"}]], "staged": [["/s", [["b.h", {"bytes": "B"}]]]], '
    '"inputs": []}}]}}, "directory": "/d", "local_options": {"bytes": "-I /p"}, '
    '"identity": "1d", "steering": {"dict": {"S": "1"}}, "finding": {"dict": {"F": "2"}}, '
    '"headers": 3, "shared": true}}'
)


def test_a_recipe():
    unit = BuildRequest(
        *("m", "u", "compile", "text", b"\xff\n", b"-I /s", "v1", ((1, b"\0"),)),
        *((("a.h", b"A"),), (("/s", (("b.h", b"B"),)),), ()),
    )
    link = BuildRequest("é", "n", "link", "objects", b"", b"-g", None, (), (), (), (unit,))
    recipe = Recipe(link, "/d", b"-I /p", "1d", {"S": "1"}, {"F": "2"}, 3)
    today = RECIPE.replace(
        '"shared": true', '"destination": "", "header_texts": [], "in_full": false'
    )
    today = re.sub(
        r'\]\}\}(?=\]|, "dir)',
        '], "argument_info": false, "caller": "", "null_options": false, "parts": []}}',
        today,
    )
    assert zlib.decompress(recipe.encode()).decode() == today
    later = RECIPE.replace('"name"', '"new": 1, "name"').replace('"shared"', '"new": 1, "shared"')
    for text in (RECIPE, today, later):
        assert Recipe.decode(zlib.compress(text.encode())) == recipe


def assert_rows_follow_the_format(path):
    found = rows(
        path,
        "SELECT key, ingredients, driver, checksum, kernels, log, facts, vendor_binary, "
        "machine_code FROM entries JOIN binaries USING (key)",
    )
    assert found
    for key, text, driver, stored, *parts in found:
        ingredients = json.loads(text)
        assert text == json.dumps(ingredients, separators=(",", ":"))
        assert key == key_from(ingredients)
        assert driver == of_fields({name: ingredients[name] for name in DEVICE})[:16]
        assert stored == checksum(key, *parts)


def assert_is_a_bundle(path, format_):
    data = path.read_bytes()
    assert data[68:72] == b"pgcb"
    assert data[-32:].hex() == sha256(data[:-32])
    assert dict(rows(path, "SELECT name, value FROM meta"))["oldest_format"] == str(format_)
    assert_rows_follow_the_format(path)


def test_the_releases_files_follow_the_format():
    assert_rows_follow_the_format(FIXTURES / "store" / "store.sqlite")
    assert_is_a_bundle(FIXTURES / "recipes.bundle", 1)


def test_todays_files_follow_the_format(on):
    def app():
        results = [seen(build(kernel_of(1), "-cl-kernel-arg-info")) for _ in range(2)]
        flush()
        return [*results, seen(build(kernel_of("sizeof __TIME__")))]

    machine = on("oclgrind")
    assert machine.call(app) == [(1, "miss first-seen"), (1, "hit"), (9, "bypass clock")]
    ((key, kernels, answers),) = machine.sql("SELECT key, kernels, facts FROM binaries")
    assert kernels == b"k"
    provenance, _, answers = answers.partition(b",")
    assert re.fullmatch(rb'\{"":"[0-9a-f]{32}  %s"' % recall.SCAN_VERSION.encode(), provenance)
    assert answers == (
        b'"k":{"attributes":"","group":{"4531":1,"4532":0},"arguments":{"4502":[4507,[-49]],'
        b'"4503":[4515,[-49]],"4505":[0,[-49]],"4504":["int*",[-49]],"4506":["out",[-49]]}}}'
    )
    journal = (machine.store / "progcache-uses.log").read_text()
    assert re.sub(r"-?\d+\.\d{6}", "N", journal) == (
        "\nprogcache wrote this ;"
        f"\nmiss first-seen N N N {key} module:74657374 ;"
        f"\nhit local N N N {key} module:74657374 ;\nbypass clock N N N module:74657374 ;"
    )
    machine.cli("export", "app.bundle")
    assert_is_a_bundle(machine.work / "app.bundle", 2)
    of_the_module = dict(machine.sql("SELECT status, count FROM modules WHERE module = 'test'"))
    assert of_the_module.pop("seconds_spent") > 100 < of_the_module.pop("seconds_avoided")
    once = ("bypass", "hit", "miss", "hits from local", "reason clock", "reason first-seen")
    assert of_the_module == dict.fromkeys(once, 1)
    ((source, ingredients),) = machine.sql("SELECT source, ingredients FROM entries")
    assert source == json.loads(ingredients)["source"]
    counters = dict(machine.sql("SELECT name, value FROM counters"))
    names = ("hits", "misses", "bypasses", "reason clock", "journal progcache-uses.log")
    assert [counters[name] for name in names] == [1, 1, 1, 1, len(journal)]
