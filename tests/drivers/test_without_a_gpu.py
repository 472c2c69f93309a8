"""GPU drivers on a machine without the GPU. They compute nothing, so these tests compare the
statuses, the answers and the binaries of a hit with those of a plain build."""

import json
import sys

import pyopencl as cl
import pytest

import progcache
from tests.conftest import WITHOUT_GPU
from tests.inside import (
    INCLUDING,
    build,
    build_with_constant,
    context,
    hooked,
    kernel_of,
    raised,
    seen,
    status,
)
from tests.release import history
from tools.alike import sequences
from tools.alike.trial import Trial
from tools.machine import ROOT


@pytest.fixture(params=WITHOUT_GPU)
def gpu(request, on):
    return on(request.param, PROGCACHE_BACKGROUND=0)


def statuses(machine, *environments):
    return [machine.call(lambda: status(build(kernel_of(1))), env=each) for each in environments]


@pytest.mark.parametrize(
    "seeds", [range(0, 4, 2), pytest.param(range(4, 20, 2), marks=pytest.mark.repeat)]
)
@pytest.mark.slow
def test_generated_sequences_answer_alike(gpu, seeds):
    """Only the layer's door can choose a device that is offline."""
    trial = Trial(gpu.driver)
    for seed in seeds:
        assert trial.differences(sequences.drawn(seed))[1] == [], seed
    assert trial.counts["hits"]


def test_errors_name_the_users_file_and_programs_with_variables_are_not_shared(gpu):
    gpu.write("kernels/bad.cl", "\nnonsense x;")
    gpu.write("kernels/plain.cl", kernel_of(1))
    gpu.write("kernels/counts.cl", "__global int n;" + kernel_of("++n"))

    def app(takes_variables):
        def programs(name, options):
            kernels = [cache.kernels(context(), name, options)["k"] for _ in range(2)]
            return len({kernel.program.int_ptr for kernel in kernels})

        cache = progcache.default_cache()
        cache.registry.add_directory("m", "kernels")
        counts = programs("m/counts", "-cl-std=CL2.0") if takes_variables else None
        return raised(cache.build, context(), "m/bad"), programs("m/plain", ""), counts

    takes_variables = gpu.driver.name != "radeon"  # Mesa aborts in their build, also without us
    error, plain_programs, counting_programs = gpu.call(app, takes_variables)
    assert "kernels/bad.cl:2:1" in error and plain_programs == 1
    assert counting_programs == 2 or not takes_variables
    assert len(gpu.json("list", "m/plain")["entries"]) == 1


def test_only_what_has_computed_on_a_driver_is_cached_on_it(gpu):
    def app():
        progcache.install()
        compiled = cl.Program(context(), kernel_of(1)).compile()
        programs = [compiled, cl.link_program(context(), [compiled])]
        if takes_variables:
            programs.append(build("__global int n;" + kernel_of("++n"), "-cl-std=CL2.0"))
        if "SPIR-V" in context().devices[0].il_version:
            programs.append(build_with_constant(42))
        return [status(program).partition(" ")[::2] for program in programs]

    takes_variables = gpu.driver.name != "radeon"  # Mesa aborts in their build, also without us
    assert set(gpu.call(app)) == {("bypass", "untried")}
    assert gpu.stats("entries") == (0,)


def test_a_hit_has_the_binary_of_its_source_and_an_edited_header_another(gpu):
    def app(door):
        program = door(INCLUDING, "-I inc")
        return status(program), program.binaries[0]

    def fresh(code, options):
        return cl.Program(context(), code).build(options, cache_dir=False)

    binaries = []
    for number in (1111, 2222):
        gpu.write("inc/v.h", f"#define V {number}\n")
        (first, made), (second, loaded) = gpu.call(app, hooked), gpu.call(app, hooked)
        assert (first.split()[0], second) == ("miss", "hit")
        gpu.empty_driver_caches()
        # The option that progcache adds is in the binary, so only the constant can be compared.
        constant = number.to_bytes(4, "little")
        assert (
            loaded == made and loaded.count(constant) == gpu.call(app, fresh)[1].count(constant) > 0
        )
        binaries.append(loaded)
    assert (1111).to_bytes(4, "little") not in binaries[1]


@pytest.mark.parametrize("driver", [name for name in WITHOUT_GPU if name != "intel-gpu"])
def test_a_variable_of_the_driver_counts_and_a_strangers_does_not(on, driver):
    own = {"rocm": {"GPU_ENABLE_WAVE32_MODE": 0}, "radeon": {"radeonsi_force_use_fma32": "true"}}
    strangers = {"GPU_COUNT": 4, "MESA_DIR": "/opt/stars", "LP_COLOR": "red", "HSA_TOKEN": "x"}
    found = statuses(on(driver), {}, strangers, own[driver])
    assert found == ["miss first-seen", "hit", "miss variable-changed"]


@pytest.mark.parametrize("driver", [name for name in WITHOUT_GPU if name == "rocm"])
def test_a_header_in_cpath_is_followed(on, driver):
    machine = on(driver, CPATH="elsewhere", PROGCACHE_BACKGROUND=0)
    found = []
    for number in (1, 1, 2):
        machine.write("elsewhere/v.h", f"#define V {number}\n")
        found.append(machine.call(lambda: status(build(INCLUDING))))
    assert found == ["miss first-seen", "hit", "miss header-changed"]


