"""Whatever the preprocessor reads is in the key."""

import os
import platform
import shutil
from pathlib import Path

import pyopencl as cl
import pytest

import progcache
from tests.harness import WINDOWS, need
from tests.inside import (
    INCLUDING,
    KERNEL,
    before_each_compile,
    build,
    context,
    flush,
    hooked,
    kernel_of,
    seen,
)

ONE_AT_A_TIME = {"PROGCACHE_BACKGROUND": "0"}  # or running ahead turns later misses into hits
SPELLINGS = [
    '#include "v.h" // gain',
    "#  include /* a\n b */ <v.h>",
    '#define NAME "v.h"\n#include NAME',
    '#inc\\\nlude "v.h"',
    '%:include "v.h"',
    '#include "outer.h"',
    '#if __has_include("v.h")\n#include "v.h"\n#endif',
]


@pytest.mark.core
def test_an_edited_header_is_noticed_however_it_is_included(each):
    # PoCL takes seconds for each program, and the scan is the same for every driver.
    spellings = SPELLINGS[:3] if each.driver.is_pocl else SPELLINGS
    each.env |= ONE_AT_A_TIME
    header = each.write("inc/v.h", "#define V 1\n")
    each.write("inc/outer.h", '#include "v.h"\n')

    def app():
        results = [seen(build(f"{s}\n{KERNEL}", "-I inc", name=s)) for s in spellings]
        flush()
        return set(results)

    assert each.call(app) == {(1, "miss first-seen")}
    before = header.stat()
    header.write_text("#define V 2\n")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert each.call(app) == {(2, "miss header-changed")}
    assert each.call(app) == {(2, "hit")}


def test_new_header_earlier_on_the_path_is_a_miss(each):
    each.env |= ONE_AT_A_TIME
    each.write("late/v.h", "#define V 1\n")
    (each.work / "early").mkdir()

    def app():
        results = []
        for number, path in enumerate(["late/v.h", "early/v.h", "v.h", "v.h"], 1):
            Path(path).write_text(f"#define V {number}\n")
            results.append(seen(hooked(INCLUDING, "-I early -I late")))
            flush()
        os.remove("v.h")
        return [*results, seen(hooked(INCLUDING, "-I early -I late"))]

    changed = [(number, "miss header-changed") for number in (2, 3, 4)]
    assert each.call(app) == [(1, "miss first-seen"), *changed, (2, "hit")]


def test_relative_include_directory_follows_the_working_directory(major):
    for number in (1, 2):
        home = major.write(f"{number}/inc/v.h", f"#define V {number}\n").parents[1]
        assert major.build(INCLUDING, "-I inc", cwd=home)[0] == number


def test_a_header_found_nowhere_is_ordinary(major):
    code = "#ifdef CUDA\n#include <absent.h>\n#include <stdio.h>\n#endif\n" + kernel_of(1)
    major.build(code)
    assert major.build(code) == (1, "hit")


def test_a_moved_project_and_environment_hit(major):
    code = "#include <pyopencl-complex.h>\n" + INCLUDING
    major.write("old/inc/v.h", "#define V 5\n")
    major.build(code, f"-I {major.work}/old/inc", "hooked")
    (major.work / "old").rename(major.work / "new")
    shutil.copytree(Path(cl.__file__).parent, major.work / "site" / "pyopencl")
    for libraries in Path(cl.__file__).parents[1].glob("pyopencl[.-]*"):
        (major.work / "site" / libraries.name).symlink_to(libraries)
    moved = {"PYTHONPATH": f"{major.work}/site:{major.env['PYTHONPATH']}"}
    assert major.build(code, f"-I {major.work}/new/inc", "hooked", env=moved) == (5, "hit")


def test_accents_spaces_and_cjk_in_paths_and_names(each):
    each.env["PROGCACHE_DIR"] = str(each.home / ("mémoire 缓存 #%41" + "?" * (not WINDOWS)))
    each.write("en tête 头/é.h", "#define V 6\n")

    def app():
        cache = progcache.Cache()
        cache.registry.add_include_dir("en tête 头")
        source = progcache.ProgramSource("modulé 图", "floü '; --", f'#include "é.h"\n{KERNEL}')
        result = seen(cache.build(context(), source))
        cache.flush()
        return result

    assert each.call(app) == (6, "miss first-seen")
    assert each.call(app) == (6, "hit")
    assert [e["name"] for e in each.json("list", "modulé 图")["entries"]] == ["floü '; --"]


