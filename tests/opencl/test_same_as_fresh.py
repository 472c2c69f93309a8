"""A hit cannot be told from a fresh build."""

import gc
import re
from functools import partial
from importlib.util import find_spec

import numpy as np
import pyopencl as cl
import pytest

import progcache
from tests.harness import need
from tests.inside import build, context, flush, hooked, kernel_of, raised, seen, status

RICH = """
#warning careful
typedef struct { int a; float b; } pair;
__kernel __attribute__((reqd_work_group_size(4, 1, 1))) __attribute__((vec_type_hint(int)))
void tiled(__global const int *restrict in, __global volatile int *out, pair p, float4 f) {
    __local int tile[64];
    tile[get_local_id(0)] = in[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = tile[3 - get_local_id(0)] + p.a + f.x;
}
__kernel void scratch(__local float *area, __constant float *c, __global float *out) {
    area[0] = c[0];
    out[0] = area[0];
}
__kernel void k(__global int *out) { *out = 3; }
"""


def ask_everything(door, options):
    def answers(names, ask, *arguments):
        found = {}
        for name in filter(str.isupper, dir(names)):
            # Not comparable between processes, or the binary itself.
            if name not in ("REFERENCE_COUNT", "PROGRAM", "BINARIES", "BINARY_SIZES"):
                try:
                    answer = ask(*arguments, getattr(names, name))
                except cl.Error as error:
                    answer = (type(error).__name__, error.code)
                except (UnicodeDecodeError, RuntimeError):  # the second from older pyopencl
                    answer = "not text"
                mine = answer in (context(), context().devices)
                found[name] = "this context's" if mine else ascii(answer)
        return found

    def about(kernel, orphaned=False):
        count = range(kernel.num_args + 1)
        return {
            "info": answers(cl.kernel_info, kernel.get_info),
            "group": answers(
                cl.kernel_work_group_info, lambda query: kernel.get_work_group_info(query, device)
            ),
            "attributes": raised(lambda: kernel.attributes),
            "source": orphaned or kernel.program.source,  # Intel refuses this for an orphan
            **{f"arg {i}": answers(cl.kernel_arg_info, kernel.get_arg_info, i) for i in count},
        }

    device = context().devices[0]
    program = door(RICH, options) if door else cl.Program(context(), RICH).build(options)
    found = {
        "program": answers(cl.program_info, program.get_info),
        "build": answers(cl.program_build_info, program.get_build_info, device),
        "source": program.source,
        "names": sorted(program.kernel_names.split(";")),
        "by attribute": about(program.tiled),
        "by name": about(cl.Kernel(program, "scratch")),
        "all": {kernel.function_name: about(kernel) for kernel in program.all_kernels()},
        "unknown kernel": raised(cl.Kernel, program, "absent"),
        "from its handle": cl.Program.from_int_ptr(program.int_ptr).source,
    }
    result = seen(program)
    orphan = cl.Kernel(program, "tiled")
    del program
    gc.collect()
    return result, found | {"kernel that outlives its program": about(orphan, True)}


def flattened(tree, path=""):
    if not isinstance(tree, dict):
        return {path: tree}
    return {k: v for name in tree for k, v in flattened(tree[name], f"{path}/{name}").items()}


@pytest.mark.core
def test_every_query_has_the_source_builds_answer(each):
    def app(cached):
        variants = ("", "-cl-kernel-arg-info")
        results = [ask_everything(hooked if cached else None, options) for options in variants]
        flush()
        return results

    def comparable(found):
        # PoCL's logs name a temporary file, and rusticl lists kernels in a random order.
        same = {k: re.sub(r"\S*tempfile\S*", "", str(v)) for k, v in flattened(found).items()}
        if each.driver.name == "rusticl":
            del same["/program/KERNEL_NAMES"]
        if each.driver.name == "nvidia":  # it fills only half of this answer's bytes
            del same["/build/GLOBAL_VARIABLE_TOTAL_SIZE"]
        if each.driver.name == "oclgrind":  # its attributes are garbage, even from source
            same = {k: v for k, v in same.items() if "attributes" not in k.lower()}
        return same

    plain = each.call(app, False, env={"PYOPENCL_NO_CACHE": 1})
    each.empty_driver_caches()
    misses = each.call(app, True)
    each.empty_driver_caches()
    hits = each.call(app, True)
    for (_, fresh), (missed, miss), (was_hit, hit) in zip(plain, misses, hits, strict=True):
        assert (missed[0], was_hit) == (3, (3, "hit"))
        assert comparable(miss) == comparable(fresh)
        assert comparable(hit) == comparable(fresh)


