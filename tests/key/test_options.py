"""A build is cached only if every option is understood."""

import pytest

from progcache.key import options
from progcache.values.verdict import Uncacheable
from tests.inside import INCLUDING, kernel_of

UNDERSTOOD = [
    "-cl-std=CL3.0 -cl-fast-relaxed-math -cl-uniform-work-group-size -w -Werror -g",
    "-create-library -enable-link-options",
    "-x spir -spir-std=1.2",
    "-cl-nv-maxrregcount 32 -cl-nv-opt-level=1 -cl-intel-greater-than-4GB-buffer-required",
    "-O3 -fno-bin-source -mcumode -ze-opt-large-register-file -Wno-unused -cl-ext=+cl_khr_fp16",
    '-DA -D B=-1 -D "C=a - b" -D "D=( -1 )" -DE=f(x,y) -UF -U G -I "a b" -include v.h',
]
NOT_UNDERSTOOD = [
    *(
        "-working-directory=/a",
        "-fms-extensions",
        "-ivfsoverlay",
        "-include-pch",
        "-Xclang",
        "@file",
    ),
    *("-Wp,-Ia", "-Wf,-Ia", "-fsanitize-ignorelist=list", "-cl-made-up=/a/file", "-s", "-igc_opts"),
    *(
        "--sysroot=/a",
        "-nostdinc",
        "-B/a",
        "-mllvm",
        "stray.cl",
        "32",
        "-I-",
        "-I=a",
        "-I$SYSROOT/a",
    ),
    *('-D "A=1 -working-directory=/a"', '-I "a @file"', "-D@file", "-invented-next-year"),
]


@pytest.mark.parametrize("words", UNDERSTOOD)
def test_these_are_understood(words):
    assert options.parse(words.encode()).portable.startswith(words.split()[0])


@pytest.mark.parametrize("option", NOT_UNDERSTOOD)
def test_any_other_is_refused_by_its_name_also_in_a_drivers_variable(option):
    ways = {
        "": (f"-w {option} -g".encode(), b""),
        ", which a variable adds,": (b"-w", option.encode()),
    }
    for origin, given in ways.items():
        with pytest.raises(Uncacheable) as refusal:
            options.parse(*given)
        assert refusal.value.detail == f"option {option}{origin} is not known to be harmless"


@pytest.mark.parametrize("driver", ["oclgrind", "rusticl"])
def test_another_working_directory(on, driver):
    machine = on(driver)
    for number in (1, 2):
        machine.write("there/v.h", f"#define V {number}\n")
        machine.empty_driver_caches()
        given = f"-working-directory={machine.work}/there -I."
        assert machine.build(INCLUDING, given) == (number, "bypass opaque-option")
    assert "-working-directory=" in machine.json("explain")["events"][0]["detail"]


def test_an_alias_for_a_header(on):
    machine = on("rusticl")
    code = '#pragma include_alias("v.h", "w.h")\n' + INCLUDING
    for number in (1, 2):
        machine.write("w.h", f"#define V {number}\n")
        machine.empty_driver_caches()
        assert machine.build(code, "-fms-extensions") == (number, "bypass opaque-option")
    assert machine.build(kernel_of(1), "-O2 -Wall")[1].startswith("miss")
