"""The header scan against a real preprocessor, and under random input."""

import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from progcache.key import options
from progcache.values.verdict import Uncacheable
from tests.harness import need
from tests.key.keys import whole_key

PLACES = ("", "a/", "b/", "a/sub/", "b/sub/", "sub/")
NAMES = ("x.h", "y.h", "z.h")
DIRECTIVES = (
    '#include "{n}"',
    "#include <{n}> // why",
    '#include "sub/{n}"',
    '#include "../{n}"',
    '/* c */ # /* c\n */ include /**/"{n}"',
    '#inc\\\nlude \\\r\n"{n}"',
    '%:include "{n}"',
    '??=include "{n}"',
    '#incl??/\nude "{n}"',
    '\f#\tinclude"{n}"\r',
    '#import "{n}"',
    "#include_next <{n}>",
    '#define M{i} "{n}"\n#include M{i}',
    "#define M{i} N{i}\n#define N{i} <{n}>\n#include M{i}",
    "#include FROM_OPTIONS",
    '#if __has_include("{n}")\nhas{i}\n#endif',
    "#if __has_include_next(<{n}>)\nhas{i}\n#endif",
    '#define P{i} "{n}"\n#if __has_include(P{i})\nhas{i}\n#endif',
    'char c{i} = \'"\'; /* " */\n#include "{n}"',
    '// /*\n#include "{n}"\n// */',
    'constant char *s{i} = "/*";\n#include "{n}"\n// */',
    "#define S{i}(x) #x\n#include S{i}({n})",
    "#define S{i}(x) #x\n#if __has_include(S{i}({n}))\nhas{i}\n#endif",
    "#pragma once",
)
OPAQUE = ("#define H{i} __has_include(<{n}>)",)


def key_of(source, build_options):
    with suppress(Uncacheable):
        return whole_key(source, build_options).digest
    return None


def random_text(rng, guarded=True):
    mark = rng.randrange(10**6)
    lines = [
        rng.choice(OPAQUE if rng.random() < 0.01 else DIRECTIVES).format(
            n=rng.choice(NAMES), i=rng.randrange(10**6)
        )
        for _ in range(rng.randrange(3) if guarded else 3)
    ]
    body = "\n".join([*lines, f"token{mark}"])
    return f"#ifndef G{mark}\n#define G{mark}\n{body}\n#endif\n" if guarded else body


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_the_key_changes_whenever_the_preprocessed_text_does(tmp_path, monkeypatch, seed):
    clang = need(shutil.which("clang-15") or shutil.which("clang"), "clang")
    rng = random.Random(seed)
    changes = kept = 0
    for tree in range(12):
        root = tmp_path / str(tree) / "work"
        for place in PLACES:
            (root / place).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(root)
        paths = [root / place / name for place in (*PLACES, "../") for name in NAMES]
        for path in rng.sample(paths, 16):
            path.write_text(random_text(rng))
        source = random_text(rng, guarded=False).encode()
        flags = [*rng.sample(["-Ia", "-Ib", "-I."], 3), f"-DFROM_OPTIONS=<{rng.choice(NAMES)}>"]
        texts = {}
        for _ in range(14):
            command = [clang, "-x", "cl", "-cl-no-stdinc", "-E", "-P", "-w", "-trigraphs", *flags]
            done = subprocess.run([*command, "-"], input=source, capture_output=True)
            text = done.stdout.split() if done.returncode == 0 else None
            if key := key_of(source, " ".join(flags).encode()):
                changes += text is not None and text not in texts.values()
                kept += 1
                if len(text or ()) != 1:  # more than the source's own token: a file was read
                    assert whole_key(source, " ".join(flags).encode()).headers
                assert texts.setdefault(key, text) == text
            path, edit = rng.choice(paths), rng.random()
            if edit < 0.1:
                flags[:3] = rng.sample(flags[:3], 3)
            elif edit < 0.3:
                path.unlink(missing_ok=True)
            elif edit < 0.4 and (other := rng.choice(paths)) != path and other.exists():
                path.unlink(missing_ok=True)
                rng.choice([os.link, shutil.copy])(other, path)
            else:
                path.write_text(random_text(rng))
    assert changes >= 20 and kept >= 100  # or the property would hold by bypassing


FRAGMENTS = [
    *(b"#", b"include", b"include_next", b"define", b"__has_include", b"if", b"M", b"x.h", b"##"),
    *(b"/*", b"*/", b"//", b'"', b"'", b"<", b">", b"(", b")", b"\\", b"\n", b"\r", b" ", b"\0"),
    *(b"??", b"??/", b"%:", b"\xff", b"__DATE__", b"-I", b"-D", b"=", b"-include", b"/", b".."),
    *(b"\n#include M(", b"\n#define M(x", b"\n#define M ", b"x", b",", b"...", b"asm", b".inc"),
]
fragments = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=3), max_size=40).map(b"".join)


def test_any_source_and_options_give_a_steady_key_or_a_bypass():
    keys = []

    @settings(max_examples=600)
    @given(fragments, fragments)
    def check(source, build_options):
        for given_options in (build_options, b""):
            keys.append(key := key_of(source, given_options))
            assert key == key_of(source, given_options)
            assert key is None or key != key_of(source + b" ", given_options)

    check()
    assert keys.count(None) < len(keys) / 2  # or the property would hold by bypassing


def steps(action):
    """Lines of Python run: a measure of work that no clock disturbs."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(None)
    return count


@pytest.mark.parametrize(
    "unit",
    [
        *(b"#include /*", b"#define /**/", b"/* #include M(\n", b'"\\', b"#if __has_include("),
        *(b"-D'", b"#include M(x)\n", b"#define M(x) x x\n", b'asm(".inc" x);', b"x : embed(x)"),
    ],
)
def test_work_grows_no_faster_than_the_input(unit):
    def work(repeats):
        options.parse.cache_clear()
        text = b"#include M\n" + unit * repeats
        return steps(lambda: (key_of(text, b""), key_of(b"", unit * repeats)))

    work(1)  # compiles the patterns
    assert work(2000) < 2.2 * work(1000)
