"""Macros in an include, against a real preprocessor."""

import os
import random
import re
import shutil
import subprocess

import pytest

from tests.harness import need
from tests.key.keys import whole_key

TOOLS = [
    *("S(x)=#x", "Q(x)=S(x)", "ID(x)=x", "NIL=", "DROP(x)=", "J(a,b)=a##b", "XJ(a,b)=J(a,b)"),
    *("J3(a,b,c)=a ## b%:%:c", "PATH(a,b)=a/b", "ALL(...)=__VA_ARGS__", "REST(a,r...)=r"),
    *("CALL(f,x)=f(x)", "LATE()=ID", "ANGLE(x)=<x>", "SELF=SELF.s", "F(x)=x.F(G)", "G=F"),
    *("GAP(a,b)=a b", "DIGRAPH(x)=%: x", "SALL(...)=#__VA_ARGS__", "OPEN=ID("),
]
WORDS = ("a", "b", "c1", "2", "A", "B", "C", "SELF", "G", "ID", "é")
PARTS = (
    *("{}/{}", "{}.{}", "{}-{}", "{} {}", "{}/**/{}", "ID({})", "ID ( {} )", "-NIL/{}", "{} NIL"),
    *("DROP(z){}", "PATH({},{})", "ALL({},{})", "REST(z,{})", "CALL(ID,{})", "LATE()({})", "F({})"),
    *("J({w},{w})", "XJ({w}, {w})", "J3({w},,{w})", "J(,{})", "GAP({},)", "GAP(,{})", "G({})"),
    *("GAP({},{})", "ID(NIL {})", "({},{})", "{}1e+{}", "REST(z){}"),
)
OPERANDS = (
    *("Q({})", "Q({})", "S({})", "ANGLE({})", "ID(Q({}))", "NIL Q({})", "CALL(Q,{})", "SALL({},z)"),
    *("DIGRAPH({})", "LATE()(Q({}))", 'ID("a.h")', "ID(<){}>", "J(Q,)({})", "OPEN Q({}))"),
)


def part(rng, depth, words=WORDS):
    if not depth or rng.random() < 0.2:
        return rng.choice(words)
    return re.sub(
        r"\{w?\}",
        lambda hole: part(rng, (depth - 1) * (hole[0] == "{}"), words),
        rng.choice(PARTS),
    )


def program(rng):
    """Returns a random source, header and options. Each defines macros, some under an #if."""
    source, header, options = [], [], []
    for definition in TOOLS:
        place = rng.choice([source, header] if " " in definition else [source, header, options])
        line = "#define " + definition.replace("=", " ", 1)
        place.append("-D" + definition if place is options else line)
    for name in "ABC":
        one, other = (f"#define {name} {part(rng, 1, WORDS[:5])}" for _ in range(2))
        rng.choice([source, header]).append(
            f"#if {rng.randrange(2)}\n{one}\n#elif {rng.randrange(2)}\n{other}\n#endif"
        )
    source.append('#include "tools.h"')
    for i in range(12):
        operand = rng.choice(OPERANDS).format(part(rng, 2))
        forms = [f"#include {operand}", f"#define H{i} {operand}\n#include H{i}"]
        source.append(rng.choice(forms))
    return "\n".join(source) + "\n", "\n".join(header) + "\n", options


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_every_file_that_clang_reads_is_in_the_key(tmp_path, seed):
    clang = need(shutil.which("clang-15") or shutil.which("clang"), "clang")
    rng, checked = random.Random(seed), 0
    for number in range(70):
        source, header, options = program(rng)
        root = tmp_path / str(number)
        root.mkdir()
        (root / "tools.h").write_text(header, "utf-8")
        # With -MG, clang lists the files that it wants. They are then made.
        command = [clang, "-x", "cl", "-cl-no-stdinc", "-w", "-M", "-MG", "-I.", *options, "-"]
        done = subprocess.run(command, input=source.encode(), capture_output=True, cwd=root)
        if (
            done.returncode
        ):  # some includes are ill-formed, such as a call with an argument too many
            bad = {int(line) for line in re.findall(rb"<stdin>:(\d+):\d+: error", done.stderr)}
            source = "\n".join(t for i, t in enumerate(source.split("\n"), 1) if i not in bad)
            done = subprocess.run(command, input=source.encode(), capture_output=True, cwd=root)
        listed = re.findall(rb"(?:\\ |[^\s\\])+", done.stdout.partition(b":")[2])
        wanted = {os.fsdecode(name.replace(b"\\ ", b" ")) for name in listed}
        if any(n[0] == "/" or any(o.startswith(n + "/") for o in wanted) for n in wanted):
            continue  # not all of them can be made, and a name of no file is a bypass
        for name in wanted:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        key = whole_key(source, " ".join(["-I.", *options]), directory=str(root))  # or it raises
        ours = {os.path.normpath(os.fsdecode(path)) for path in key.paths}
        assert set(map(os.path.normpath, wanted)) <= ours, source
        checked += len(wanted)
    assert checked > 150
