"""A header is followed wherever a driver looks for it. What cannot be followed is a bypass."""

import os
import platform
import struct
import subprocess
from glob import glob

import pytest

from progcache.key import Key
from progcache.values.verdict import Uncacheable
from tests import modules
from tests.conftest import EVERY_DRIVER
from tests.harness import need
from tests.inside import INCLUDING, KERNEL
from tests.key.keys import IDENTITY, request_of, whole_key

QUOTE = "#define S(x) #x\n#define Q(x) S(x)\n"
PASTE = "#define J(a, b) a##b\n#define J5(a, b, c, d, e) a##b##c##d##e\n"


def edited(machine, header, code=INCLUDING, options=None, **more):
    """What three builds give: with V as 1, with V as 2, and once more."""
    results = []
    for number in (1, 2, 2):
        machine.write(header, f"#define V {number}\n")
        results.append(machine.build(code, options, **more))
    return results


NOTICED = [(1, "miss first-seen"), (2, "miss header-changed"), (2, "hit")]


@pytest.mark.parametrize("driver", ["intel", "oclgrind"])
def test_a_folder_named_include_is_searched_unasked(on, driver):
    assert edited(on(driver), "include/v.h") == NOTICED


@pytest.mark.slow
def test_the_top_of_pocls_cache_is_searched(on):
    machine = on("pocl", "pocl7")
    assert edited(machine, machine.home / "caches/pocl/kcache/v.h") == NOTICED


@pytest.mark.parametrize("driver", ["intel", "rusticl"])
def test_a_header_of_the_c_library(on, driver):
    need(not subprocess.call(["unshare", "-rm", "true"]), "a mount namespace")
    machine = on(driver, PROGCACHE_BACKGROUND=0)
    mounting = f'mount --bind "{machine.work}/system" /usr/include && exec "$@"'
    inside = ("unshare", "-rm", "sh", "-c", mounting, "-")
    machine.write("system/limits.h", "#include <deeper.h>\n")
    code = "#include <limits.h>\n" + KERNEL
    assert edited(machine, "system/deeper.h", code, prefix=inside) == NOTICED


def test_the_real_c_library_can_be_followed():
    from progcache.key.identity import Includes
    from progcache.key.scan import _C_LIBRARY

    source = b"".join(b"#include <%s>\n" % name for name in _C_LIBRARY)
    identity = IDENTITY._replace(
        includes=Includes(("/usr/include", *glob("/usr/include/*-linux-gnu")))
    )
    key = Key.of(request_of(source), identity)
    assert key.digest == whole_key(source).digest
    assert bool(key.c_library) == os.path.exists("/usr/include/stdio.h")


@pytest.mark.parametrize("driver", [name for name in EVERY_DRIVER if name in ("rusticl", "nvidia")])
def test_a_file_in_place_of_the_drivers_own_header(on, driver):
    machine, name = on(driver), {"rusticl": "opencl-c-base.h", "nvidia": "cl_kernel.h"}[driver]
    machine.build(KERNEL, "-DV=1")
    machine.write(name, "#undef V\n#define V 2\n")
    machine.empty_driver_caches()
    found = machine.build(KERNEL, "-DV=1")
    machine.empty_driver_caches()
    assert found == (
        machine.build(KERNEL, "-DV=1", env={"PROGCACHE_DISABLE": 1})[0],
        "bypass opaque-setting",
    )


def header_map(name, path):
    """Clang's table from names to paths, here with one bucket in use."""
    texts = b"\0" + name + b"\0" + path + b"\0"
    buckets = [(0, 0, 0)] * 2
    buckets[sum(13 * byte for byte in name) % 2] = (1, len(name) + 2, len(texts) - 1)
    head = struct.pack("<4sHHIIII", b"pamh", 1, 0, 48, 1, 2, len(path))
    return head + b"".join(struct.pack("<III", *each) for each in buckets) + texts


@pytest.mark.parametrize("name", ["v.h", "deep/er/v.h"])
@pytest.mark.slow
def test_a_header_map(machine, name):
    machine.write("map", header_map(name.encode(), bytes(machine.work / "real.h")))
    found = edited(machine, "real.h", f'#include "{name}"\n{KERNEL}', "-I map")
    # NVIDIA's driver would look in the map for its own header first.
    reason = "opaque-setting" if machine.driver.name == "nvidia" else "computed-include"
    assert found == [(number, f"bypass {reason}") for number in (1, 2, 2)]


