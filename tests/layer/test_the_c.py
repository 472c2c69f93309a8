"""The C itself: its checks, its declarations, the sanitizers and the fuzzer."""

import os
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from progcache import layer
from progcache.layer import compiling, messages
from progcache.layer.messages import numbers, question, section, sized, text
from progcache.values import answers
from progcache.values.answers import Question, Replay
from progcache.values.entry import Entry
from tests.harness import need
from tests.layer.native import PROGRAMS, WARNINGS, assert_same, counts, plain, run
from tools.alike import sequences
from tools.alike.trial import Trial

FUZZ_ROUNDS = 20000
FOLDERS = ("attach", "calls", "helper", "pocl", "")  # each may use only those after it


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout.decode()


def test_format():
    tool = need(shutil.which("clang-format-15"), "clang-format-15")
    output_of(tool, "--dry-run", "--Werror", *compiling.files(), *PROGRAMS.iterdir())


def test_static_checks():
    tool = need(shutil.which("clang-tidy-15"), "clang-tidy-15")
    strict = (*WARNINGS, "-Wpedantic", "-Wconversion")
    output_of("cc", "-fsyntax-only", *strict, *compiling.flags(), *compiling.files(".c"))
    quick = ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=20000")
    output_of(tool, "--quiet", *compiling.files(".c"), "--", *compiling.flags(), *quick)


def unit_of(path):
    """A C file and its header are one unit, such as "calls/late"."""
    return Path(path).relative_to(compiling.SOURCES).with_suffix("").as_posix()


def test_includes_and_calls_run_only_down_the_folders_and_in_no_circle(tmp_path):
    uses = {unit_of(path): set() for path in compiling.files()}
    for path in compiling.files():
        uses[unit_of(path)].update(re.findall(r'#include "(.*)\.h"', Path(path).read_text()))
    homes, needs = {}, {}
    for path in compiling.files(".c"):
        compiled, unit = tmp_path / "unit.o", unit_of(path)
        output_of("cc", "-c", *compiling.flags(), path, "-o", compiled)
        symbols = ("nm", "--extern-only", "--format=just-symbols", compiled)
        homes |= dict.fromkeys(output_of(*symbols, "--defined-only").split(), unit)
        needs[unit] = output_of(*symbols, "--undefined-only").split()
    for unit, names in needs.items():
        uses[unit].update(homes[name] for name in names if name in homes)

    assert "calls/builds" in uses["attach/attach"]  # only the symbols show this use
    for unit, others in uses.items():
        others.discard(unit)
        allowed = FOLDERS[FOLDERS.index(os.path.dirname(unit)) :]
        assert not [other for other in others if os.path.dirname(other) not in allowed], unit
    TopologicalSorter(uses).prepare()  # raises CycleError, which names the circle


def test_it_needs_only_libc_and_exports_only_the_entry_points():
    exported = output_of(
        "nm", "--dynamic", "--defined-only", "--format=just-symbols", layer.library()
    )
    assert set(exported.split()) == {
        *("clGetLayerInfo", "clInitLayer", "clInitLayerWithProperties", "clDeinitLayer"),
        "clGetExtensionFunctionAddress",
    }
    needed = re.findall(r"NEEDED.*\[(\w+)", output_of("readelf", "--dynamic", layer.library()))
    assert set(needed) - {"ld", "libpthread"} == {"libc"}  # parts of the C library


def test_our_declarations_are_those_of_the_opencl_headers(make, tmp_path):
    ours = Path(compiling.SOURCES, "opencl.h")
    names = re.findall(r"(CL_\w+) =", ours.read_text())
    assert len(names) > 20
    in_python = {
        "PLATFORM_INFO": "clGetPlatformInfo",
        "DEVICE_INFO": "clGetDeviceInfo",
        "PROGRAM_INFO": "clGetProgramInfo",
        "BUILD_INFO": "clGetProgramBuildInfo",
        "KERNEL_INFO": "clGetKernelInfo",
        "GROUP_INFO": "clGetKernelWorkGroupInfo",
        "ARGUMENT_INFO": "clGetKernelArgInfo",
    }
    equal = [(name, f"our_{name}") for name in names]
    equal += [(getattr(answers, name), f"{call}_at") for name, call in in_python.items()]
    lines = [
        f'#include "{ours}"',
        *(f"enum {{ our_{name} = {name} }};" for name in names),
        "#define CL_TARGET_OPENCL_VERSION 300",
        "#include <CL/cl_layer.h>",
        *(f'_Static_assert({one} == {other}, "{other}");' for one, other in equal),
        "#define CHECK(at, name, ...) _Static_assert("
        "offsetof(cl_icd_dispatch, name) == at * sizeof(table_entry) && "
        "__builtin_types_compatible_p(name##_call *, typeof(((cl_icd_dispatch *)0)->name)), "
        "#name);",
        "CALLS_ONLY_MADE(CHECK) CALLS_WATCHED(CHECK) CALLS_REPLACED(CHECK)",
    ]
    output_of("cc", "-fsyntax-only", "-xc", "-", input="\n".join(lines).encode())