def test_the_kernels_of_an_object_and_of_a_library(each):
    def answers(program):
        queries = (cl.program_info.NUM_KERNELS, cl.program_info.KERNEL_NAMES)
        calls = [partial(program.get_info, query) for query in queries]
        if driver != "intel":  # which crashes, also without the cache
            calls += [lambda: len(program.all_kernels()), lambda: cl.Kernel(program, "k").num_args]
        return [raised(call) or call() for call in calls]

    def app(cached):
        if cached:
            progcache.install()
        compiled = cl.Program(context(), kernel_of(1)).compile()
        library = cl.link_program(context(), [compiled], ["-create-library"])
        return [*map(answers, (compiled, library))], [*map(status, (compiled, library))]

    driver = each.driver.name
    fresh, _ = each.call(app, False)
    assert each.call(app, True) == (fresh, ["miss first-seen"] * 2)
    assert each.call(app, True) == (fresh, ["hit"] * 2)


def test_handles_binaries_and_unloading_the_compiler_work_on_a_hit(each):
    each.build(kernel_of(5))

    def app():
        program = build(kernel_of(5))
        before = program.reference_count
        retained = cl.Program.from_int_ptr(program.int_ptr, retain=True)
        counts = [program.reference_count - before]
        through_handle = seen(retained)
        del retained
        gc.collect()
        counts.append(program.reference_count - before)
        copy = cl.Program(context(), context().devices, program.binaries).build()
        # rusticl has no such call, for any program.
        raised(cl.unload_platform_compiler, context().devices[0].platform)
        return counts, through_handle, seen(copy), seen(program), seen(build(kernel_of(5)))

    assert each.call(app) == ([1, 0], (5, "hit"), (5, None), (5, "hit"), (5, "hit"))


def test_a_reused_handle_answers_for_its_own_program(major):
    major.build(kernel_of(1))

    def app():
        sources = set()
        for _ in range(30):
            build(kernel_of(1))
            other = cl.Program(context(), kernel_of(2))
            sources.add((other.source, status(other)))
        return sources

    assert major.call(app) == {(kernel_of(2), None)}


def test_dropped_contexts_are_not_kept_alive(each):
    each.build(kernel_of(1))

    def app():
        gc.disable()
        source, counts = progcache.ProgramSource("test", "k", kernel_of(1)), set()
        for _ in range(8):
            fresh = cl.Context(context().devices)
            before = fresh.reference_count
            program = progcache.build(fresh, source)
            result = (status(program), program.context == fresh, program.k.num_args)
            del program
            counts.add((*result, fresh.reference_count - before))
        from progcache.opencl import programs

        return counts, len(programs._by_handle)

    assert each.call(app) == ({("hit", True, 1, 0)}, 0)


def test_kernels_of_other_programs_are_left_alone(major):
    def app():
        build(kernel_of(1))
        orphan = cl.Kernel(cl.Program(context(), kernel_of(2)).build(), "k")
        gc.collect()
        query = cl.kernel_work_group_info.PREFERRED_WORK_GROUP_SIZE_MULTIPLE
        return orphan.get_work_group_info(query, context().devices[0])

    assert major.call(app) >= 1


@pytest.mark.slow
def test_pyfai_sigma_clip_on_a_hit(on):
    need(find_spec("pyFAI"), "pyFAI")
    machine = on("pocl7")

    def app():
        from pyFAI.detectors import Detector
        from pyFAI.integrator.azimuthal import AzimuthalIntegrator
        from pyFAI.opencl.azim_csr import OCL_CSR_Integrator

        progcache.install()
        files = OCL_CSR_Integrator.kernel_files  # with medfilt, the binary takes many minutes
        OCL_CSR_Integrator.kernel_files = [name for name in files if "medfilt" not in name]
        detector = Detector(1e-4, 1e-4, max_shape=(32, 32))
        integrator = AzimuthalIntegrator(dist=0.1, detector=detector, wavelength=1e-10)
        image = np.random.default_rng(0).poisson(100, detector.shape).astype(np.float32)
        method = ("no", "csr", "opencl", (0, 0))
        result = integrator.sigma_clip(image, npt=10, method=method, error_model="poisson")
        flush()
        return result.method.impl_lower, result.intensity.tolist()

    fresh = machine.call(app)
    misses, entries = machine.stats("misses", "entries")
    assert machine.call(app) == fresh and fresh[0] == "opencl"
    assert machine.stats("misses", "failed", "bypasses") == (misses, 0, 0) and entries