@pytest.mark.slow
def test_a_drivers_macro_in_a_computed_name(on):
    machine = on("intel")
    code = (
        f"{QUOTE}#ifndef CHAR_MIN\n#define CHAR_MIN 0\n#endif\n#include Q(CHAR_MIN/v.h)\n{KERNEL}"
    )
    machine.write("0/v.h", "#define V 0\n")
    found = edited(machine, "(-128)/v.h", code)
    assert found == [(number, "bypass computed-include") for number in (1, 2, 2)]


@pytest.mark.slow
def test_a_macro_from_the_drivers_own_header(pocl):
    pocl.write("dot/v.h", "#define V 0\n")
    found = edited(pocl, "_cl_dot/v.h", f"{QUOTE}#include Q(dot/v.h)\n{KERNEL}")
    assert found == [(number, "bypass computed-include") for number in (1, 2, 2)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("J5(_, _T, I, ME, __)", "## may paste __TIME__"),
        ("J5(J(_, _), D, A, J(T, E), J(_, _))", "## may paste __DATE__"),
        ("#define ON(f, ...) f(__VA_ARGS__)\nON(J5, _, _T, I, ME, __)", "## may paste __TIME__"),
        ("#define P5 J5(_, _T, I, ME, __)\nP5", "## may paste __TIME__"),
        ("#define X(a, b) J(a, b)\n#define P1 __T\nX(X(X(J(P, 1), I), M), E__)", "paste __TIME__"),
        ("#define OPEN J5(_,\nOPEN _T, I, ME, __)", "## may paste __TIME__"),
        ("J5(_,\n#if 0\n)\n#endif\n_T, I, ME, __)", "## may paste __TIME__"),
        ("#if J5(__h, a, s_, inc, lude)(<v.h>)\n#endif", "## may paste __has_include"),
        (r'J(__a, sm__)(".include \"v.s\"");', "inline assembly"),
        (r'J5(a, , s, , m)(".include \"v.s\"");', "inline assembly"),
        (QUOTE + r'asm(S(.) S(in) S(cl) S(ude) " \"v.s\"");', "inline assembly"),
        (QUOTE + "#include Q(unheard_of/v.h)", "no header is named unheard_of/v.h"),
        ('#include "/proc/self/fd/50"', "means something else in another process"),
        ('#include "/dev/stdin"', "means something else in another process"),
        ('#include "/tmp/../proc/thread-self/cwd/v.h"', "means something else in another process"),
    ],
)
def test_what_has_no_key(text, cause):
    with pytest.raises(Uncacheable, match=cause):
        whole_key(PASTE + text)


def test_tokens_that_reach_no_operator_cost_no_hit():
    letters = "int _, T, I, M, E, a, s, m, h, i, n, c, l, u, d, e, r, p;"
    uses = r"""J(x, _) Q(y) asm("nop"); printf("done.");"""
    assert whole_key(f"{PASTE}{QUOTE}{letters}\n{uses}").headers == {}


@pytest.mark.slow
def test_assembly_that_is_pasted_together(on):
    machine = on("pocl", "pocl7")
    need(platform.machine() == "x86_64", "an x86-64 CPU")
    reads = f'int v; J(__a, sm__) volatile(".include \\"{machine.work}/v.s\\"" : "=a"(v)); *out = v'
    for number in (1, 2):
        machine.write("v.s", f"movl ${number}, %eax\n")
        machine.empty_driver_caches()
        assert machine.build(PASTE + KERNEL.replace("*out = V", reads)) == (
            number,
            "bypass computed-include",
        )


def test_assembly_in_a_module():
    def key_of(assembly):
        module = modules.spir(
            f'kernel void k(global int *out) {{ __asm__ volatile("{assembly}"); }}'
        )
        return Key.of(request_of(module)._replace(kind="spir"), IDENTITY)

    assert key_of("nop").digest
    with pytest.raises(Uncacheable, match="inline assembly"):
        key_of(r"nop; .InClude \"v.s\"")
