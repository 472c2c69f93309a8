"""Machine code made from NVIDIA's PTX."""

import ctypes
import subprocess

import numpy as np
import pyopencl as cl
import pytest

import progcache
from progcache.worker.nvidia import linker_options
from tests.inside import build, context, flush, kernel_of, status, value
from tools import drivers

ELF = b"\x7fELF"
SERIES = """
__kernel void series(__global float *x) {
    __local float tile[64];
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    float v = tile[63 - get_local_id(0)], sum = 0;
    for (int i = 1; i < 30; i++) sum += sin(v * i) * v + pow(v, 1.0f / i) / sqrt(v + i);
    x[get_global_id(0)] = sum + v * 1e-39f;
}"""


@pytest.fixture
def gpu(on):
    if "nvidia" not in drivers.present():
        pytest.skip("no NVIDIA GPU")
    return on("nvidia")


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (b"-DA=-1 -I dir -cl-fast-relaxed-math", {}),
        (b"-cl-nv-maxrregcount=32 -cl-nv-opt-level=1", {0: 32, 7: 1}),
        (b"-cl-opt-disable", None),
        (b"-cl-nv-maxrregcount 32", None),
    ],
)
def test_options_reach_the_linker_or_rule_it_out(options, settings):
    assert linker_options(options) == settings


@pytest.mark.parametrize(
    "options",
    [
        *("", "-cl-fast-relaxed-math", "-cl-mad-enable -cl-denorms-are-zero"),
        *("-cl-fp32-correctly-rounded-divide-sqrt", "-cl-nv-maxrregcount=24"),
        *("-cl-nv-opt-level=0", "-cl-opt-disable"),
    ],
)
def test_machine_code_computes_the_same_bits(gpu, options):
    def app(options):
        program, queue = build(SERIES, options), cl.CommandQueue(context())
        values = np.linspace(0, 50, 4096, dtype=np.float32)
        buffer = cl.Buffer(context(), cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        program.series(queue, values.shape, (64,), buffer)
        cl.enqueue_copy(queue, values, buffer)
        flush()
        return status(program), values.tobytes()

    def driver_has_compiled_it():
        files = (path for path in (gpu.home / "caches" / "cuda").rglob("*") if path.is_file())
        return any(b"series" in path.read_bytes() for path in files)

    _, fresh = gpu.call(app, options)
    ((ptx, code),) = gpu.sql("SELECT vendor_binary, machine_code FROM binaries")
    assert b".entry series" in ptx
    assert code.startswith(ELF)
    assert driver_has_compiled_it()
    gpu.empty_driver_caches()
    assert gpu.call(app, options) == ("hit", fresh)
    assert not driver_has_compiled_it()


def test_the_compute_mode_is_read_without_a_context(gpu):
    def app():
        from progcache.worker import nvidia

        name = cl.get_platforms()[0].get_devices()[0].name
        exclusive, active = nvidia.is_exclusive(name), ctypes.c_int(1)
        for device in nvidia._devices(name):
            flags = ctypes.byref(ctypes.c_uint())
            nvidia._call("cuDevicePrimaryCtxGetState", device, flags, ctypes.byref(active))
        return exclusive, active.value

    mode = subprocess.check_output(["nvidia-smi", "--query-gpu=compute_mode", "--format=csv"])
    assert gpu.call(app) == (b"Default" not in mode, 0)


def test_options_of_the_last_compiler_stage_are_kept(gpu):
    def app():
        for options in ("", "-cl-nv-maxrregcount=24", "-cl-nv-opt-level=0"):
            build(SERIES, options)
        flush()

    def from_the_source_build():
        from progcache.worker.nvidia import redirect_cache, take_cubin

        redirect_cache("cuda")
        program = cl.Program(context(), SERIES).build("-cl-nv-maxrregcount=24 -cl-kernel-arg-info")
        return take_cubin(program.binaries[0])

    gpu.call(app)
    codes = {code for (code,) in gpu.sql("SELECT machine_code FROM binaries")}
    assert len(codes) == 3 and gpu.call(from_the_source_build) in codes


def test_the_linker_serves_where_the_drivers_cache_cannot_be_read(gpu):
    def app():
        from progcache.core import compilation
        from progcache.core.faults import Faults
        from progcache.core.lookup import Lookup
        from progcache.opencl import programs
        from progcache.worker import nvidia

        code = "__kernel void k(__global int *out) { *out = 36 / (long)(*out * 0.0 + 9); }"
        built = programs.built_of(build(code))
        compiler, keys = built.compiler, built.result.keys
        store = progcache.default_cache().backend.flow().miss_path.store
        entry = store.reader.fetch(keys[0].digest)
        codes = nvidia.machine_codes(context().devices[0].name, entry.binary, b"")
        entry = compilation.with_machine_code(compiler.build(), compiler, entry, "key", codes)
        lookup = Lookup(compiler.build(), compiler, Faults(strict=True).guard(), store.scans)
        hit = lookup.search(keys, [("local", lambda _: entry._replace(binary=b"junk"))])
        program = programs.deliver(programs.Built(compiler, hit), None, None)
        names = [kernel.function_name for kernel in program.all_kernels()]
        return entry.machine_code[:4], value(program), names, program.num_kernels

    assert gpu.call(app, env={"PROGCACHE_BACKGROUND": 0}) == (ELF, 4, ["k"], 1)


@pytest.mark.parametrize(
    ("refused", "expected"),
    [(["machine_code"], "hit"), (["machine_code", "binary"], "miss refused")],
)
def test_refused_machine_code_falls_back_to_ptx_and_then_to_source(gpu, refused, expected):
    def spoil(fields):
        store = progcache.default_cache().backend.flow().miss_path.store
        (key,) = (listed.key for listed in store.catalog.queries.listing())
        entry = store.reader.fetch(key)._replace(**dict.fromkeys(fields, b"junk")).sealed(key)
        with store.writing() as connection:
            connection.execute(
                "UPDATE binaries SET checksum = ?, vendor_binary = ?, machine_code = ?",
                (entry.checksum, entry.binary, entry.machine_code),
            )

    gpu.build(kernel_of(4))
    gpu.call(spoil, refused)
    assert gpu.build(kernel_of(4)) == (4, expected)
    assert gpu.build(kernel_of(4)) == (4, "hit")