@pytest.mark.core
@pytest.mark.parametrize(
    ("sanitizer", "driver", "name", "situations"),
    [
        ("address,undefined", "oclgrind", "habits", "forking closing_everything"),
        pytest.param("thread", "pocl", "habits", "threads", marks=pytest.mark.slow),
        pytest.param(
            *("address,undefined", "pocl", "late", "releasing others saving_a_link linking"),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["address-habits", "thread", "address-late"],
)
def test_under_a_sanitizer(on, program, variant, sanitizer, driver, name, situations):
    """Cold, then warm. Only reports about the layer count: the drivers have faults of their own."""
    machine = on(driver)
    library = variant(sanitizer, f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all")
    of_drivers = machine.write("suppressed", "interceptor_via_lib:liboclgrind-rt-icd.so\n")
    leaks = machine.write("leaks", "leak:liboclgrind\nleak:libLLVM\nleak:libclang\nleak:libpocl\n")
    variables = {
        "OPENCL_LAYERS": str(library),
        "ASAN_OPTIONS": f"suppressions={of_drivers}",
        "LSAN_OPTIONS": f"suppressions={leaks}",
        "TSAN_OPTIONS": "ignore_noninstrumented_modules=1",
    }
    expected = plain(machine, program(name), *situations.split())
    for _ in range(2):
        assert_same(
            run(machine, program(name, sanitizer), *situations.split(), **variables), expected
        )
        machine.finish_entries()
    assert counts(machine)[0] > 2


@pytest.mark.core
@pytest.mark.slow
def test_generated_sequences_under_a_sanitizer(on, variant):
    machine, sanitizer = on("oclgrind"), "address,undefined"
    of_drivers = machine.write("suppressed", "interceptor_via_lib:liboclgrind-rt-icd.so\n")
    # Python leaks too, so the trial looks for the layer in the reports.
    variables = {
        "OPENCL_LAYERS": str(
            variant(sanitizer, f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all")
        ),
        "LD_PRELOAD": ":".join(
            output_of("cc", f"-print-file-name={name}").strip()
            for name in ("libasan.so", "libstdc++.so")
        ),
        "ASAN_OPTIONS": f"suppressions={of_drivers}:abort_on_error=1",
        "LSAN_OPTIONS": "exitcode=0",
    }
    trial = Trial(machine.driver, ours=variables)
    for seed in (0, 2, 6, 12):
        assert trial.differences(sequences.drawn(seed))[1] == [], trial.last_words
    assert trial.counts["hits"] > 10


@pytest.mark.slow
def test_damaged_conversations(make):
    def message(kind, body=b""):
        return numbers(messages.PROTOCOL, kind, len(body)) + body

    facts = b'{"k":{"attributes":"","group":{"4531":8},"arguments":{"4506":["out",[-49]]}}}'
    entry = Entry("", b"k", b"log", facts, b"", b"", 0.0)
    replay = Replay([entry], is_executable=True)
    replayed = section(b"", replay.of_program()) + section(b"k", replay.of_kernel("k"))
    asking = [question(Question(call, 0x1168)) for call in (1, 3, 32, 33, 39, 40, 101)]
    load = message(messages.LOAD, numbers(1) + text(b"-DV=1") + sized(b"binary"))
    load += message(messages.WAIT) + message(
        messages.ASK, numbers(1) + text(b"k") + b"".join(asking)
    )
    ending = numbers(1, 0, 0, 0, 0, 0, 0) + sized(b"receipt") + sized(b"") + replayed
    hit = load + message(messages.DONE, ending)
    checks = sized(numbers(1) + text(b"") + asking[2])
    word = messages.answer((8).to_bytes(8, sys.byteorder))  # as the stand-in answers everything
    offered, other = (
        load + message(messages.OFFER, checks + sized(numbers(0) + foreseen) + ending)
        for foreseen in (word, messages.answer(b"other"))
    )
    miss = message(messages.COMPILE, text(b"-DV=1")) + message(messages.EXPORT, numbers(0, 0))
    miss += (
        message(messages.FIND_SLOT) + message(messages.HAS_ROOM, messages.numbers(1 << 20)) + load
    )
    miss += message(messages.DONE, numbers(0, 0, 0, 0, 0, 1, 0) + sized(b"") + sized(b"ticket"))

    faked = ("attach/", "calls/extensions", "helper/helper", "steering", "tables")
    real = [path for path in compiling.files(".c") if not unit_of(path).startswith(faked)]
    flags = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    fuzz = make("fuzz", *compiling.flags(LAYER_MESSAGE_BYTES=1 << 16), *flags, "fuzz.c", *real)
    assert 0 < int(output_of(fuzz, str(FUZZ_ROUNDS), input=hit)) < FUZZ_ROUNDS
    assert 0 < int(output_of(fuzz, str(FUZZ_ROUNDS), input=offered)) < FUZZ_ROUNDS
    assert int(output_of(fuzz, "1", input=other)) == 0
    assert int(output_of(fuzz, str(FUZZ_ROUNDS), input=miss)) == 0
