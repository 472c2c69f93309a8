"""Where the scan gives no key, it says why and where."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from progcache.key import Key
from progcache.values.verdict import Uncacheable
from tests.key.keys import IDENTITY, request_of, whole_key

QUOTE = "#define S(x) #x\n#define Q(x) S(x)\n"
THREE_LINES = "/* one\r\n two */ int sp\\\r\nliced ??( 1 ??);\r\n"
DOUBLING = "".join(f"#define D{i + 1} D{i} D{i}\n" for i in range(40))
REFUSED = {
    "char t[] = __TIME__;": "it uses __TIME__",
    "char t[] = __TI??/\nME__;": "it uses __TIME__",
    "J(__DA, TE__)\n#define J(a, b) a##b": "## may paste __DATE__",
    "#define HAS(x) __has_include(x)": "cannot follow __has_include(x)",
    '#pragma GCC dependency "x"': "cannot follow dependency",
    '_Pragma("GCC dependency \\"x\\"")': "cannot follow dependency",
    "#include Q(v/__OPENCL_VERSION__)": "__OPENCL_VERSION__, which the driver may define",
    "#include Q(cl_khr_fp64/v.h)": "cl_khr_fp64, which the driver may define",
    "#include Q(\u00a0v.h)": "a Unicode blank",
    "#include V(a)\n#define V(...) S(__VA_OPT__(v.h))": "a variadic macro",
    "#include Q(D40)\n" + DOUBLING: "more than 250,000 steps",
    "#include " + "Q(" * 70 + ")" * 70: "nest deeper than 64",
    "#include Q(pipe.h)": "header pipe.h is not a readable, regular file",
    'asm(".include \\"v.s\\"");': "inline assembly",
}


@pytest.mark.parametrize("text", REFUSED, ids=range(len(REFUSED)))
def test_a_refusal_names_its_cause_file_and_line(tmp_path, text):
    os.mkfifo(tmp_path / "pipe.h")
    (tmp_path / "v é.h").write_bytes((THREE_LINES + text).encode())
    places = {
        QUOTE + THREE_LINES + text: "the source, line 6: ",
        QUOTE + '#include "v é.h"': "./v é.h, line 4: ",
    }
    for source, place in places.items():
        with pytest.raises(Uncacheable) as refusal:
            whole_key(source, directory=str(tmp_path))
        assert refusal.value.detail.startswith(place)
        assert REFUSED[text] in refusal.value.detail


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (r'__asm__(".INCLUDE \"v.s\"");', ""),
        (r'__asm(".IncBin \042v.s\042");', ""),
        (r'asm(".inc" /**/ "lude \"v.s\"");', ""),
        (r'asm("\056\x69nclude \"v.s\"");', ""),
        (r'asm(".inc{l|x}ude \"v.s\"" :);', ""),
        (r'asm(".irp x,lude\n.inc\\x \"v.s\"\n.endr");', ""),
        ('#define B "ude \\"v.s\\""\n#define A "nop;.in"\nasm(A "cl" B);', ""),
        ('#define A(d) asm("." #d " \\"v.s\\"")\nA(INCLUDE);', ""),
        (QUOTE + 'asm(S(.Include "v.s"));', ""),
        (QUOTE + 'asm(S(.) "INCLUDE" S("v.s"));', ""),
        ('as\\\nm(".INCLUDE \\"v.s\\"");', ""),
        ('a??/\nsm(".INCLUDE \\"v.s\\"");', ""),
        (r'RUN(".INCLUDE \"v.s\"");', "-DRUN=asm"),
        ('asm(R"(\n.INCLUDE "v.s"\n)");', ""),
        ("asm(TEXT);", r'-DTEXT=".INCLUDE\"v.s\""'),
    ],
)
def test_an_assembler_include_has_no_key(source, options):
    with pytest.raises(Uncacheable, match="inline assembly"):
        whole_key(source, options)


def test_assembly_from_a_drivers_variable_is_scanned_for():
    identity = IDENTITY._replace(extra_options=b"-DRUN=asm")
    with pytest.raises(Uncacheable, match="inline assembly"):
        Key.of(request_of(r'RUN(".INCLUDE \"v.s\"");'), identity)


def test_other_assembly_keeps_its_key():
    source = QUOTE + r'asm("lop3.b32 %0, " S(e) ";"); int i, n, c = s.include; printf("\"done.");'
    assert whole_key(source + "\n// .include").headers == {}


def test_a_quoted_definition_is_followed(tmp_path):
    (tmp_path / "v.h").touch()
    key = whole_key("#import H", '-D "H=<v.h>"', directory=str(tmp_path))
    assert key.paths == (b"./v.h",)


def test_a_key_for_another_directory_is_the_key_from_inside_it(tmp_path, monkeypatch):
    source, options = '#include "v.h"\n#include "w.h"', "-I inc"
    folders, inside = [tmp_path / "a", tmp_path / "b"], []
    for folder in folders:
        (folder / "inc").mkdir(parents=True)
        (folder / "inc/v.h").write_text(f'#include "../up.h"\n__FILE__ {folder.name}')
        (folder / "up.h").touch()
        (folder / "w.h").touch()
        monkeypatch.chdir(folder)
        inside.append(whole_key(source, options))
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(2) as pool:
        outside = pool.map(lambda f: whole_key(source, options, directory=str(f)), folders)
    assert list(outside) == inside
    assert inside[0].paths == (b"inc/v.h", b"./w.h", b"inc/../up.h")
    assert "header paths" in inside[0].headers and len(inside[0].stamps) == 3


@pytest.mark.parametrize("need", ["#define J(a) _##a", QUOTE + "#include Q(v.h)", 'asm(".inc");'])
def test_too_many_macros_are_refused_only_where_they_must_be_followed(need):
    macros = "".join(f"#define M{number} {number}\n" for number in range(20_001))
    assert whole_key(macros)
    with pytest.raises(Uncacheable, match="more than 20000 macros"):
        whole_key(macros + need)