def test_files_as_editors_save_them(each):
    accent = "é".encode("latin-1" if cl.VERSION >= (2026,) else "utf-8")  # 2024.3 takes no other

    def app():
        results = []
        for number in (1, 2, 2):
            Path("v.h").write_bytes(b"\xef\xbb\xbf// caf\xe9\r\n#define V %d" % number)
            Path("k.cl").write_bytes(
                b'\xef\xbb\xbf#include "v.h"\r\n/* %s */\r\n' % accent + KERNEL.encode()
            )
            results.append((seen(build(Path("k.cl"))), seen(hooked(Path("k.cl").read_bytes()))))
            flush()
        return results

    expected = [(1, "miss first-seen"), (2, "miss header-changed"), (2, "hit")]
    # Running ahead could compile the second program first, which would make that a hit.
    results = each.call(app, env={"PROGCACHE_BACKGROUND": 0})
    assert results == [(result, result) for result in expected]


def test_a_header_that_appears_later_is_noticed_without_the_word_include(machine):
    code = '#if __has_inc\\\nlude("v.h")\n#define V 2\n#else\n#define V 1\n#endif\n' + KERNEL
    assert [machine.build(code) for _ in range(2)] == [(1, "miss first-seen"), (1, "hit")]
    machine.write("v.h", "")
    assert machine.build(code) == (2, "miss header-changed")


def test_no_sound_key_means_a_bypass_with_its_reason(machine):
    machine.write("v.h", "#define V 1\n")
    machine.write("huge.h", b" " * (9 << 20))
    for level in range(120):
        machine.write(f"deep{level}.h", f'#include "deep{level + 1}.h"\n')
    os.mkfifo(machine.work / "pipe.h")
    unread = "#if 0\n#include {}\n#endif\n".format
    cases = {
        "#define HAS(x) __has_include(x)\n": "computed-include",
        "constant char when[] = __TIME__;\n": "clock",
        "#define JOIN(a, b) a##b\nconstant char day[] = JOIN(__DA, TE__);\n": "clock",
        unread('"pipe.h"'): "unreadable-header",
        unread('"/dev/zero"'): "unreadable-header",
        unread('"huge.h"'): "over-limit",
        unread('"deep0.h"'): "over-limit",
        "".join(unread(f'"{number}.h"') for number in range(5000)): "over-limit",
    }

    def app():
        results = [seen(build(prefix + kernel_of(1))) for prefix in cases]
        return results, seen(build(kernel_of(1) + " " * (9 << 20)))

    results, large = machine.call(app)
    assert results == [(1, f"bypass {reason}") for reason in cases.values()]
    assert large == (1, "bypass over-limit")
    assert machine.stats("entries", "bypasses") == (0, len(cases) + 1)


def test_a_comment_about_the_clock_costs_no_hit(machine):
    code = "// not __DATE__, and no #include SOMETHING(x)\n" + kernel_of(1)
    machine.build(code)
    assert machine.build(code) == (1, "hit")


def test_macros_that_compute_a_header_name_hit_and_notice_an_edit(on):
    machine = on("intel", "oclgrind", "nvidia")
    quote = "#define Q_(x) #x\n#define Q(x) Q_(x)\n"
    cases = [
        (quote + "#define DIR inc\n#include Q(DIR/v.h)", ""),
        ("#include M2S(DIR/v.h)", f"-D DIR={machine.work}/inc -D XM2S(x)=#x -D M2S(x)=XM2S(x)"),
        (quote + "#include Q(DIR/v.h)", '-D DIR="inc"'),
        (quote + "#define H Q(v.h)\n#include H", "-I inc"),
        ('#define ID(x) x\n#include ID("v.h")', "-I inc"),
        (quote + "#define J(a, b) a##b\n#include Q(J(in, c)/v.h)", ""),
        (quote + "#if __has_include(Q(inc/v.h))\n#include Q(inc/v.h)\n#endif", ""),
        ("#include H", '-I inc -D "H=<v.h>"'),
        (quote + "#include H", '-I inc -DH="Q(v.h)"'),
    ]

    def app():
        def build_all():
            return [seen(build(f"{c}\n{KERNEL}", o, name=c + o)) for c, o in cases]

        first = build_all()
        Path("inc/v.h").write_text("#define V 2\n")
        return first, build_all()

    machine.env |= ONE_AT_A_TIME
    machine.write("inc/v.h", "#define V 1\n")
    expected = [(1, "miss first-seen")] * len(cases), [(2, "miss header-changed")] * len(cases)
    assert machine.call(app) == expected
    assert machine.call(app) == ([(2, "hit")] * len(cases),) * 2


