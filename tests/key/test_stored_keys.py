"""What the first release stored still hits: its own code computes the expected keys."""

import json
import os
import random
import subprocess
import sys

from tests.key.keys import whole_key
from tests.key.test_scan_properties import DIRECTIVES, NAMES, PLACES
from tests.release import history

ODD_NAMES = ("it's.h", "é\t\x7f.h", "a\\b.h", "'\".h", "absent.h", "folder")
ODDITIES = (
    *('// #include "{n}"', "/* #include <{n}>\n */", 'char *s = "#include <{n}>";', "// __DATE__"),
    *("// #include S({n})", "// #include the rest", "x ? y : include <{n}>", "// dependency <"),
    *('char *f = "__FILE__";', "// __FILE__", "a ## b __FI LE__", "// __DA ## TE__", "1'000"),
    *("// #define M{i} 1 + 1\n#define M{i} <{n}>\n#include M{i}", "int error; /* a\n b */"),
    *("/* #include M{i} */\n#define M{i}(x) x", 'asm("nop");', '// asm(".include \\"x\\"")'),
    *("/* __has_include */", "// #include <folder>", "#include QUOTED", "#include UNDEFINED"),
)
JUDGE = """
import json, os, sys
from progcache.key import Key
from progcache.key.identity import Identity
from progcache.errors import Uncacheable
from progcache.request import BuildRequest
for directory, source, options in json.load(sys.stdin):
    os.chdir(directory)
    request = BuildRequest("m", "n", "build", "text", source.encode(), options.encode())
    try:
        print(Key.of(request, Identity("", "", "", {}, b"", ())).digest)
    except Uncacheable:
        print("bypass")
"""


def text(rng, most):
    plain = [directive for directive in DIRECTIVES if "S{i}" not in directive]
    lines = [rng.choice(rng.choice([plain, ODDITIES])) for _ in range(rng.randrange(most))]
    names = NAMES * 4 + ODD_NAMES
    return "\n".join(line.format(n=rng.choice(names), i=rng.randrange(50)) for line in lines)


def test_every_source_that_had_a_key_keeps_it(tmp_path):
    history.unpack(tmp_path / "release")
    rng, cases = random.Random(0), []
    for tree in range(30):
        root = tmp_path / str(tree) / "work"
        for place in (*PLACES, "folder"):
            (root / place).mkdir(parents=True, exist_ok=True)
        (root / "link").symlink_to("a")
        paths = [root / place / name for place in PLACES for name in (*NAMES, *ODD_NAMES[:4])]
        paths = rng.sample(paths, 22)
        for path in paths[:18]:
            path.write_text(text(rng, 3), "utf-8")
        for path in paths[18:]:
            rng.choice([os.link, os.symlink])(rng.choice(paths[:18]), path)
        for _ in range(20):
            flags = rng.sample(["-Ia", '-I "b"', "-I.", "-Ilink", f"-I{root}/a", "-include y.h"], 3)
            flags += ["-DFROM_OPTIONS=<x.h>", rng.choice(['-DQUOTED="z.h"', r"-DQUOTED=\"z.h\""])]
            cases.append((str(root), text(rng, 7), " ".join(flags)))
    judge = [sys.executable, "-S", "-c", JUDGE]  # -S: only the release can be imported
    keys = subprocess.check_output(
        judge,
        input=json.dumps(cases),
        text=True,
        cwd=tmp_path / "release",
        env=os.environ | {"PYTHONPATH": str(tmp_path / "release")},
    ).split()
    kept = [(case, key) for case, key in zip(cases, keys, strict=True) if key != "bypass"]
    assert 350 < len(kept) < len(cases)
    for (directory, source, options), key in kept:
        assert whole_key(source, options, directory=directory).digest == key, source
