"""Every kind of ProgramSource."""

from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

import progcache
from progcache import ProgramSource
from tests.inside import KERNEL, build, build_with_constant, context, flush, kernel_of, raised, seen
from tests.modules import spir, spirv

WITH_CONSTANT = "int __attribute__((overloadable)) __spirv_SpecConstant(int, int);\n" + kernel_of(
    "__spirv_SpecConstant(7, 1)"
)


def test_text_from_strings_bytes_and_files_in_order(machine):
    machine.write("second.cl", b"\xef\xbb\xbf#define B (A + 1) // no final newline")

    def app():
        return seen(build(["#define A 4", Path("second.cl"), b"#define V B", KERNEL]))

    assert machine.call(app) == (5, "miss first-seen")
    assert machine.call(app) == (5, "hit")
    assert "no source file absent.cl" in machine.call(missing_file)


def missing_file():
    return raised(build, Path("absent.cl"))


def test_a_binary_passes_through_and_a_refusal_names_the_device(each):
    junk = each.driver.name != "rusticl"  # rusticl aborts on a junk binary

    def app():
        def from_binary(binary):
            return progcache.build(context(), ProgramSource.from_binary("m", "n", binary))

        (device,) = context().devices
        (binary,) = cl.Program(context(), kernel_of(6)).build().binaries
        results = [seen(from_binary(each_form)) for each_form in (binary, {device: binary})]
        errors = [raised(from_binary, bad) for bad in (b"", b"junk" * 99)] if junk else []
        return results, errors, device.name

    results, errors, name = each.call(app)
    assert results == [(6, "bypass pass-through")] * 2
    empty = "CL_INVALID_BINARY" if each.driver.name == "oclgrind" else "CL_INVALID_VALUE"
    for error, status in zip(errors, (empty, "CL_INVALID_BINARY"), strict=False):
        assert error.startswith("progcache.") and name in error and status in error


@pytest.mark.parametrize("driver", ["intel", "pocl", "oclgrind"])
def test_spir_is_cached(on, driver):
    machine, module, narrow = on(driver), spir(kernel_of(11)), spir(kernel_of(11), "spir")

    def app():
        def from_spir(binary):
            return progcache.build(context(), ProgramSource.from_spir("m", "n", binary))

        program = from_spir(module)
        result = seen(program)
        flush()
        return result, "32-bit SPIR" in raised(from_spir, narrow)

    assert machine.call(app) == ((11, "miss first-seen"), True)
    assert machine.call(app) == ((11, "hit"), True)


def test_spir_options_may_choose_the_version():
    from progcache.api.prebuilt import with_spir_options

    assert with_spir_options(["-w"]) == ["-x", "spir", "-spir-std=1.2", "-w"]
    assert with_spir_options(["-spir-std=2.0"]) == ["-x", "spir", "-spir-std=2.0"]


def test_a_device_without_spir_or_spirv_gets_a_clear_error(on):
    def app(maker, module):
        return raised(progcache.build, context(), getattr(ProgramSource, maker)("m", "n", module))

    assert "lacks the cl_khr_spir" in on("pocl7").call(app, "from_spir", spir(kernel_of(1)))
    assert "does not take" in on("pocl").call(app, "from_spirv", spirv(kernel_of(1)))


@pytest.mark.parametrize("driver", ["intel", "pocl7"])
def test_spirv_is_cached_with_its_constants_through_either_door(on, driver):
    machine, module = on(driver), spirv(WITH_CONSTANT)

    def app():
        def explicit(constants):
            return progcache.build(context(), ProgramSource.from_spirv("m", "n", module, constants))

        def through_the_hook(number):
            progcache.install()
            program = cl.Program(context(), module)
            program._get_prg().set_specialization_constant(7, np.int32(number))
            return program.build()

        programs = [explicit(None), explicit({7: np.int32(20)}), *map(through_the_hook, (30, 40))]
        results = [seen(program) for program in programs]
        flush()
        return results

    reasons = ("first-seen", "source-changed") * 2
    values = (1, 20, 30, 40)
    assert machine.call(app) == [(v, f"miss {r}") for v, r in zip(values, reasons, strict=True)]
    assert machine.call(app) == [(v, "hit") for v in values]


def test_constants_are_not_cached_on_a_driver_that_was_not_seen_to_keep_them(on):
    def app():
        from progcache import drivers

        drivers.ROWS = (drivers.INTEL_CPU._replace(tried=("il",)),)
        return [seen(build_with_constant(number)) for number in (42, 42, None, None)]

    found = on("intel").call(app)
    assert found == [(42, "bypass untried")] * 2 + [(1, "miss first-seen"), (1, "hit")]


def test_what_is_not_spirv_is_refused_at_once():
    with pytest.raises(progcache.Error, match="magic number"):
        ProgramSource.from_spirv("m", "n", b"text")
    with pytest.raises(progcache.Error, match="numpy scalar"):
        ProgramSource.from_spirv("m", "n", b"\x03\x02\x23\x07", {1: 3})


def test_built_in_kernels_build_as_they_do_without_us(pocl):
    """Some of PoCL's packages lack the file to build them from, and then both ways must fail."""

    def app():
        def from_builtin(names):
            return progcache.build(context(), ProgramSource.from_builtin("m", "n", names))

        def plain(names):
            raw = cl._cl._Program.create_with_built_in_kernels(context(), context().devices, names)
            return cl.Program(raw).build()

        def kernels_or_error_code(build):
            try:
                return [kernel.function_name for kernel in build("pocl.add.i8").all_kernels()]
            except cl.Error as error:
                return error.code

        offered = progcache.DeviceInfo.default().built_in_kernels
        both = list(map(kernels_or_error_code, (plain, from_builtin)))
        return offered, both, raised(from_builtin, "absent")

    offered, (without_us, with_us), unknown = pocl.call(app)
    assert "pocl.add.i8" in offered and with_us == without_us
    assert "no built-in kernel absent" in unknown and "pocl.add.i8" in unknown