def test_words_that_are_no_tokens_cost_no_hit(machine):
    machine.write("random/x.h", "")
    machine.write("early/v.h/x.h", "")
    machine.write("late/v.h", "#define V 1\n")
    prefixes = [
        "void f(void) { for (int dependency = 0; dependency < 3; ++dependency); }",
        "int f(int incbin) { return incbin < 3; }",
        'constant char s[] = "no __DATE__ here, no __has_include, no #include S(x)";',
        '#define J(a, b) a##b\nconstant char s[] = "__DA TE__";',
        "int embed(int x) { return x; }\nint f(int x) { return x ? 1 : embed(x) / embed(2); }",
        'constant char s[] = "asm .include \\"v.s\\"";',
        "#ifdef HOST\n#include <random>\n#endif",
        "int f(int error) { /* not\n __TIME__ */ return error; }",
    ]

    def app():
        codes = [f"{prefix}\n{INCLUDING}" for prefix in prefixes]
        return [seen(build(code, "-I early -I late", name=code)) for code in codes]

    assert machine.call(app) == [(1, "miss first-seen")] * len(prefixes)
    assert machine.call(app) == [(1, "hit")] * len(prefixes)


def test_a_file_that_the_assembler_includes_is_never_stale(on):
    machine = on("pocl", "pocl7")
    need(platform.machine() == "x86_64", "an x86-64 CPU")
    code = 'kernel void k(global int *out) { int v; __asm__ volatile(%s : "=a"(v)); *out = v; }'
    code %= f'".include \\"{machine.work}/v.s\\""'
    for number in (1, 2):
        machine.write("v.s", f"movl ${number}, %eax\n")
        result = machine.build(code, env={"POCL_CACHE_DIR": f"{machine.home}/empty{number}"})
        assert result[0] == number
    assert result[1] == "bypass computed-include"


@pytest.mark.parametrize("inode", [0, 2**64 - 1])
def test_a_drive_that_gives_every_file_one_inode_number(machine, inode):
    """No such drive is here, so `stat` is patched."""
    for folder in "ab":  # two identical headers, each beside a different inner.h
        machine.write(f"{folder}/outer.h", '#include "inner.h"\n')
    machine.write("a/inner.h", "#define A 0\n")

    def app():
        def stat(*arguments, real=os.stat, **options):
            status = real(*arguments, **options)
            if not isinstance(arguments[0], bytes):  # the store's own files stay as they are
                return status
            times = {"st_mtime_ns": 0, "st_ctime_ns": 0}
            return os.stat_result((status[0], inode, *status[2:]), times)

        from progcache import unpatched

        unpatched.os.stat = stat
        results = []
        for number in (1, 2, 2):
            Path("b/inner.h").write_text(f"#define V {number}\n")
            results.append(seen(build('#include "a/outer.h"\n#include "b/outer.h"\n' + KERNEL)))
        return results

    assert machine.call(app) == [(1, "miss first-seen"), (2, "miss header-changed"), (2, "hit")]


def test_a_header_that_uses_its_own_path_brings_that_path(machine):
    for directory in ("a", "longer"):
        machine.write(f"{directory}/v.h", "enum { V = sizeof(__FILE__) };\n")
        assert machine.build(INCLUDING, f"-I {directory}")[0] == len(f"{directory}/v.h") + 1


@pytest.mark.parametrize("restored", [False, True], ids=["edited", "edited-and-restored"])
def test_a_header_that_changes_during_the_compile_is_not_stored(machine, restored):
    machine.write("v.h", "#define V 1\n")

    def app():
        from progcache.opencl.compiler import PyopenclCompiler

        before_each_compile(lambda: Path("v.h").write_text("#define V 2\n"))
        compile_ = PyopenclCompiler.compile

        def compile_and_restore(*arguments):
            built = compile_(*arguments)
            Path("v.h").write_text("#define V 1\n")
            return built

        if restored:
            PyopenclCompiler.compile = compile_and_restore
        return seen(build(INCLUDING))

    assert machine.call(app) == (2, "bypass input-changed")
    machine.write("v.h", "#define V 1\n")
    assert machine.build(INCLUDING) == (1, "miss first-seen")


def test_forced_include_is_followed(on):
    machine = on("oclgrind")
    for number in (1, 2):
        machine.write("v.h", f"#define V {number}\n")
        assert machine.build(KERNEL, "-include v.h")[0] == number
    assert machine.build(KERNEL, "-include v.h") == (2, "hit")