@pytest.mark.parametrize("driver", [name for name in WITHOUT_GPU if name == "rocm"])
@pytest.mark.parametrize("variable", ["AMD_COMGR_CACHE_DIR", "AMD_COMGR_REDIRECT_LOGS"])
def test_a_path_that_rocm_only_writes_to_is_no_bypass(on, driver, variable, tmp_path):
    setting = {variable: tmp_path / "there"}
    assert statuses(on(driver), setting, setting) == ["miss first-seen", "hit"]


@pytest.mark.slow
def test_intels_debug_keys_and_their_file_count_and_strangers_do_not(on):
    machine = on("intel-gpu")
    strangers = {"NEO4J_PASSWORD": "hunter2", "NEO_API_KEY": "hunter2", "DbPassword": "hunter2"}
    keys = [{"ForceLargeGrfCompilationMode": 1}, {"DisableStatelessToStatefulOptimization": 1}]
    found = statuses(machine, strangers, {}, *keys)
    assert found == ["miss first-seen", "hit", *["miss variable-changed"] * 2]
    # With this file, the driver reads no debug key from the environment.
    simulated = "SetCommandStreamReceiver = 1\nProductFamilyOverride = tgllp\n"
    machine.write("igdrcl.config", simulated + "ForceLargeGrfCompilationMode = 1\n")
    assert statuses(machine, {}, {}) == ["miss variable-changed", "hit"]
    machine.write("igdrcl.config", simulated + "InjectApiBuildOptions = -Iinc\n")
    assert statuses(machine, {}) == ["bypass opaque-setting"]


def test_intels_gpus_of_one_name_have_keys_of_their_own(on):
    def identity():
        import progcache

        return progcache.DeviceInfo.of(context().devices[0]).identity

    machine = on("intel-gpu", OverrideDeviceName="Iris")
    one, other = (
        machine.call(identity, env={"ProductFamilyOverride": f}) for f in ("tgllp", "dg2")
    )
    assert one["device"] == other["device"] == "Iris"
    assert (one["IP version"], other["IP version"]) == ("0xc0000", "0xc0701")


@pytest.mark.parametrize("release", [history.SIGNING, history.LAST])
def test_what_a_release_stored_for_intels_gpu_is_rebuilt(on, releases, release):
    machine = on("intel-gpu")
    old = history.importing_from(releases[release], machine)
    first, second, third = statuses(machine, old, {}, {})
    assert (first, second.split()[0], third) == ("miss first-seen", "miss", "hit")
    if release == history.LAST:
        assert second == "miss old-entry"


def test_a_mistake_of_intels_own_cache_is_not_stored(on):
    def app():
        query = cl.kernel_sub_group_info.MAX_SUB_GROUP_SIZE_FOR_NDRANGE
        kernel = cl.Kernel(build(kernel_of(1)), "k")
        return kernel.get_sub_group_info(context().devices[0], query, (64,))

    machine = on("intel-gpu")
    (machine.work / "cl_cache").mkdir()  # this turns the driver's cache on
    assert machine.call(app, env={"IGC_ForceOCLSIMDWidth": 8}) == 8
    assert any((machine.work / "cl_cache").iterdir())
    assert [machine.call(app) for _ in range(2)] == [32, 32]


def test_what_only_newer_versions_of_intels_driver_read_is_in_the_key(on):
    machine = on("intel-gpu")
    found = statuses(machine, {}, {"ONEAPI_PVC_SEND_WAR_WA": 0})
    machine.write("neo.config", "ForceLargeGrfCompilationMode = 1\n")
    found += statuses(machine, {}, {})
    assert found == ["miss first-seen", "miss variable-changed", "miss variable-changed", "hit"]


@pytest.mark.parametrize("driver", [name for name in WITHOUT_GPU if name == "radeon"])
def test_mesas_binary_lacks_the_specialization_constants(on, driver):
    """The Mesa that drives a Radeon also computes on the CPU."""
    machine = on(driver, RUSTICL_ENABLE="llvmpipe", LD_PRELOAD=None)
    found = [machine.call(lambda: seen(build_with_constant(42))) for _ in range(2)]
    assert found == [(42, "bypass untried")] * 2


def test_a_driver_without_a_device_is_passed_over(on, tmp_path):
    """Debian names the file of Intel's GPU driver as Intel names that of its CPU runtime."""
    (tmp_path / "intel.icd").write_text(on("intel-gpu").driver.library)
    ask = (
        "import json, pathlib, sys; from tools import drivers, prepare\n"
        "drivers.SYSTEM_VENDORS, drivers.PREFIX = pathlib.Path(sys.argv[1]), sys.argv[1]\n"
        "print(json.dumps(['intel' in drivers.present(), prepare.sees_a_device()]))"
    )
    said = on().python(
        "-c", ask, tmp_path, python=sys.executable, cwd=ROOT, env={"OCL_ICD_VENDORS": tmp_path}
    )
    assert json.loads(said.stdout) == [False, False]
