"""What is known about each driver: the variables and files that it reads, and its oddities.

`Driver` has the columns, and each driver is one row. The functions at the end find a library's
row, pick out the drivers' variables, and hide values that may be secrets.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from progcache.unpatched import os

LOADER_VARIABLES = ("OCL_ICD_", "OPENCL_VENDOR_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
LIBRARY_VARIABLE = "_PROGCACHE_DRIVER"  # tells a builder which library the program had loaded


Feature = Literal["il", "constants", "variables", "links"]

# A driver without a row has every variable in its key, but for these names and prefixes. Shells,
# terminals, schedulers, Python and our worker set them, and their values differ from run to run.
_PASSING_NAMES = (
    "_ PWD OLDPWD SHLVL HOSTNAME TERM COLUMNS LINES LC_CTYPE WINDOW WINDOWID STY GPG_TTY JOB_ID "
    "INVOCATION_ID JOURNAL_STREAM SYSTEMD_EXEC_PID DBUS_SESSION_BUS_ADDRESS PYOPENCL_HOME"
)
_PASSING_PREFIXES = (
    *("SSH_", "TMUX", "TERM_", "XDG_SESSION_", "GNOME_TERMINAL_", "KONSOLE_", "VSCODE_"),
    *("SLURM_", "PBS_", "LSB_", "SGE_", "OMPI_", "PMI_", "PMIX_", "GITHUB_", "RUNNER_", "CI_"),
    *("PYTHON", "PYTEST_", "PROGCACHE_", "_PROGCACHE_", "OCL_ICD_", "OPENCL_LAYER", "CUDA_CACHE_"),
)


class Driver(NamedTuple):
    """One driver's row. tests/drivers traces what the driver reads, and checks the row by that."""

    family: str
    libraries: tuple[str, ...] = ()  # how its library's name begins, in lower case and after "lib"

    # What is cached besides plain builds of text: SPIR or SPIR-V, specialization constants,
    # program-scope variables, and objects with their links. The last three need a test that
    # computes with a hit.
    tried: tuple[Feature, ...] = ("il",)

    # The environment variables that may change the compiled code. Names are joined by blanks.
    prefixes: tuple[str, ...] = ()  # any variable with one of these prefixes is the driver's
    harmless: str = ""  # these leave the code alone; tools/alike/variables.py tries their values
    addresses: tuple[str, ...] = ()  # prefixes of variables whose slashes lead to no input file
    variables: str = ""  # whole names; their values hold no secret, so they may be shown
    option_variables: str = ""  # the driver adds their values to the build options
    opaque_variables: str = ""  # these make the driver read or run other files: a bypass
    debug_switch: str = ""  # if this is set, the driver reads hundreds more, named in its library
    has_coded_variables: bool = False  # the driver reads variables named CUDA_<hexadecimal number>

    # The files that may change the code.
    settings_files: tuple[str, ...] = ()  # looked for in the working directory and beside it
    default_settings: tuple[bytes, ...] = ()  # how the lines of the shipped settings file end
    opaque_files: tuple[str, ...] = ()  # if one of these exists, builds are bypasses
    late_libraries: tuple[str, ...] = ()  # compiler libraries that are loaded, not linked to
    own_files: tuple[str, ...] = ()  # its headers and built-ins, relative to its libraries' folders

    # Where the driver looks for a header, besides -I and the working directory. See `include_dirs`.
    system_dirs: tuple[str, ...] = ()
    directory_variables: str = ""  # variables that list more such folders
    searches_own_folders: bool = False  # its own headers' folders have more than `own_files`
    implicit_headers: tuple[str, ...] = ()  # read in every build; a user's file of that name wins

    # The variable that moves the driver's own cache, and its default folder under ~/.cache.
    own_cache: tuple[str, str] | None = None
    # Such a cache is taken to overlook everything, so a source build gets a digest as an option.
    may_have_own_cache: bool = True

    # Raise this when a mended fault may have spoilt the driver's entries. Older ones are rebuilt.
    revision: int = 0

    export_bytes: int = 0  # the memory that it takes, unchecked, to hand out any binary
    binary_is_free: bool = True  # if not, an executable's binary is taken late
    hides_arguments: bool = False  # gives argument info only with -cl-kernel-arg-info
    has_own_index_error: bool = False  # for an argument too many; it then calls no error callback
    null_options_show_arguments: bool = False  # also gives argument info for NULL options, not ""
    tidies_options: bool = False  # reports the build options with different blanks
    keeps_equal_build: bool = False  # ignores a second build with equal options and constants
    compiles_with_kernels: bool = False  # though it refuses a build while kernels exist
    # What of one build shows in the next build of the same handle. Each includes those before it.
    rebuild_remembers: Literal["nothing", "errors", "logs", "kernels"] = "logs"
    loaded_objects_differ: bool = False  # so a link that misses must build its inputs from source
    makes_machine_code: bool = False  # compiles a loaded binary further; the entry keeps the result
    may_be_exclusive: bool = False  # a GPU can be set to admit one process at a time
    refuses_at_build: bool = False  # rejects a bad binary at the build, not at program creation
    binary_is_source: bool = False  # the binary only wraps the source, so nothing is cached
    crashes_on_profile: bool = False  # asking a device for its profile may crash; ask the platform
    is_thread_safe: bool = True  # if not, `submit` and `warm` do their work on the caller's thread
    fatal_in_links: bytes = b""  # a linked kernel whose binary names this cannot be created
    has_ip_version: bool = False  # reports an IP version, which tells apart GPUs of one name
    source_name: str = r"input\.cl"  # a regular expression for what its messages call the source
    # What shows a program's program-scope variables: their total size, as the driver reports it;
    # that size, though it includes constants; or only the PTX, as the size is always 0.
    variables_show_in: Literal["size", "size with constants", "ptx"] = "size"

    @property
    def named_variables(self) -> list[str]:
        return f"{self.variables} {self.option_variables} {self.opaque_variables}".split()

    def code_variables(
        self, environment: Mapping[str, str], is_in_library: Callable[[str], bool] = lambda _: True
    ) -> dict[str, str]:
        """Returns the variables that may change the compiled code."""
        named, harmless = _as_spelled(self.named_variables), _as_spelled(self.harmless.split())
        if self is UNKNOWN:
            harmless = {name for name in environment if name.startswith(_PASSING_PREFIXES)}
            harmless.update(_PASSING_NAMES.split())
        debugs = self.debug_switch and any(name.endswith(self.debug_switch) for name in environment)
        return {
            name: environment[name]
            for name in environment
            if name not in harmless
            and (
                name in named
                or name.startswith(self.prefixes)
                or (debugs and _is_camel_case(key := _unprefixed(name)) and is_in_library(key))
                or (self.has_coded_variables and _is_coded(name))
            )
        }

    def loader_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Returns the variables that a worker needs to find this driver, its headers and cache."""
        wanted = _as_spelled(f"{self.harmless} {self.directory_variables}".split())
        found = {
            name: value
            for name, value in environment.items()
            if name in wanted or name.startswith(LOADER_VARIABLES)
        }
        if self.own_cache:
            found[self.own_cache[0]] = self.own_cache_folder(environment)
        return found

    def include_dirs(self, environment: Mapping[str, str]) -> tuple[str, ...]:
        """Lists the folders that the driver searches for headers without being told to.

        A relative path starts at the working directory. * is a folder that the driver makes up.
        """
        listed = (environment.get(name, "") for name in self.directory_variables.split())
        places = {
            "cache": self.own_cache_folder(environment),
            "caches": os.path.dirname(self.own_cache_folder(environment)),
            "tmp": environment.get("TMPDIR") or environment.get("TMP") or "/tmp",
        }
        return (
            *(directory.format_map(places) for directory in self.system_dirs),
            *(directory for each in listed for directory in each.split(os.pathsep) if directory),
        )

    def own_cache_folder(self, environment: Mapping[str, str]) -> str:
        if not self.own_cache:
            return ""
        home = environment.get("HOME")
        caches = environment.get("XDG_CACHE_HOME") or (f"{home}/.cache" if home else "/tmp")
        return environment.get(self.own_cache[0]) or os.path.join(caches, self.own_cache[1])


def _as_spelled(names: list[str]) -> set[str]:
    """On Windows, os.environ has every name in capitals."""
    return set(map(str.upper, names) if os.name == "nt" else names)


def _unprefixed(name: str) -> str:
    return name.removeprefix("NEO_").removeprefix("OCL_")


def _is_camel_case(name: str) -> bool:
    return name.isalnum() and name[0].isupper() and not name.isupper()


def _is_coded(name: str) -> bool:
    return name.startswith("CUDA_") and len(name) >= 13 and not name[5:].strip("0123456789abcdef")


VARIABLE = "variable "  # the prefix of a variable's name among a key's ingredients
HIDDEN = "(hidden)"

# Where clang looks unless it is told otherwise. With no folder of its own, it takes ./include.
_CLANG_DIRS = ("/usr/local/include", "/usr/include", "include")

POCL = Driver(
    "pocl",
    libraries=("pocl",),
    tried=("il", "constants", "variables", "links"),
    prefixes=("POCL_",),
    harmless="POCL_CACHE_DIR POCL_KERNEL_CACHE POCL_DEVICES POCL_MEMORY_LIMIT POCL_DEBUG "
    "POCL_TRACING POCL_TRACING_OPT POCL_TRACING_FILTER POCL_AFFINITY POCL_MAX_COMPUTE_UNITS "
    "POCL_MAX_PTHREAD_COUNT POCL_PTHREAD_MIN_THREADS POCL_CPU_MAX_CU_COUNT POCL_CPU_MIN_CU_COUNT",
    addresses=("POCL_REMOTE",),
    variables="POCL_WORK_GROUP_SPECIALIZATION POCL_WORK_GROUP_METHOD POCL_LLVM_CPU_NAME "
    "POCL_WILOOPS_MAX_UNROLL_COUNT POCL_MAX_WORK_GROUP_SIZE POCL_KERNELLIB_NAME "
    "POCL_CPU_LOCAL_MEM_SIZE POCL_VECTORIZER_REMARKS POCL_LEAVE_KERNEL_COMPILER_TEMP_FILES "
    "POCL_SIGFPE_HANDLER POCL_IGNORE_CL_STD POCL_OFFLINE_COMPILE POCL_VERBOSE",
    option_variables="POCL_EXTRA_BUILD_FLAGS",
    opaque_variables="POCL_BUILDING POCL_BITCODE_FINALIZER POCL_PATH_CLANG POCL_ARGS_CLANG "
    "POCL_DISCOVERY",
    own_files=(
        *("../share/pocl/include/*.h", "../share/pocl/kernel-*.bc", "pocl/libpocl-devices-*.so"),
        *("../../share/pocl/include/*.h", "../../share/pocl/kernel-*.bc"),
        "../../pocl_binary_distribution/.libs/share/pocl/include/*.h",  # of pyopencl[pocl]
        "../../pocl_binary_distribution/.libs/share/pocl/kernel-*.bc",
    ),
    # It writes the source to the top of its cache, and embedded headers to a folder in there.
    system_dirs=("{cache}", "{cache}/*", "{caches}/uncached"),
    # The code made at a kernel's first launch reaches the binary only through this cache.
    own_cache=("POCL_CACHE_DIR", "pocl/kcache"),
    # Asking for a binary, or only for its size, compiles every kernel again: seconds to hours.
    binary_is_free=False,
    export_bytes=256 << 20,
    hides_arguments=True,
    null_options_show_arguments=True,
    tidies_options=True,
    source_name=r"[^:\n]*/tempfile_\w+\.cl",
    rebuild_remembers="nothing",
)
INTEL_CPU = Driver(
    "intel",
    libraries=("intelocl",),
    tried=("il", "constants", "variables", "links"),
    prefixes=("CL_CONFIG_", "VOLCANO_"),
    harmless="CL_CONFIG_USE_LOGGER CL_CONFIG_USER_LOGGER CL_CONFIG_LOG_FILE CL_CONFIG_TBB_VERSION "
    "CL_CONFIG_TBB_DLL_PATH CL_CONFIG_CPU_FORCE_GLOBAL_MEM_SIZE "
    "CL_CONFIG_CPU_FORCE_MAX_MEM_ALLOC_SIZE",
    variables="CL_CONFIG_CPU_TARGET_ARCH CL_CONFIG_USE_VECTORIZER CL_CONFIG_DEVICES "
    "CL_CONFIG_CPU_VECTORIZER_MODE CL_CONFIG_USE_FAST_RELAXED_MATH "
    "CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE CL_CONFIG_CPU_FORCE_PRIVATE_MEM_SIZE "
    "DISABLE_INFER_AS ICX_S2O NO_OVERRIDE_CLANG_VERSION INTEL_ISA_DISABLE",
    option_variables="OPENCL_PROGRAM_COMPILE_OPTIONS",
    opaque_variables="CL_CONFIG_REPLACE_IR_BEFORE_OPTIMIZER CL_CONFIG_REPLACE_IR_AFTER_OPTIMIZER "
    "CL_CONFIG_LLVM_OPTIONS OCLBACKEND_PLUGINS",
    settings_files=("cl.cfg",),
    default_settings=(
        *(b"_DUMP_BIN=False", b"_DUMP_DISASSEMBLY=False", b"_USE_ITT_API=False"),
        *(b"_USE_VECTORIZER=True", b"_USE_VTUNE=False", b"_USE_TRAPPING=False"),
        *(b"_USE_FAST_RELAXED_MATH=False", b"_STREAMING_ALWAYS=False", b"_TARGET_ARCH=auto"),
    ),
    own_files=("cl*.rtl", "cllibrary*.o", "common_clang*.dll", "cl.cfg"),
    system_dirs=_CLANG_DIRS,
    may_have_own_cache=False,
    has_own_index_error=True,
    keeps_equal_build=True,
    rebuild_remembers="errors",  # after one compile error, every later build fails too
    loaded_objects_differ=True,  # objects loaded from a binary have no argument info
    source_name=r"\d+",
    variables_show_in="size with constants",
)
INTEL_GPU = Driver(
    "intel",
    libraries=("igdrcl",),
    prefixes=("IGC_",),
    # The first two choose a simulated GPU, which reports its model just as a real GPU does.
    harmless="SetCommandStreamReceiver ProductFamilyOverride cl_cache_dir NEO_CACHE_DIR "
    "NEO_CACHE_PERSISTENT NEO_CACHE_MAX_SIZE",
    variables="NEOReadDebugKeys NEO_FP64_EMULATION OverrideDefaultFP64Settings "
    "NEO_OverrideDefaultFP64Settings IGC_EnableDPEmulation ForceLargeGrfCompilationMode "
    "ONEAPI_PVC_SEND_WAR_WA",
    option_variables="InjectApiBuildOptions InjectInternalBuildOptions",
    opaque_variables="IGC_ShaderOverride LoadBinarySipFromFile",
    debug_switch="NEOReadDebugKeys",
    settings_files=("igdrcl.config", "neo.config"),
    opaque_files=("/tmp/IntelIGC/debugFlags/Options.txt",),
    late_libraries=(
        *("libigc.so.1", "libigc.so.2", "libigdfcl.so.1", "libigdfcl.so.2"),
        *("libopencl-clang.so.15", "libopencl-clang2.so.15"),
    ),
    system_dirs=_CLANG_DIRS,
    revision=1,  # earlier entries may have come out of its own cache, which overlooks IGC_*
    has_ip_version=True,
    source_name=r"\d+",
)
NVIDIA = Driver(
    "nvidia",
    libraries=("nvidia-opencl", "nvopencl"),
    tried=("variables", "links"),
    # CUDA_ alone would catch the variables of toolkits, build scripts and container images.
    prefixes=(
        *("NVCL_", "NV_OPENCL_", "__NV_", "__CUDA_", "CUDA_FORCE_", "CUDA_DISABLE_"),
        *("CUDA_ENABLE_", "CUDA_TEST_UNKNOWN_", "CUDA_AMODEL_", "CUDA_MANAGED_"),
    ),
    harmless="CUDA_CACHE_DISABLE CUDA_CACHE_PATH CUDA_CACHE_MAXSIZE CUDA_VISIBLE_DEVICES "
    "CUDA_DEVICE_ORDER CUDA_DEVICE_MAX_CONNECTIONS CUDA_MPS_PIPE_DIRECTORY CUDA_MODULE_LOADING "
    "CUDA_MODULE_DATA_LOADING CUDA_LAUNCH_BLOCKING",
    variables="CUDA_FORCE_PTX_JIT CUDA_DISABLE_PTX_JIT CUDA_FORCE_JIT CUDA_DISABLE_JIT "
    "CUDA_AUTO_BOOST CUDA_MANAGED_FORCE_DEVICE_ALLOC __NV_PRIME_RENDER_OFFLOAD "
    "CUDA_PREFER_FAMILY_CONDITIONAL_BINARY CUDA_GRID_SIZE_COMPAT DISABLE_MERCURY_IMAGE_DCI "
    "FORCE_ENABLE_COOPERATIVE_LAUNCH_PATCH NVVMCCWIZ NVVM_IR_VER_CHK CAN_FINALIZE_DEBUG",
    opaque_variables="CUDA_DEVCODE_PATH CUDA_DEVCODE_CACHE CUDA_AMODEL_DLL",
    has_coded_variables=True,
    opaque_files=("cl_kernel.h.pch",),
    implicit_headers=("cl_kernel.h",),
    late_libraries=("libnvidia-nvvm.so.4", "libnvidia-ptxjitcompiler.so.1", "libcuda.so.1"),
    system_dirs=_CLANG_DIRS,
    # The binary is PTX, which the driver compiles again unless its own cache has the result.
    makes_machine_code=True,
    hides_arguments=True,
    rebuild_remembers="nothing",
    compiles_with_kernels=True,
    fatal_in_links=b"vprintf",  # `clCreateKernel` crashes, and we must create every kernel
    may_be_exclusive=True,
    refuses_at_build=True,
    source_name="<kernel>",
    variables_show_in="ptx",
    has_own_index_error=True,
)
ROCM = Driver(
    "amd",
    libraries=("amdocl",),
    # ROCm reads the whole environment, so these names come from its library, not from a trace.
    prefixes=(
        *("AMD_OCL_", "AMD_COMGR_", "AMD_GPU_FORCE_", "GPU_ENABLE_", "GPU_FORCE_", "GPU_WAVE"),
        *("GPU_MAX_WORKGROUP_SIZE", "GPU_DUMP_", "OCL_CODE_CACHE_"),
    ),
    harmless="GPU_DEVICE_ORDINAL ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES",
    addresses=("AMD_COMGR_CACHE_DIR", "AMD_COMGR_REDIRECT_LOGS"),
    variables="HSA_OVERRIDE_GFX_VERSION HSA_XNACK HSA_ENABLE_SRAMECC HSA_IGNORE_SRAMECC_MISREPORT "
    "AMD_GPU_FORCE_SINGLE_FP_DENORM GPU_MAX_ALLOC_PERCENT GPU_MAX_HEAP_SIZE GPU_MIPMAP "
    "GPU_SINGLE_ALLOC_PERCENT GPU_FORCE_64BIT_PTR GPU_USE_SYNC_OBJECTS GPU_MAX_WORKGROUP_SIZE "
    "GPU_ENABLE_WAVE32_MODE GPU_ENABLE_WGP_MODE GPU_IMAGE_BUFFER_WAR OPENCL_VERSION "
    "PAL_FORCE_ASIC_REVISION PAL_EMBED_KERNEL_MD",
    option_variables="AMD_OCL_BUILD_OPTIONS AMD_OCL_BUILD_OPTIONS_APPEND AMD_OCL_LINK_OPTIONS "
    "AMD_OCL_LINK_OPTIONS_APPEND",
    opaque_variables="AMD_OCL_SUBST_OBJFILE AMD_OCL_SC_LIB OCL_STUB_PROGRAMS CL_AGENT LLVM_PATH",
    # Its clang takes the working directory for the place where it is installed.
    opaque_files=("lib/clang", "include/gpu-none-llvm"),
    late_libraries=("libamd_comgr.so.2", "libamd_comgr.so.3"),
    system_dirs=(*_CLANG_DIRS, "{tmp}/*/*"),
    directory_variables="CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH",
    rebuild_remembers="errors",  # the complaint about a bad option stays in every later log
    crashes_on_profile=True,  # on a device that is offline
    source_name=r"[^:\n]*/input/CompileSource\d*",
    variables_show_in="size with constants",
)
MESA = Driver(
    "mesa",
    libraries=("rusticlopencl", "mesaopencl"),
    tried=("il", "links"),  # its binary lacks the constants, and it aborts on variables
    prefixes=("RUSTICL_", "CLOVER_", "GALLIVM_", "MESA_SPIRV_", "radeonsi_", "AMD_FORCE_"),
    harmless="RUSTICL_ENABLE LP_CL LP_NUM_THREADS MESA_SHADER_CACHE_DISABLE "
    "MESA_SHADER_CACHE_DIR MESA_SHADER_CACHE_MAX_SIZE",
    variables="RUSTICL_FEATURES RUSTICL_DEBUG RUSTICL_DEVICE_TYPE CLC_DEBUG NIR_DEBUG NIR_SKIP "
    "LP_NATIVE_VECTOR_WIDTH LP_PERF LP_DEBUG GALLIVM_PERF GALLIUM_OVERRIDE_CPU_CAPS GALLIUM_NOSSE "
    "ACO_DEBUG AMD_DEBUG R600_DEBUG R600_NIR_DEBUG AMD_IMAGE_OPCODES INTEL_DEBUG",
    option_variables="CLOVER_EXTRA_BUILD_OPTIONS CLOVER_EXTRA_COMPILE_OPTIONS "
    "CLOVER_EXTRA_LINK_OPTIONS",
    opaque_variables="RADEON_REPLACE_SHADERS",
    own_files=(
        *("clc/spirv*.spv", "../clc/spirv*.spv", "../share/clc/spirv*.spv"),
        *("clang/{llvm}*/include/opencl-c*.h", "../lib/clang/{llvm}*/include/opencl-c*.h"),
        "../llvm-{llvm}/lib/clang/{llvm}*/include/opencl-c*.h",
    ),
    system_dirs=(
        "/usr/local/include",
        "/usr/include",
        "{tmp}/openclon12",
        "{tmp}/*",
        "/tmp/clover",
    ),
    searches_own_folders=True,
    implicit_headers=("opencl-c-base.h", "opencl-c.h"),
    loaded_objects_differ=True,  # on Clover they have no argument info
    rebuild_remembers="kernels",  # it lists a kernel once for each build that made it
)
MESA_ON_A_GPU = MESA._replace(tried=("il",))  # links have computed only on the CPU
OCLGRIND = Driver(
    "oclgrind",
    libraries=("oclgrind",),
    tried=("il", "variables", "links"),
    prefixes=("OCLGRIND_",),
    harmless="OCLGRIND_NUM_THREADS OCLGRIND_LOG OCLGRIND_MAX_ERRORS OCLGRIND_QUICK",
    variables="OCLGRIND_DATA_RACES OCLGRIND_UNINITIALIZED OCLGRIND_CHECK_API "
    "OCLGRIND_INTERACTIVE OCLGRIND_DISABLE_PCH",
    option_variables="OCLGRIND_BUILD_OPTIONS",
    opaque_variables="OCLGRIND_PCH_DIR",
    own_files=("oclgrind/*/opencl-c*", "../include/oclgrind/opencl-c*"),
    system_dirs=("include", "/remapped", "/*"),
    rebuild_remembers="nothing",
    may_have_own_cache=False,
    is_thread_safe=False,  # two builds at once crash it
    variables_show_in="size with constants",
)
# Untested. Apple's binary is said to hold the source and options, and to be compiled when loaded.
# Caching it would gain nothing, and would reuse the include paths that a key leaves out.
APPLE = Driver("apple", binary_is_source=True)
# The cautious row of every other driver, which is used only if the setting `other_drivers` asks.
UNKNOWN = Driver(
    "other",
    tried=(),
    prefixes=("",),
    addresses=("",),
    system_dirs=(*_CLANG_DIRS, "{tmp}", "{tmp}/*"),
    directory_variables="CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH",
    binary_is_free=False,  # Mali compiles only when a kernel is created
    rebuild_remembers="kernels",
    variables_show_in="size with constants",
)

ROWS = (POCL, INTEL_CPU, INTEL_GPU, NVIDIA, ROCM, MESA, OCLGRIND)


def driver_in(library: str, platform_name: str) -> Driver:
    """The row for the driver in this library. A platform may have any name, as PoCL's can."""
    if not library and platform_name == "Apple":  # it is a part of the system, with no loader
        return APPLE
    file = os.path.basename(library).lower().removeprefix("lib")
    return next((row for row in ROWS if file.startswith(row.libraries)), UNKNOWN)


def of_any_driver(environment: Mapping[str, str]) -> set[str]:
    """Returns the names of the variables that select any driver or change how it works."""
    return {name for name in environment if name.startswith(LOADER_VARIABLES)}.union(
        *(each.code_variables(environment) for each in ROWS),
        *(each.loader_variables(environment) for each in ROWS),
    )


def is_known(name: str) -> bool:
    return any(name in each.named_variables for each in ROWS)


def masked(values: Mapping[str, str], prefix: str = "") -> dict[str, str]:
    """Hides the value of each variable that no driver's row names in full: it may be a secret.

    Only the names in `values` that begin with `prefix` are taken for variables.
    """
    return {
        name: HIDDEN if name.startswith(prefix) and not is_known(name[len(prefix) :]) else value
        for name, value in values.items()
    }
